//! The short way for the commonest input: one GET, or one MGET of a few keys of one name, that hits.
//!
//! Rows are written straight from the store into the reply. Whatever doesn't fit, or doesn't hit, is
//! answered afresh as a batch, so no error is ever given here.

use smallvec::SmallVec;

use super::connection::Connection;
use super::keys;
use super::request::{self, Progress};
use crate::memory::Reservation;
use crate::read::{FEW_KEYS, Subject};

/// Room for most rows with their framing, and for rendering's slack, so that the buffer is made once.
const LIKELY_ROW: usize = 256;
const SPARE: usize = 768;

/// A reply has been written. A large one has room, which must be held until the client has taken it.
struct Written(Option<Reservation>);

impl Connection<'_> {
    /// Gives the input's length, if all of it has been answered.
    #[inline]
    pub(super) fn answer_directly(&mut self, input: &[u8]) -> Option<usize> {
        if request::word_count(input)? > 1 + FEW_KEYS || !self.session.reads_plainly() {
            return None;
        }
        let mut words = SmallVec::<&[u8], { 1 + FEW_KEYS }>::new();
        let max_bytes = self.session.max_command_bytes();
        let used =
            request::scan(input, &mut Progress::default(), max_bytes, |word| words.push(word));
        let (name, keys) = words.split_first().filter(|_| used == Ok(Some(input.len())))?;

        let start = self.replies.bytes.len();
        let written = match keys {
            [key] if name.eq_ignore_ascii_case(b"get") => self.write_one(key),
            [_, ..] if name.eq_ignore_ascii_case(b"mget") => self.write_few(keys),
            _ => None,
        };
        let Some(Written(room)) = written else {
            self.replies.bytes.truncate(start);
            return None;
        };
        self.conduit.cover(room);
        self.count_request();
        Some(input.len())
    }

    #[inline]
    fn write_one(&mut self, key: &[u8]) -> Option<Written> {
        let (reader, options) = (&self.server.reader, self.session.options());
        let (name, id) = keys::split(key);
        // The reader would count a refusal, and then the batch would count it again.
        let name =
            keys::name(name).ok().filter(|it| reader.clients.may_read(options.client, it))?;
        let subject = Subject::whole(name);
        self.replies.bytes.reserve(LIKELY_ROW + SPARE);
        let hit = self
            .replies
            .bulk_with(|json| reader.hit_into(subject, |parser| id.parse(parser), options, json));
        Some(Written(hit.ok()??.room))
    }

    #[inline(never)]
    fn write_few(&mut self, keys: &[&[u8]]) -> Option<Written> {
        let (reader, options) = (&self.server.reader, self.session.options());
        let (name, _) = keys::split(keys[0]);
        let mut ids = SmallVec::<_, FEW_KEYS>::new();
        for key in keys {
            ids.push(keys::id_under(name, key)?);
        }
        let replies = &mut self.replies;
        replies.bytes.reserve(keys.len() * LIKELY_ROW + SPARE);
        replies.array(keys.len());
        let room = reader.hit_few(
            keys::name(name).ok()?,
            &ids.as_slice(),
            options,
            #[inline(always)]
            |row| replies.bulk_with(|json| row.append_to(json)),
        )?;
        Some(Written(room.into_reservation()))
    }
}
