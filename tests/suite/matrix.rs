//! Macros that turn `async fn name(engine: Engine)` into one test for each database.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

use crate::support::seconds;

macro_rules! every_database {
    ($($tests:tt)*) => { matrix!([postgres mysql sqlite] $($tests)*); };
}

/// For what can't be staged without a wire or a process.
macro_rules! every_server {
    ($($tests:tt)*) => { matrix!([postgres mysql] $($tests)*); };
}

/// As `every_database`, with PostgreSQL once for each of its feeds.
macro_rules! every_feed {
    ($($tests:tt)*) => { matrix!([postgres logical mysql sqlite] $($tests)*); };
}

macro_rules! every_server_feed {
    ($($tests:tt)*) => { matrix!([postgres logical mysql] $($tests)*); };
}

macro_rules! both_postgres_feeds {
    ($($tests:tt)*) => { matrix!([postgres logical] $($tests)*); };
}

macro_rules! logical {
    ($($tests:tt)*) => { matrix!([logical] $($tests)*); };
}

/// For the feeds that `feed install` puts in the database.
macro_rules! every_trigger_feed {
    ($($tests:tt)*) => { matrix!([postgres sqlite] $($tests)*); };
}

macro_rules! postgres {
    ($($tests:tt)*) => { matrix!([postgres] $($tests)*); };
}

macro_rules! mysql {
    ($($tests:tt)*) => { matrix!([mysql] $($tests)*); };
}

/// For SQLite's own behaviour, and for what doesn't depend on the database.
macro_rules! sqlite {
    ($($tests:tt)*) => { matrix!([sqlite] $($tests)*); };
}

macro_rules! matrix {
    ($engines:tt $($(#[$doc:meta])* async fn $name:ident $parameters:tt $body:block)*) => {$(
        $(#[$doc])*
        async fn $name $parameters $body

        mod $name {
            matrix!(@each $name $engines);
        }
    )*};
    (@each $name:ident [$($engine:ident)*]) => { $(matrix!(@$engine $name);)* };
    (@postgres $name:ident) => { matrix!(@test $name postgres Postgres "needs PostgreSQL"); };
    (@logical $name:ident) => {
        #[test]
        #[ignore = "needs PostgreSQL"]
        fn logical() {
            $crate::support::database::IS_LOGICAL.set(true);
            $crate::matrix::run(super::$name($crate::prelude::Engine::Postgres));
        }
    };
    (@mysql $name:ident) => { matrix!(@test $name mysql Mysql "needs MariaDB or MySQL"); };
    (@sqlite $name:ident) => { matrix!(@test $name sqlite Sqlite); };
    (@test $name:ident $test:ident $engine:ident $($needs:literal)?) => {
        #[test]
        $(#[ignore = $needs])?
        fn $test() {
            $crate::matrix::run(super::$name($crate::prelude::Engine::$engine));
        }
    };
}

/// Runs one test on a runtime of its own, and fails it if it hangs.
pub fn run(test: impl Future<Output = ()>) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "seawall=info".into());
    let _ = tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init();
    // Some tests hold both ends of a thousand connections.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });

    let limit = seconds(180 + crate::support::history::operations() / 200);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(limit, test).await.expect("the test hung") });
    runtime.shutdown_timeout(seconds(1));
}
