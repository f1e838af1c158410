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
//! | `relay` | Elects the member that follows the database for all |
//! | `streams` | Carries that member's changes to the others, and their asks to it |
//! | `history` | Reads up on past changes, so that a newcomer can use rows that are there already |

mod budget;
mod connection;
mod drops;
mod history;
mod membership;
mod relay;
mod rows;
mod streams;
mod tier;

pub use self::membership::Membership;
pub use self::relay::{Channel, Group, Relay, Role};
pub use self::rows::{Claim, LEASE_POLL, SharedRows};
pub use self::streams::{StreamId, Tail};
pub use self::tier::Tier;
