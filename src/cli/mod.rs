//! The command line.

mod check;
mod client;
mod demo;
mod drill;
mod feed;
mod id_list;
mod init;
mod misses;
mod pinned;
mod serve;
mod status;
mod table;
mod top;
mod warm;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use tracing_subscriber::EnvFilter;

use crate::config::{Mode, Sources, Ttl};

const DEFAULT_FILE: &str = "seawall.toml";

/// A caching sidecar that serves rows by id and shields the database behind it.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `seawall demo`, or `seawall init --database-url URL --output seawall.toml`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written, to standard error. RUST_LOG sets the level.
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        env = "SEAWALL_LOG_FORMAT",
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Create a SQLite shop, serve it, and print requests to try.
    Demo(Places),
    /// Write a commented settings file for a database's tables.
    Init {
        /// postgres://…, mysql://… or sqlite://PATH.
        #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
        database_url: String,
        /// A table to list. By default, all.
        #[arg(long = "table", value_name = "NAME", num_args = 1..)]
        tables: Vec<String>,
        /// A new file to write, in place of standard output.
        #[arg(long, short, visible_alias = "config", value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check the settings and the database, and say how stale each table's answers can be.
    Check {
        /// Fail unless each table is followed by key.
        #[arg(long)]
        require_feed: bool,
        #[command(flatten)]
        given: Given,
    },
    /// Add or remove the change feed's triggers. Safe to repeat.
    Feed {
        #[command(flatten)]
        request: feed::Request,
        #[command(flatten)]
        tables: Tables,
    },
    /// Serve rows. SIGHUP reloads the settings; SIGTERM drains and writes a snapshot.
    Serve(Given),
    /// Show a running sidecar's state.
    Status {
        /// Print it as JSON.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        sidecar: Remote,
    },
    /// Show the keys that a running sidecar has lately been asked for most.
    Top {
        /// By default, every table.
        #[arg(long, value_name = "NAME")]
        table: Option<String>,
        /// Show those that it has had to load most often instead.
        #[arg(long)]
        misses: bool,
        #[command(flatten)]
        sidecar: Remote,
    },
    /// Have a running sidecar read its settings again, and say what came of it.
    Reload(Remote),
    /// Have a running sidecar load rows ahead of demand, and show its progress.
    Warm {
        /// By default, every table.
        #[arg(long, value_name = "NAME")]
        table: Option<String>,
        /// A file of ids, one a line, or - for standard input. A composite key is a line of CSV.
        #[arg(long, visible_alias = "ids-file", value_name = "FILE")]
        ids: Option<PathBuf>,
        #[command(flatten)]
        sidecar: Remote,
    },
    /// Move a running sidecar's degrade switch, or its whole fleet's.
    Degrade {
        #[arg(ignore_case = true)]
        mode: Mode,
        /// By default, every table.
        #[arg(long, value_name = "NAME")]
        table: Option<String>,
        /// Go back to auto after this long, such as 10m.
        #[arg(long = "for", visible_alias = "expires-in", value_name = "DURATION")]
        expires_in: Option<Ttl>,
        #[command(flatten)]
        sidecar: Remote,
    },
    /// Rehearse failures on your settings and database, read-only and inside the budget.
    Drill {
        /// Print the results as JSON.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        tables: Tables,
    },
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
}

/// Settings. Flags override variables such as SEAWALL_DATABASE__URL, which override the file.
#[derive(Args)]
struct Given {
    #[command(flatten)]
    tables: Tables,
    #[command(flatten)]
    places: Places,
}

/// The settings that a command needs if it listens nowhere.
#[derive(Args, Default)]
struct Tables {
    /// The settings file [default: ./seawall.toml, if there is one]. Flags override variables such as
    /// SEAWALL_DATABASE__URL, which override it.
    #[arg(long, short, value_name = "FILE", env = "SEAWALL_CONFIG")]
    config: Option<PathBuf>,
    /// postgres://…, mysql://… or sqlite://PATH. DATABASE_URL keeps it out of the process list.
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// A table to serve, besides any in the file.
    #[arg(long = "table", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    names: Vec<String>,
}

#[derive(Args, Default)]
struct Places {
    /// Where reads are served: HOST:PORT or unix:PATH [default: 127.0.0.1:7480].
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where the Redis protocol is served, such as 127.0.0.1:7479. Only the demo has it on unasked.
    #[arg(long, value_name = "ADDRESS")]
    resp_listen: Option<String>,
    /// Where the admin API and the console are served [default: 127.0.0.1:7481].
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<String>,
    /// The folder for the snapshot and the switch's position [default: data].
    #[arg(long, value_name = "FOLDER", env = "SEAWALL_DATA_DIR")]
    data_dir: Option<String>,
}

#[derive(Args)]
struct Remote {
    /// The sidecar's settings file, for its admin address and token [default: ./seawall.toml]. Or set SEAWALL_ADMIN__TOKEN.
    #[arg(long, short, value_name = "FILE", env = "SEAWALL_CONFIG")]
    config: Option<PathBuf>,
    /// Its admin listener: HOST:PORT or unix:PATH [default: 127.0.0.1:7481].
    #[arg(long, visible_alias = "admin", value_name = "ADDRESS")]
    admin_listen: Option<String>,
}

impl Tables {
    fn sources(self) -> Sources {
        Given { tables: self, places: Places::default() }.sources()
    }
}

impl Given {
    fn sources(self) -> Sources {
        let Places { listen, resp_listen, admin_listen, data_dir } = self.places;
        let flags = [
            ("--database-url", "database.url", self.tables.database_url),
            ("--listen", "listen", listen),
            ("--resp-listen", "resp.listen", resp_listen),
            ("--admin-listen", "admin.listen", admin_listen),
            ("--data-dir", "data_dir", data_dir),
        ];
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Sources {
            file: self
                .tables
                .config
                .or(Some(PathBuf::from(DEFAULT_FILE)).filter(|file| file.is_file())),
            variables: std::env::vars_os().filter_map(text).collect(),
            flags: flags
                .into_iter()
                .filter_map(|(flag, setting, value)| Some((flag, setting, value?)))
                .collect(),
            tables: self.tables.names,
        }
    }
}

impl Remote {
    fn client(self) -> anyhow::Result<client::Client> {
        let admin_listen = self
            .admin_listen
            .map(|address| address.trim_start_matches("http://").trim_end_matches('/').into());
        let places = Places { admin_listen, ..Places::default() };
        client::Client::new(
            Given { tables: Tables { config: self.config, ..Tables::default() }, places }
                .sources()
                .load_admin()?,
        )
    }
}

pub fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    let serves = matches!(command, Command::Serve(_) | Command::Demo(_));
    start_logging(log_format, if serves { "seawall=info" } else { "off" });
    crate::choose_tls_provider();
    crate::db::sqlite::own_the_process();
    let result = runtime().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(command));
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<std::io::Error>()
        .is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
    {
        match log_format {
            LogFormat::Json if serves => tracing::error!("{error:#}"),
            _ => eprintln!("seawall: {error:#}"),
        }
    }
    ExitCode::FAILURE
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // Each thread has a stack and the allocator's pages of its own, which no budget counts.
    const MOST_WORKERS: usize = 16;
    let cores = std::thread::available_parallelism().map_or(MOST_WORKERS, usize::from);
    // On one core, a scheduler that can't steal work has less to do.
    let mut builder = match cores {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(cores.min(MOST_WORKERS));
    }
    builder.on_thread_park(|| {
        crate::serve::end_burst();
        serve::give_back_pages();
    });
    builder.enable_all().build()
}

fn start_logging(format: LogFormat, level: &str) {
    // The drivers log URLs' options and statements with their keys, so only our own lines pass.
    let chosen = std::env::var("RUST_LOG").unwrap_or(level.into());
    let filter = EnvFilter::new(format!(
        "{chosen},sqlx=off,sqlx_core=off,sqlx_postgres=off,sqlx_mysql=off,sqlx_sqlite=off,reqwest=off"
    ));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(places) => demo::run(places).await,
        Command::Init { database_url, tables, output } => {
            init::run(&database_url, tables, output).await
        }
        Command::Check { require_feed, given } => {
            check::run(&given.sources().load()?, require_feed).await
        }
        Command::Feed { request, tables } => feed::run(&tables.sources().load()?, request).await,
        Command::Serve(given) => serve::run(given.sources(), |_| Ok(())).await,
        Command::Status { json, sidecar } => status::run(sidecar.client()?, json).await,
        Command::Top { table, misses, sidecar } => top::run(sidecar.client()?, table, misses).await,
        Command::Reload(sidecar) => sidecar.client()?.reload().await,
        Command::Warm { table, ids, sidecar } => warm::run(sidecar.client()?, table, ids).await,
        Command::Degrade { mode, table, expires_in, sidecar } => {
            sidecar.client()?.degrade(mode, table, expires_in).await
        }
        Command::Drill { json, tables } => {
            drill::command::run(tables.sources().load()?, json).await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "seawall", &mut script);
            say(String::from_utf8(script)?)
        }
    }
}

/// Unlike `println!`, it doesn't panic when the reader has gone.
fn say(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
