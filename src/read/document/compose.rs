//! Writes a document's JSON from its parts.

use smallvec::SmallVec;

use crate::catalog::{BoundForm, Content, Node};
use crate::db::LinkField;
use crate::load::Failure;
use crate::memory::Share;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::model::row::{self, Field, SLACK};
use crate::read::room::{Room, Shortage};
use crate::read::{KeyParser, Page};

/// For one request. A row counts each time that it is written, and so does a link that finds none.
pub const MAX_DOCUMENT_ROWS: usize = 100_000;
/// So does each such part of an entry, which is copied whole however little of it is written.
const BYTES_TO_A_ROW: usize = 16 << 10;

/// A copy of an entry. Its links can't be followed under the store's lock.
pub type Entry = SmallVec<u8, 512>;

/// Where a document's parts come from.
pub trait Parts {
    /// `source` is a place among the form's tables. If there is an entry, it is appended to `entry`.
    fn find(&mut self, source: usize, key: &Key, entry: &mut Entry) -> Result<Presence, Stop>;
}

pub enum Presence {
    Entry,
    Absent(Outcome),
    Fallback,
}

/// Why a document was left unfinished.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// A part has to be waited for.
    Lacking,
    Failed(Box<Failure>),
    Short(Shortage),
    TooManyRows,
}

pub struct Composer<'a, P> {
    pub parts: P,
    /// How many more the request may have.
    pub rows_left: usize,
    form: &'a BoundForm,
    page: Page,
    room: &'a mut Room,
    share: &'a Share,
    /// What the room held before this document, and the copies of entries that are in use.
    bytes_beside: usize,
}

impl<'a, P: Parts> Composer<'a, P> {
    #[inline]
    pub fn new(
        form: &'a BoundForm,
        page: Option<Page>,
        parts: P,
        room: &'a mut Room,
        share: &'a Share,
    ) -> Self {
        let page = page.unwrap_or_default();
        Composer { parts, rows_left: MAX_DOCUMENT_ROWS, form, page, room, share, bytes_beside: 0 }
    }

    /// Gives the evidence, if the key has no row. A list is then written as empty, and a row as `null`.
    ///
    /// The room is made large enough for `json`, but its count is left as it was, since the caller
    /// may not keep the document. After a shortage, the count says what was wanted.
    #[inline]
    pub fn document(&mut self, key: &Key, json: &mut Vec<u8>) -> Result<Option<Outcome>, Stop> {
        let before = self.room.bytes;
        self.bytes_beside = before;
        let written = self.entry(&self.form.form.top, Some(key), self.page, json);
        if !matches!(written, Err(Stop::Short(_))) {
            self.room.bytes = before;
        }
        written
    }

    /// With no key, as for a foreign key that is NULL, there is no entry.
    fn entry(
        &mut self,
        node: &Node,
        key: Option<&Key>,
        page: Page,
        json: &mut Vec<u8>,
    ) -> Result<Option<Outcome>, Stop> {
        let mut entry = Entry::new();
        let presence = match key {
            Some(key) => self.parts.find(node.source, key, &mut entry)?,
            None => Presence::Absent(Outcome::Hit),
        };
        self.count_rows(entry.len() / BYTES_TO_A_ROW)?;
        self.bytes_beside += entry.len();
        let mut absence = None;
        match presence {
            Presence::Entry if node.is_list => self.list(node, &entry, page, json)?,
            Presence::Entry => self.row(node, &entry, json)?,
            Presence::Absent(evidence) => {
                self.begin_row(0, json)?;
                json.extend_from_slice(if node.is_list { b"[]" } else { b"null" });
                absence = Some(evidence);
            }
            Presence::Fallback => {
                let fallback = self.form.listings[node.source].settings.fallback.as_deref();
                let fallback = fallback.unwrap_or("null");
                self.begin_row(fallback.len(), json)?;
                json.extend_from_slice(fallback.as_bytes());
            }
        }
        self.bytes_beside -= entry.len();
        Ok(absence)
    }

    fn list(
        &mut self,
        node: &Node,
        list: &[u8],
        page: Page,
        json: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        json.push(b'[');
        let rows = row::members(list).skip(page.offset).take(page.limit.unwrap_or(usize::MAX));
        for (index, row) in rows.enumerate() {
            if index > 0 {
                json.push(b',');
            }
            self.row(node, row, json)?;
        }
        json.push(b']');
        Ok(())
    }

    fn row(&mut self, node: &Node, row: &[u8], json: &mut Vec<u8>) -> Result<(), Stop> {
        let most_bytes = row.len() * node.repeats + node.overhead;
        self.begin_row(most_bytes, json)?;
        if node.is_plain {
            self.form.tables[node.source].layout.render(row, json);
            return Ok(());
        }
        let mut fields = SmallVec::<Field<'_>, 16>::new();
        for field in row::fields(row).take(node.fields) {
            fields.push(field);
        }
        // Only a damaged snapshot could hold a row with too few.
        fields.resize(node.fields, Field::NULL);
        for member in &node.members {
            json.extend_from_slice(&member.joint);
            match &member.content {
                Content::Field(place) => fields[*place].append_to(json),
                Content::Link { on, node } => {
                    let key = self.key(node, on, &fields);
                    // The rest of this row comes after whatever the link adds.
                    self.bytes_beside += most_bytes;
                    self.entry(node, key.as_ref(), Page::default(), json)?;
                    self.bytes_beside -= most_bytes;
                }
            }
        }
        json.push(b'}');
        Ok(())
    }

    /// `None` for a null, and for a value that no caller could ask the linked table for.
    #[inline]
    fn key(&self, node: &Node, on: &[LinkField], fields: &[Field<'_>]) -> Option<Key> {
        let format = &self.form.tables[node.source].shape.key;
        let parser = KeyParser::new(format, &self.form.listings[node.source].settings);
        if let ([only], [kind]) = (on, &format.0[..]) {
            return parser.key(&[only.kind.linked_as(kind, &fields[only.place].text()?)?]).ok();
        }
        let mut parts = Vec::new();
        for (field, kind) in on.iter().zip(&format.0) {
            parts.push(field.kind.linked_as(kind, &fields[field.place].text()?)?.into_owned());
        }
        parser.key(&parts).ok()
    }

    #[inline]
    fn count_rows(&mut self, rows: usize) -> Result<(), Stop> {
        self.rows_left = self.rows_left.checked_sub(rows).ok_or(Stop::TooManyRows)?;
        Ok(())
    }

    #[inline]
    fn begin_row(&mut self, most_bytes: usize, json: &[u8]) -> Result<(), Stop> {
        self.count_rows(1)?;
        self.room.bytes = self.bytes_beside + json.len();
        self.room.take(most_bytes + 2 * SLACK, self.share).map_err(Stop::Short)
    }
}
