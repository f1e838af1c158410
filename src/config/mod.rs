//! Settings, from their sources to checked values.
//!
//! | Module | Job |
//! | --- | --- |
//! | `sources` | Reads the file, the variables and the flags, each overriding the one before |
//! | `layers` | The unchecked tree that they are merged into |
//! | `parse`, `served`, `clients`, `tls` | Each setting's name, range and default |
//! | `select` | The text that says which columns and links a document has |
//! | `section`, `problems` | Takes typed values out of the tree, and collects all that is wrong |
//! | `settings`, `values`, `database_url` | The result, and the values that it is made of |

mod clients;
pub mod database_url;
mod layers;
mod parse;
mod problems;
mod section;
pub mod select;
mod served;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod tls;
mod values;

pub use self::database_url::DatabaseUrl;
pub use self::problems::Problems;
pub use self::served::MAX_LIST_ROWS;
pub use self::settings::{
    AdminAccess, BigNumbers, ClientSettings, Consistency, DatabaseSettings, DegradeSettings,
    DocumentSettings, FeedKind, FeedSettings, FilterMode, LinkSettings, ListSettings, Listener,
    Mode, Priority, Settings, SharedSettings, SortKey, TableSettings, TtlRule, Warm, WarmChoice,
};
pub use self::sources::Sources;
pub use self::tls::TlsSettings;
pub use self::values::{Address, Engine, Secret, Ttl};
