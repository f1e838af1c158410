//! What is in memory, and the rules by which it may be used. Nothing here does any I/O.
//!
//! Each served table has a [`TableCache`] in the one [`Cache`]. A [`View`] reads it, and only a
//! [`Fence`] changes it.

pub mod absent;
mod barrier;
mod causes;
mod dropped;
mod entrants;
mod fence;
mod follow_up;
mod links;
mod recent;
mod referrers;
mod rules;
mod shared;
mod table;
mod top;
mod view;
mod watch;

pub use self::barrier::Barrier;
pub use self::dropped::{Dropped, DroppedKeys};
pub use self::fence::{Fence, Invalidation, Landing, Offer};
pub use self::follow_up::{FollowUp, FollowUpQueues, FollowUps};
pub use self::rules::Rules;
pub use self::shared::Cache;
pub use self::table::TableCache;
pub use self::view::{SILENT_TTL, View};
pub use self::watch::{Inbox, News, Recipient, Topic, Watch, WatchNumber, WatchStats, Watches};
