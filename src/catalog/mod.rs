//! What each served name is: how its rows are loaded, and what they depend on.
//!
//! | File | Job |
//! | --- | --- |
//! | `names` | The [`Catalog`]: from a name to its settings and its current [`Table`] |
//! | `table` | One definition of a name, with its cache and its loads |
//! | `dependency` | Which relations and columns a table's entries depend on |
//! | `form`, `forms` | Which fields of which rows go into a document, and the forms that are in use |
//! | `describer` | The task that keeps the definitions current |
//! | `examine` | Whether settings fit a database, at start-up and on a reload |
//! | `filters` | The Bloom filters' share of memory |

mod dependency;
mod describer;
mod examine;
mod filters;
mod form;
mod forms;
mod names;
mod table;

pub use self::dependency::{Dependency, Role};
pub use self::describer::{Describer, describe_all, describe_handed_over};
pub use self::examine::{Examined, Misfit, ServedBefore, Startup, examine, lookup_in};
pub use self::form::{Content, Form, FormError, Node};
pub use self::forms::BoundForm;
pub use self::names::{Catalog, Listing, Timing};
pub use self::table::Table;
