//! The form of a table's cached keys and rows.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Coverage;
use crate::model::key::{CoarseFormat, Key, KeyFormat, KeyKind};
use crate::model::row;
use crate::model::sorting::Sorting;

/// All that is needed to serve a table's cached rows. When it changes, the entries are dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub key_columns: Vec<String>,
    pub key: KeyFormat,
    /// A stored row's fields: the served columns, then any that only the sidecar reads.
    pub columns: Vec<String>,
    pub served: usize,
    pub coverage: Coverage,
    pub replica: bool,
    /// Equal only where the same key means the same bytes, read by the same role.
    pub digest: u64,
    /// Set where a changed row's entry is found by these columns: in a list, and where the feed doesn't
    /// give the row's old key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<RowIdentity>,
    /// Set where an entry is [many rows](row::members). An empty list is kept as an absent row is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<ListShape>,
    /// Whether many of the database's rows go into an entry, each with its own spelling of the key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_grouped: bool,
    /// For a view: one for each table whose changed rows are found by their identities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingredients: Vec<Ingredients>,
    /// The fields that links are on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub linking: Vec<LinkField>,
    /// Set where only the database can compare keys, and they have a coarse form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coarse: Option<CoarseFormat>,
    /// The fields by which a cascade finds the entries that it changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<ReferenceFields>,
}

/// The fields that say which row of another table a row depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReferenceFields {
    /// A place in the table's [cascades](super::Following::cascades).
    pub cascade: usize,
    /// Where they stand in [`Shape::columns`].
    pub places: Vec<usize>,
    pub format: CoarseFormat,
}

impl ReferenceFields {
    /// Marks a parent's key as this cascade's, since two parents can each have a row 7.
    pub fn parent(&self, key: &Key) -> Key {
        Key::from(&[&[self.cascade as u8], &*self.format.of(key)].concat()[..])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkField {
    /// Where it stands in [`Shape::columns`].
    pub place: usize,
    pub kind: KeyKind,
}

/// A hidden field that lists the identities of one table's rows, as a JSON array of arrays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ingredients {
    /// Where it stands in [`Shape::columns`].
    pub place: usize,
    pub format: KeyFormat,
}

impl Ingredients {
    /// Marks a row's identity as this table's, since two tables can each have a row 7.
    pub fn identity(&self, own: &Key) -> Key {
        Key::from(&[&self.place.to_le_bytes()[..2], own].concat()[..])
    }

    /// `None` if there were too many to list, or one has no form as a key.
    fn of_row(&self, row: &[u8]) -> Option<Vec<Key>> {
        let listed: Vec<Vec<&RawValue>> =
            serde_json::from_slice(row::fields(row).nth(self.place)?.bytes).ok()?;
        let text = |part: &&RawValue| match part.get() {
            "null" => None,
            json => Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())),
        };
        let identity = |parts: &Vec<&RawValue>| {
            let parts: Vec<String> = parts.iter().map(text).collect::<Option<_>>()?;
            Some(self.identity(&self.format.parse(&parts).ok()?))
        };
        listed.iter().map(identity).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListShape {
    pub limit: Option<usize>,
    /// The start of its order, as far as the sidecar can compare values.
    pub order: Vec<SortField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortField {
    /// Where it stands in [`Shape::columns`].
    pub place: usize,
    pub descending: bool,
    pub sorting: Sorting,
}

impl ListShape {
    /// The last row of a list that is full.
    pub fn end_of<'a>(&self, list: &'a [u8]) -> Option<&'a [u8]> {
        row::members(list).nth(self.limit?.checked_sub(1)?)
    }

    /// Whether a row with these first values of the order certainly sorts after `end`.
    pub fn is_beyond(&self, end: &[u8], values: &[String]) -> bool {
        let compare = |(field, value): (&SortField, &String)| {
            let last = row::fields(end).nth(field.place)?.text()?;
            let order = field.sorting.compare(value, &last)?;
            Some(if field.descending { order.reverse() } else { order })
        };
        let mut orders = self.order.iter().zip(values).map(compare);
        orders.find(|order| *order != Some(Ordering::Equal)) == Some(Some(Ordering::Greater))
    }
}

/// The columns that tell a table's rows apart in its feed, where those are not its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowIdentity {
    /// Where they stand in [`Shape::columns`].
    pub places: Vec<usize>,
    pub format: KeyFormat,
}

impl RowIdentity {
    /// `None` if a value has no form as a key, as a date of `infinity` hasn't.
    pub fn of_row(&self, row: &[u8]) -> Option<Key> {
        let text = |place: &usize| row::fields(row).nth(*place)?.text();
        let parts: Vec<_> = self.places.iter().map(text).collect::<Option<_>>()?;
        self.format.parse(&parts).ok()
    }
}

impl Shape {
    pub fn is_followed(&self) -> bool {
        self.coverage != Coverage::None
    }

    /// The rows of an entry.
    pub fn rows<'a>(&self, entry: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (row, list) = if self.list.is_some() { (None, entry) } else { (Some(entry), &[][..]) };
        row.into_iter().chain(row::members(list))
    }

    pub fn has_identities(&self) -> bool {
        self.identity.is_some() || !self.ingredients.is_empty()
    }

    /// Those of the database's rows by which a change finds this entry. `None` if some are not known.
    pub fn identities(&self, entry: &[u8]) -> Option<Vec<Key>> {
        let mut all = Vec::new();
        if let Some(identity) = &self.identity {
            for row in self.rows(entry) {
                all.push(identity.of_row(row)?);
            }
        }
        for ingredients in &self.ingredients {
            all.extend(ingredients.of_row(entry)?);
        }
        Some(all)
    }

    /// The rows of other tables that an entry depends on. `None` if some are not known.
    pub fn parents(&self, entry: &[u8]) -> Option<Vec<Key>> {
        let mut all = Vec::new();
        for reference in &self.references {
            for row in self.rows(entry) {
                let text = |place: &usize| row::fields(row).nth(*place)?.text();
                // A foreign key with a null in it refers to nothing.
                if let Some(parts) = reference.places.iter().map(text).collect::<Option<Vec<_>>>() {
                    all.push(reference.parent(&reference.format.exact.parse(&parts).ok()?));
                }
            }
        }
        all.sort_unstable_by(|a, b| a[..].cmp(b));
        all.dedup();
        Some(all)
    }

    /// Whether rows that were stored under `other` can be used under this one. Their keys may have to
    /// be [converted](KeyFormat::convert), since the first release kept the case of case-blind ones.
    pub fn has_same_rows(&self, other: &Shape) -> bool {
        let is_alike = |(own, other): (&KeyKind, &KeyKind)| {
            own == other || (!own.is_exact() && !other.is_exact())
        };
        let Shape { key, coarse, references, .. } = self.clone();
        key.0.iter().zip(&other.key.0).all(is_alike)
            && *self == Shape { key, coarse, references, ..other.clone() }
    }

    /// Why a Bloom filter can't serve this table, if it can't.
    pub fn unfilterable(&self) -> Option<&'static str> {
        match self.coverage {
            _ if self.key.0.is_empty() => Some("there is only one list"),
            _ if !self.key.is_exact() && self.coarse.is_none() => {
                Some("only the database can compare these keys")
            }
            _ if !self.ingredients.is_empty() => {
                Some("a delete may make a key appear, and not say which")
            }
            Coverage::Table => Some("the feed doesn't say which keys are new"),
            _ => None,
        }
    }
}
