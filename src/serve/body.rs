//! Requests' bodies, within a limit on each and a budget for all.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Kind, Problem};
use crate::load::Failure;
use crate::memory::{Reservation, Share};

const PATIENCE: Duration = Duration::from_secs(10);
/// A body that has taken this long gives way to any request that is waiting for its room.
const PATIENCE_WHEN_CROWDED: Duration = Duration::from_secs(1);
const SMALL_BODY: usize = 32 << 10;

pub struct BodyLimits<'a> {
    pub max_bytes: usize,
    /// Where small bodies take their room, if anywhere. It is apart from the large ones', so that a
    /// few of those can't shut them out.
    pub small: Option<&'a Share>,
    pub large: &'a Share,
    /// Where its connection takes room, if it competes for that.
    pub connections: Option<&'a Share>,
    /// The longest wait for room.
    pub timeout: Duration,
}

pub struct Body {
    pub bytes: Vec<u8>,
    /// A large body's room.
    pub room: Option<Reservation>,
}

/// Reads nothing until there is room for it, which holds the sender back.
pub async fn read(
    mut body: impl http_body::Body<Data = Bytes> + Unpin,
    limits: BodyLimits<'_>,
) -> Result<Body, Problem> {
    let declared =
        body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    let mut capacity = declared.unwrap_or(SMALL_BODY);
    let mut room = limits.reserve(capacity).await?;
    let mut bytes = Vec::with_capacity(capacity);
    let began = Instant::now();
    let mut next_look = began + PATIENCE_WHEN_CROWDED;
    loop {
        if Instant::now() >= next_look {
            if began.elapsed() >= PATIENCE || limits.is_crowded(capacity) {
                let why = format!(
                    "the body must arrive within {PATIENCE:?}, or {PATIENCE_WHEN_CROWDED:?} while others wait"
                );
                return Err(Problem::new(Kind::SlowClient, why));
            }
            next_look += PATIENCE_WHEN_CROWDED / 4;
        }
        let chunk = match timeout_at(next_look, body.frame()).await {
            Err(_) => continue,
            Ok(None) => break,
            Ok(Some(Err(_))) => return Err(Problem::new(Kind::BadRequest, "the body broke off")),
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        };
        let length = bytes.len() + chunk.len();
        if length > capacity {
            // It declared no length, so it may come to the limit.
            capacity = length.max(limits.max_bytes);
            drop(room);
            room = limits.reserve(capacity).await?;
        }
        bytes.extend_from_slice(&chunk);
    }
    // A small one is counted with its request from here on, if that has to wait.
    let mut room = room.filter(|_| capacity > SMALL_BODY);
    if let Some(room) = &mut room {
        room.shrink_to(bytes.len());
    }
    Ok(Body { bytes, room })
}

impl BodyLimits<'_> {
    fn share(&self, bytes: usize) -> Option<&Share> {
        if bytes > SMALL_BODY { Some(self.large) } else { self.small }
    }

    fn is_crowded(&self, bytes: usize) -> bool {
        self.share(bytes).into_iter().chain(self.connections).any(Share::is_wanted)
    }

    async fn reserve(&self, bytes: usize) -> Result<Option<Reservation>, Problem> {
        if bytes > self.max_bytes {
            return Err(Problem::new(
                Kind::TooLarge,
                format!("a body may be {} MiB at most", self.max_bytes >> 20),
            ));
        }
        let Some(share) = self.share(bytes) else { return Ok(None) };
        let room = timeout(self.timeout, share.reserve(bytes)).await;
        room.map(Some).map_err(|_| Problem::from(&Failure::NoRoom))
    }
}

impl Body {
    /// An empty body stands for `{}`. Editors on Windows put a byte order mark before a saved one.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, Problem> {
        let body = if self.bytes.is_empty() { b"{}" } else { self.bytes.as_slice() };
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Problem::new(Kind::BadRequest, "the body must be a JSON object, in UTF-8"));
        }
        // The error quotes an unknown member's name, which can be as long as the body.
        serde_json::from_slice(body).map_err(|error| {
            Problem::new(
                Kind::BadRequest,
                format!("the body is not as expected: {:.200}", error.to_string()),
            )
        })
    }
}
