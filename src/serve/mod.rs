//! The listeners, and the protocols that they speak.
//!
//! | Module | Job |
//! | --- | --- |
//! | `listener` | Accepts connections, within limits on descriptors, memory and time |
//! | `access` | Who may use a listener |
//! | `http` | Reads over HTTP |
//! | `resp` | Reads over the Redis protocol |
//! | `admin` | The admin API, the metrics and the console |
//! | `body`, `health`, `json_ids`, `problem` | What those three share |

mod access;
pub mod admin;
mod body;
mod health;
pub mod http;
mod json_ids;
mod listener;
mod problem;
pub mod resp;

use self::health::health;
pub use self::listener::{ListeningSocket, end_burst};
use self::problem::{Kind, Problem, Response};
