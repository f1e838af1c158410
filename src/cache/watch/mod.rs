//! Tells clients when answers that they keep stop being fresh.
//!
//! A *watch* stands for one answer that one client keeps. It has a *topic* for each thing that the
//! answer was made from: a key, or a whole table. When a [`Fence`](super::Fence) ends, it announces the
//! topics that it has touched. Each of their watches then ends, and leaves its name in the client's inbox.
//!
//! A reader adds a topic before it looks at the entry, and a fence announces after it has made its
//! change. So either the reader sees the change, or the announcement finds the watch.

mod inbox;
mod watches;

pub use self::inbox::{Inbox, News};
pub use self::watches::{Recipient, Topic, Watch, WatchNumber, WatchStats, Watches};
