//! Reads over the Redis protocol, RESP2 and RESP3. It only translates, as `http` does.
//!
//! | File | Job |
//! | --- | --- |
//! | `request`, `reply` | The bytes that come in, and those that go out |
//! | `command`, `keys` | Which commands there are, and how they name rows |
//! | `connection` | One connection's loop: receives, runs commands in order, sends replies and pushes |
//! | `direct` | Answers a lone GET or a short MGET straight from the store, if all of it hits |
//! | `batch`, `reading` | Answers a pipeline's reads together, so that their misses share queries |
//! | `session` | What a connection has set, and the commands that set it |
//! | `tracking`, `pushes` | What `CLIENT TRACKING` sets, and how it is carried out |
//! | `clients`, `broadcasts` | The other connections that it may tell |
//! | `about` | What clients ask about the server |

mod about;
mod batch;
mod broadcasts;
mod clients;
mod command;
mod connection;
mod direct;
pub mod keys;
mod pushes;
mod reading;
mod reply;
pub mod request;
mod session;
mod tracking;

use std::future::poll_fn;
use std::sync::Arc;

use self::broadcasts::Broadcasts;
use self::clients::Clients;
use self::connection::Connection;
use super::listener::Conduit;
use crate::read::Reader;

/// What all the connections share.
pub struct Resp {
    reader: Arc<Reader>,
    clients: Clients,
    broadcasts: Arc<Broadcasts>,
}

impl Resp {
    pub fn new(reader: Arc<Reader>) -> Resp {
        Resp { reader, clients: Clients::default(), broadcasts: Arc::default() }
    }

    pub(super) async fn serve(&self, conduit: Conduit) {
        Connection::new(self, conduit).serve().await;
    }

    /// Answers a connection past the limit, in the words that clients know.
    pub(super) async fn refuse(mut conduit: Conduit) {
        let mut refusal = b"-ERR max number of clients reached\r\n".to_vec();
        _ = poll_fn(|cx| conduit.poll_send(&mut refusal, cx)).await;
        conduit.close().await;
    }
}
