//! Reads that are put together from entries: lists, documents, and any read with a `select`.
//!
//! No finished document is kept. Each is written anew from its *parts*, which are the entries of its
//! tables and lists, so a change to a row is one reload however many documents hold it.
//!
//! | File | Job |
//! | --- | --- |
//! | `compose` | Writes a document's JSON from its parts, wherever they come from |
//! | `memory` | The parts that are in the cache, and whether they are of one moment |
//! | `wait` | The order of the waiting path's steps |
//! | `gather`, `gathered` | Loads the parts that are lacking, and holds them for the request |
//! | `take` | Decides which documents will do as they are |
//! | `transactions` | The last resort: one transaction, which requests for the same documents share |
//! | `watched` | Looks at an answer's parts once more, for a client that will keep it |

mod compose;
mod gather;
mod gathered;
mod memory;
mod take;
mod transactions;
mod wait;
mod watched;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::compose::Composer;
pub use self::compose::MAX_DOCUMENT_ROWS;
use self::memory::InMemory;
use self::transactions::Transactions;
pub(super) use self::watched::Held;
use super::ClientId;
use super::room::Room;
use super::{Hit, KeyParser, Provenance, ReadError, ReadOptions, Reader, Subject};
use crate::catalog::{BoundForm, FormError};
use crate::load::Failure;
use crate::model::key::{BadKey, Key};
use crate::model::outcome::Outcome;

/// Most documents fit, and so are never moved as they grow.
const USUAL_BYTES: usize = 2048;

/// What the reader keeps for its documents.
#[derive(Default)]
pub struct Documents {
    transactions: Transactions,
    counts: [AtomicU64; 3],
}

/// How a document with links came to be one moment of the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Moment {
    /// The feed confirmed its cached parts.
    Confirmed,
    Transaction,
    /// It didn't, and is marked so.
    Mixed,
}

impl Documents {
    pub fn count(&self, moment: Moment) -> u64 {
        self.counts[moment as usize].load(Relaxed)
    }

    fn note(&self, form: &BoundForm, moment: Moment) {
        if form.has_links {
            self.counts[moment as usize].fetch_add(1, Relaxed);
        }
    }
}

impl Reader {
    /// The hit path for one document. `None` means that it has to take the waiting path.
    #[inline(never)]
    pub(super) fn hit_document(
        &self,
        subject: Subject<'_>,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
        options: ReadOptions,
        json: &mut Vec<u8>,
    ) -> Result<Option<Hit>, ReadError> {
        let Ok(form) = self.form(subject, options.client)? else { return Ok(None) };
        let key = parse(KeyParser::new(&form.tables[0].shape.key, &form.listings[0].settings))?;
        let now = self.clock.now();
        let must_wait =
            form.tables.iter().any(|table| table.is_bypassed() || table.cache.needs_rousing(now));
        if options.strict || form.is_strict || must_wait {
            return Ok(None);
        }
        let mut room = Room::default();
        json.reserve(USUAL_BYTES);
        let parts = InMemory::new(&form, &self.barrier, options);
        let mut composer =
            Composer::new(&form, subject.page, parts, &mut room, &self.in_flight.answers);
        // Whatever went wrong, the waiting path meets it again. It also proves an absence.
        if composer.document(&key, json) != Ok(None) {
            return Ok(None);
        }
        let mut parts = composer.parts;
        let Some(moment) = parts.moment_of_document() else { return Ok(None) };
        parts.keep_document();
        self.documents.note(&form, moment);
        self.time_some(parts.count(), parts.now());
        let provenance = Provenance {
            outcome: Outcome::Hit,
            fresh_until: parts.fresh_until,
            now: parts.now(),
            is_mixed: moment == Moment::Mixed,
        };
        Ok(Some(Hit { provenance, room: room.into_reservation() }))
    }

    /// Or the name of a table that it needs and that is not described.
    #[inline]
    pub(super) fn form(
        &self,
        subject: Subject<'_>,
        client: Option<ClientId>,
    ) -> Result<Result<Arc<BoundForm>, String>, ReadError> {
        let unknown = || ReadError::unknown_name(subject.name, &self.catalog);
        match self.catalog.form(subject.name, subject.select).ok_or_else(unknown)? {
            Ok(form) if subject.page.is_some() && !form.form.top.is_list => {
                Err(ReadError::NotAList)
            }
            Ok(form) => {
                client.map(|client| self.permit_form(client, subject, &form.form)).transpose()?;
                Ok(Ok(form))
            }
            Err(FormError::Undescribed(name)) => Ok(Err(name)),
            // A named document that a migration has broken is not its reader's mistake.
            Err(FormError::Select(_)) if self.catalog.broken_document(subject.name).is_some() => {
                Err(ReadError::Refused(Failure::BrokenDocument))
            }
            Err(FormError::Select(why)) => Err(ReadError::BadSelect(why)),
        }
    }
}
