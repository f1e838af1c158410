//! The reader: from a name and ids to answers. It knows no protocol.
//!
//! A read takes the hit path first, which uses memory alone and never waits: [`Reader::hit`] for one
//! id, [`Reader::hit_few`] for a few that all hit, and [`Reader::begin`] for any batch. Whatever is
//! left takes the waiting path, [`Reader::finish`].
//! A protocol implements [`Ids`] for its way of writing keys, and writes each [`Answer`] in its own.
//! Lists, documents and selects come the same way, and are then handed to `document`.

mod answers;
mod catch_up;
mod clients;
mod document;
mod hit_timer;
mod ids;
mod kept;
mod place;
mod reader;
mod request;
mod room;
mod wait;

pub use self::answers::{Answers, Json, Provenance};
pub use self::clients::{Caller, ClientId, Clients, is_among};
pub use self::document::{MAX_DOCUMENT_ROWS, Moment};
pub use self::hit_timer::HitTimer;
pub use self::ids::{Id, Ids, KeyParser};
pub use self::kept::Digest;
pub use self::place::{Answer, Object};
pub use self::reader::{Begun, Hit, Reader};
pub use self::request::{MAX_IDS, Page, ReadError, ReadOptions, Subject};
pub use crate::store::FEW_KEYS;
