//! Change feeds: from each database's log to dropped entries.
//!
//! | File | Job |
//! | --- | --- |
//! | `backend` | The `Feed` trait, which `postgres`, `mysql` and `sqlite` implement |
//! | `connection` | A session with its feed. It chooses which feed a database gets. |
//! | `changes` | What a feed reports, as values |
//! | `follower` | The task that polls, and that decides which server is followed |
//! | `pace` | How long it rests between polls |
//! | `relay` | In a fleet: how the member that polls passes changes on, and how the others take them |
//! | `routes`, `dependent` | Which tables depend on a change, and what it means for their entries |
//! | `views` | Follows a view through the tables that it reads |
//! | `apply` | The one place where changes reach the cache, and any subscribers |
//! | `progress` | How far the feed has got |
//! | `backfill` | Reads past changes, for a sidecar that joins a fleet |
//! | `install` | `seawall feed install` and `uninstall` |

mod apply;
mod backend;
mod backfill;
mod changes;
mod connection;
mod dependent;
mod follower;
mod install;
mod mysql;
mod pace;
mod postgres;
mod progress;
mod relay;
mod routes;
mod sqlite;
mod views;

pub(crate) use self::apply::Applier;
pub(crate) use self::backfill::{Backfilled, backfill};
pub use self::changes::{BatchEnd, Change, ChangeBatch, Datum, Event};
pub(crate) use self::connection::{FeedConnection, Unfit};
pub(crate) use self::follower::Follower;
pub(crate) use self::install::{Action, InstallOptions, Step, apply, remains, steps};
pub use self::install::{install, uninstall};
pub(crate) use self::progress::FeedProgress;
pub use self::progress::{Mark, Position};
pub use crate::db::{CascadeEffect, Name};
pub use crate::model::flush::FlushCause;
