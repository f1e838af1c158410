//! What a change means for the entries of one table that depends on it.

use std::sync::Arc;

use super::{Datum, Event};
use crate::cache::Invalidation;
use crate::catalog::{Dependency, Role, Table};
use crate::db::{CascadeEffect, Column};
use crate::model::flush::FlushCause;
use crate::model::key::{Key, KeyFormat};

/// Only so much of a value can decide where its row sorts.
const MOST_SORTED_BYTES: usize = 256;
const UNKNOWN_KEY: Invalidation = Invalidation::Everything(FlushCause::UnknownKey);

pub(super) struct Dependent {
    pub table: Arc<Table>,
    pub dependency: Dependency,
}

/// A row before or after its change.
#[derive(Clone, Copy)]
struct Side<'a> {
    columns: &'a [String],
    /// `None` where there was no row.
    values: Option<&'a [Datum]>,
}

/// What some of a side's columns hold.
#[derive(PartialEq)]
enum Held {
    Key(Key),
    /// There was no row, or no caller could ask for it.
    Nothing,
    Unknown,
}

type Each<'a> = &'a mut dyn FnMut(Invalidation);

impl Dependent {
    /// Gives `each` what has to be dropped.
    pub fn invalidations(&self, event: &Event, mut each: impl FnMut(Invalidation)) {
        let Dependency { role, is_filtered, reads, .. } = self.dependency;
        match event {
            Event::Revised { .. } | Event::Later => {}
            Event::Commit if self.dependency.columns().next().is_some() => {}
            // Even a delete can make a view's row appear.
            Event::ExistingRows(cause) if !is_filtered => each(Invalidation::Rows(*cause)),
            Event::ExistingRows(cause) | Event::AnyRows(cause) | Event::Redefined(cause) => {
                each(Invalidation::Everything(*cause))
            }
            Event::Commit => each(Invalidation::Everything(FlushCause::Coverage)),
            Event::Cascade { cascade, parent, effect } => {
                self.cascaded(*cascade, parent, *effect).into_iter().for_each(each)
            }
            Event::Row { unchanged, .. } if reads.is_some_and(|reads| reads & !unchanged == 0) => {}
            Event::Row { columns, old, new, .. } => {
                let [old, new] =
                    [old, new].map(|values| Side { columns, values: values.as_deref() });
                match role {
                    Role::Entry => self.entry_changed(old, new, &mut each),
                    Role::Member => self.member_changed(old, new, &mut each),
                    Role::Ingredient(listed) => {
                        self.ingredient_changed(listed, old, new, &mut each)
                    }
                    Role::Anywhere => each(Invalidation::Everything(FlushCause::Coverage)),
                }
            }
        }
    }

    fn cascaded(
        &self,
        place: usize,
        parent: &[Datum],
        effect: CascadeEffect,
    ) -> Option<Invalidation> {
        let Dependency { role, key, filtered_on, following, .. } = &self.dependency;
        // A foreign key can't refer to a null.
        if parent.contains(&Datum::Null) {
            return None;
        }
        // In a fleet, the change may come from a member that has described the table otherwise.
        let Some(cascade) = following.cascades.get(place) else { return Some(UNKNOWN_KEY) };
        let is_set = |name: &String| cascade.columns.contains(name);
        let may_bring_rows = match effect {
            CascadeEffect::Reroute if self.table.shape.references.is_empty() => return None,
            _ if !matches!(role, Role::Entry | Role::Member) => true,
            CascadeEffect::Reroute | CascadeEffect::Delete => false,
            CascadeEffect::Clear => filtered_on.iter().any(is_set),
            CascadeEffect::Rewrite => {
                filtered_on.iter().chain(key.iter().map(|column| &column.name)).any(is_set)
            }
        };
        if may_bring_rows {
            return Some(Invalidation::Everything(FlushCause::Cascade));
        }
        let referred = || {
            let fields = self.table.shape.references.iter().find(|it| it.cascade == place)?;
            let parts: Vec<_> = parent.iter().map(Datum::text).collect::<Option<_>>()?;
            Some(Invalidation::Referred(fields.parent(&fields.format.exact.parse(&parts).ok()?)))
        };
        Some(referred().unwrap_or(Invalidation::Rows(FlushCause::Cascade)))
    }

    fn entry_changed(&self, old: Side<'_>, new: Side<'_>, each: Each<'_>) {
        let old = match self.identity(old) {
            None => self.key(old),
            Some(Held::Key(identity)) => {
                each(Invalidation::Identified(identity));
                Held::Nothing
            }
            Some(other) => other,
        };
        match (old, self.key(new)) {
            (Held::Unknown, _) | (_, Held::Unknown) => each(UNKNOWN_KEY),
            (Held::Nothing, Held::Nothing) => {}
            (Held::Key(old), Held::Nothing) => each(Invalidation::Removed(old)),
            (Held::Key(old), Held::Key(new)) if old != new => {
                each(Invalidation::Removed(old));
                each(Invalidation::Written(new));
            }
            (_, Held::Key(new)) => each(Invalidation::Written(new)),
        }
    }

    /// The list that holds the row is found by the row's identity, so its old key is never needed.
    fn member_changed(&self, old: Side<'_>, new: Side<'_>, each: Each<'_>) {
        let Dependency { key, identity, order, is_filtered, .. } = &self.dependency;
        // SQLite logs an update that moves no key as it does an insert, so the new side counts too.
        for side in [old, new].into_iter().filter(|side| side.values.is_some()) {
            let Some(Held::Key(identity)) = self.identity(side) else {
                return each(UNKNOWN_KEY);
            };
            each(Invalidation::Identified(identity));
            if old.has_same(new, &self.dependency.identity) {
                break;
            }
        }
        let has_stayed_put =
            [key, identity, order].iter().all(|columns| old.has_same(new, columns));
        if has_stayed_put && !is_filtered {
            return;
        }
        let sorted_by = order.iter().map_while(|column| match new.value(column) {
            Datum::Text(text) if text.len() <= MOST_SORTED_BYTES => Some(text.clone()),
            _ => None,
        });
        match self.group(new) {
            Held::Key(key) if order.is_empty() => each(Invalidation::Written(key)),
            Held::Key(key) => each(Invalidation::Entered { key, order: sorted_by.collect() }),
            Held::Nothing => {}
            Held::Unknown => each(UNKNOWN_KEY),
        }
    }

    fn ingredient_changed(
        &self,
        listed: Option<usize>,
        mut old: Side<'_>,
        new: Side<'_>,
        each: Each<'_>,
    ) {
        if let Some(ingredients) = listed.map(|place| &self.table.shape.ingredients[place])
            && let Held::Key(own) = old.held(&self.dependency.identity, &ingredients.format)
        {
            each(Invalidation::Identified(ingredients.identity(&own)));
            old.values = None;
        }
        let (old, new) = (self.group(old), self.group(new));
        let old = Some(old).filter(|old| *old != new);
        for held in old.into_iter().chain([new]) {
            match held {
                Held::Key(key) => each(Invalidation::Written(key)),
                Held::Nothing => {}
                Held::Unknown => each(UNKNOWN_KEY),
            }
        }
    }

    fn key(&self, side: Side<'_>) -> Held {
        side.held(&self.dependency.key, &self.table.shape.key)
    }

    /// A key that is not plain may equal one that is spelled quite otherwise.
    fn group(&self, side: Side<'_>) -> Held {
        match self.key(side) {
            Held::Key(key) if !self.table.shape.key.is_plain(&key) => Held::Unknown,
            held => held,
        }
    }

    /// `None` if the table's entries are not found that way.
    fn identity(&self, side: Side<'_>) -> Option<Held> {
        let format = &self.table.shape.identity.as_ref()?.format;
        Some(side.held(&self.dependency.identity, format))
    }
}

impl<'a> Side<'a> {
    fn value(self, column: &Column) -> &'a Datum {
        let place = self.columns.iter().position(|name| *name == column.name);
        place.and_then(|place| self.values?.get(place)).unwrap_or(&Datum::Unknown)
    }

    fn held(self, columns: &[Column], format: &KeyFormat) -> Held {
        if self.values.is_none() {
            return Held::Nothing;
        }
        let mut parts = smallvec::SmallVec::<&str, 2>::new();
        for column in columns {
            match self.value(column) {
                Datum::Text(text) => parts.push(text),
                Datum::Null => return Held::Nothing,
                Datum::Unknown => return Held::Unknown,
            }
        }
        format.parse(&parts).map_or(Held::Unknown, Held::Key)
    }

    /// Whether both sides are known to hold the same in these columns.
    fn has_same(self, other: Side<'_>, columns: &[Column]) -> bool {
        let is_same = |column| {
            self.value(column) == other.value(column) && *self.value(column) != Datum::Unknown
        };
        columns.iter().all(is_same)
    }
}
