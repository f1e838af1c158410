//! The forms of the documents that are being read, each with the tables that it reads now.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::RwLock;

use super::form::{Form, FormError, Lookup};
use super::{Catalog, Listing, Table};
use crate::config::select::Selection;
use crate::config::{Consistency, DocumentSettings};

/// Callers can make up any number of selects. Past this many members in all, the forms are forgotten.
const MOST_MEMBERS: usize = 20_000;

pub type Documents = BTreeMap<String, DocumentSettings>;

/// A form, as of one version of the catalog.
pub struct BoundForm {
    pub form: Form,
    /// One of each for every name of the form.
    pub listings: Vec<Listing>,
    pub tables: Vec<Arc<Table>>,
    pub has_links: bool,
    /// Whether a feed follows every one of its tables.
    pub is_followed: bool,
    /// Whether any of them takes only strict reads.
    pub is_strict: bool,
}

#[derive(Default)]
pub(super) struct Forms(RwLock<Known>);

#[derive(Default)]
struct Known {
    version: u64,
    members: usize,
    by_name: HashMap<String, OfName>,
}

#[derive(Default)]
struct OfName {
    whole: Option<Arc<BoundForm>>,
    by_select: HashMap<String, Arc<BoundForm>>,
}

impl Form {
    /// For a table, a list or a document, as `selection` picks of it.
    pub fn of(
        name: &str,
        selection: Option<&Selection>,
        documents: &Documents,
        lookup: Lookup<'_, '_>,
    ) -> Result<Form, FormError> {
        let Some(DocumentSettings { from, select }) = documents.get(name) else {
            return Form::new(name, selection.unwrap_or(&Selection::all()), lookup);
        };
        let whole = Form::new(from, select, lookup)?;
        match selection {
            Some(selection) => whole.narrowed(selection, lookup),
            None => Ok(whole),
        }
    }
}

impl Catalog {
    /// `None` if nothing has this name.
    #[inline]
    pub fn form(
        &self,
        name: &str,
        select: Option<&str>,
    ) -> Option<Result<Arc<BoundForm>, FormError>> {
        // The version first. If the catalog changes after it, the next call makes the form again.
        let version = self.version();
        let known = self.forms.0.read();
        let of_name = known.by_name.get(name).filter(|_| known.version == version);
        let found = of_name.and_then(|of_name| match select {
            Some(select) => of_name.by_select.get(select),
            None => of_name.whole.as_ref(),
        });
        if let Some(found) = found {
            return Some(Ok(found.clone()));
        }
        drop(known);
        let made = self.make_form(name, select)?;
        Some(made.inspect(|made| self.forms.keep(version, name, select, made.clone())))
    }

    #[cold]
    fn make_form(
        &self,
        name: &str,
        select: Option<&str>,
    ) -> Option<Result<Arc<BoundForm>, FormError>> {
        let listings = self.by_name();
        let documents = self.documents();
        if !listings.contains_key(name) && !documents.contains_key(name) {
            return None;
        }
        let lookup = |name: &str| {
            let listing = listings.get(name)?;
            Some((&listing.table.as_ref().ok()?.shape, &*listing.settings))
        };
        let bind = |form: Form| {
            let listings: Vec<_> =
                form.names.iter().map(|name| listings[&**name].clone()).collect();
            let tables: Vec<_> =
                listings.iter().flat_map(|listing| listing.table.clone()).collect();
            Arc::new(BoundForm {
                has_links: form.top.has_links(),
                is_followed: tables.iter().all(|table| table.shape.is_followed()),
                is_strict: listings.iter().any(|it| it.settings.consistency == Consistency::Strict),
                form,
                listings,
                tables,
            })
        };
        let selection = select.map(Selection::parse).transpose().map_err(FormError::from);
        Some(
            selection
                .and_then(|selection| Form::of(name, selection.as_ref(), &documents, &lookup))
                .map(bind),
        )
    }
}

impl Forms {
    fn keep(&self, version: u64, name: &str, select: Option<&str>, form: Arc<BoundForm>) {
        let known = &mut *self.0.write();
        // A select's own text counts too, since spaces can make it long.
        let members = form.form.top.member_count() + select.map_or(0, str::len) / 100;
        if known.version != version || known.members + members > MOST_MEMBERS {
            *known = Known { version, ..Known::default() };
        }
        known.members += members;
        let of_name = known.by_name.entry_ref(name).or_default();
        match select {
            Some(select) => _ = of_name.by_select.insert(select.into(), form),
            None => of_name.whole = Some(form),
        }
    }

    /// They would keep retired tables alive.
    pub fn forget(&self) {
        *self.0.write() = Known::default();
    }
}
