//! Brings rows from the database, or from the fleet's shared tier, into the cache.
//!
//! Misses, refreshes, warm-up and audits share one pipeline. They differ only in where their keys come
//! from and in what becomes of the rows.
//!
//! | File | Job |
//! | --- | --- |
//! | `flights`, `lanes` | One load a key, and the queues in which keys wait for it |
//! | `batches` | Sends what has queued as one load |
//! | `by_keys` | Reads a list of keys in as many queries as it takes, and shares the rows with the fleet |
//! | `moment` | Reads a document's parts in one transaction |
//! | `pages` | Reads a table in key order |
//! | `fetcher` | Sends one query through the guard, with room for its result |
//! | `land` | Puts the rows through the fence, and answers those who wait |
//! | `refresh`, `warm`, `audit` | The work that nobody is waiting for |
//! | `renew`, `in_use` | Reads the rows in use again, after a commit that could have changed any |
//! | `visibility` | Lets rows be kept that are under an open transaction on MySQL |

pub mod audit;
mod batches;
mod by_keys;
mod failure;
mod fetcher;
mod flights;
mod found;
mod in_use;
mod land;
mod lanes;
mod loader;
mod moment;
mod pages;
pub mod refresh;
mod renew;
mod table_loads;
pub mod visibility;
pub mod warm;

pub use self::by_keys::{BATCH_BYTES, MAX_MISSES};
pub use self::failure::Failure;
pub use self::fetcher::Fetcher;
pub use self::flights::{Joined, Loaded, Waiter};
pub use self::found::Found;
pub use self::lanes::Lane;
pub use self::loader::Loader;
pub use self::moment::{Levels, MOMENTS_AT_ONCE};
pub use self::renew::Renewer;
pub use self::table_loads::TableLoads;
