//! The listeners, and the protocols that they speak.
//!
//! | Module | Job |
//! | --- | --- |
//! | `listener` | Accepts connections, within limits on descriptors, memory and time |
//! | `access` | Who may use a listener |
//! | `http` | Reads over HTTP |
//! | `admin` | The admin API, the metrics and the console |
//! | `body`, `health`, `problem` | What those two share of HTTP |

mod access;
pub mod admin;
mod body;
mod health;
pub mod http;
mod listener;
mod problem;

use self::health::health;
pub use self::listener::ListeningSocket;
use self::problem::{Kind, Problem, Response};
