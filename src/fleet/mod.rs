//! What sidecars share through Redis or Valkey. Nothing here can fail a read: whatever goes wrong,
//! the key goes on to the database.
//!
//! | File | Job |
//! | --- | --- |
//! | `connection` | Finds the server, whether it is standalone, behind a Sentinel or a Cluster |
//! | `tier` | Calls to it, each with a deadline and a breaker |
//! | `rows` | Shared rows, and the leases that let one sidecar load a key for all |
//! | `membership` | The heartbeat, which carries the switch and the three below |
//! | `budget` | This sidecar's share of the fleet's queries |
//! | `drops` | Operators' invalidations |
//! | `history` | Reads up on past changes, so that a newcomer can use rows that are there already |

mod budget;
mod connection;
mod drops;
mod history;
mod membership;
mod rows;
mod tier;

pub use self::membership::Membership;
pub use self::rows::{Claim, LEASE_POLL, SharedRows};
pub use self::tier::Tier;
