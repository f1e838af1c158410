//! Settings, from their sources to checked values.
//!
//! | Module | Job |
//! | --- | --- |
//! | `sources` | Reads the file, the variables and the flags, each overriding the one before |
//! | `layers` | The unchecked tree that they are merged into |
//! | `parse` | Each setting's name, range and default |
//! | `section`, `problems` | Takes typed values out of the tree, and collects all that is wrong |
//! | `settings`, `values`, `database_url` | The result, and the values that it is made of |

pub mod database_url;
mod layers;
mod parse;
mod problems;
mod section;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod values;

pub use self::database_url::DatabaseUrl;
pub use self::problems::Problems;
pub use self::settings::{
    BigNumbers, Consistency, DatabaseSettings, DegradeSettings, FeedKind, FeedSettings, FilterMode,
    Listener, Mode, Priority, Settings, SharedSettings, TableSettings, TtlRule, Warm, WarmChoice,
};
pub use self::sources::Sources;
pub use self::values::{Address, Engine, Secret, Ttl};
