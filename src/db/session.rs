//! One connection, behind one way to run SQL on any of the three drivers.

use std::str::FromStr;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Connection as _, Either, Executor, Row as _};

use super::{DbError, Dialect, Fault, Sql, connect, set_up, sqlite};
use crate::config::{DatabaseUrl, Engine};

/// A session whose query was dropped is in no known state: drop it too.
pub struct Session {
    driver: Driver,
    /// Goes before each query, and lasts for that message only.
    prelude: Sql,
    /// The same settings, for the whole session.
    lasting: Sql,
    /// Set inside a transaction, where it holds the prelude, which is sent only with the first message.
    in_moment: Option<Sql>,
    /// When the PostgreSQL server that first answered was started. Behind a pooler, a later message
    /// can reach another server, so the prelude ends by asking again.
    server_started: Option<Vec<u8>>,
    timeout: Duration,
    /// A digest of the URL, with the options that could change which rows it sees.
    pub(super) url_digest: u64,
}

/// What a session may do. Only SQLite opens its connection differently for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

enum Driver {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(sqlite::Connection),
}

pub enum Row<'a> {
    Postgres(PgRow),
    MySql(MySqlRow),
    Sqlite(sqlite::SqliteRow<'a>),
}

#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    Null,
    /// From a text protocol: the column's type says what it is.
    Text(&'a [u8]),
    /// SQLite's text. Like the three below, it is what it is whatever its column says.
    Typed(&'a [u8]),
    Integer(i64),
    Real(f64),
    Blob(&'a [u8]),
}

impl Row<'_> {
    #[inline]
    pub fn cell(&self, index: usize) -> Cell<'_> {
        let bytes = match self {
            Row::Postgres(row) => row.try_get_raw(index).ok().and_then(|value| {
                if sqlx::ValueRef::is_null(&value) { None } else { value.as_bytes().ok() }
            }),
            Row::MySql(row) => row.try_get_unchecked(index).ok().flatten(),
            Row::Sqlite(row) => return row.cell(index),
        };
        bytes.map_or(Cell::Null, Cell::Text)
    }

    pub fn to_text(&self) -> TextRow {
        let width = match self {
            Row::Postgres(row) => row.len(),
            Row::MySql(row) => row.len(),
            Row::Sqlite(row) => row.width(),
        };
        let text = |index| match self.cell(index) {
            Cell::Null => None,
            Cell::Text(bytes) | Cell::Typed(bytes) | Cell::Blob(bytes) => {
                Some(String::from_utf8_lossy(bytes).into_owned())
            }
            Cell::Integer(integer) => Some(integer.to_string()),
            Cell::Real(real) => Some(real.to_string()),
        };
        TextRow((0..width).map(text).collect())
    }
}

/// A row of a catalog query.
#[derive(Clone, Debug, Default)]
pub struct TextRow(pub Vec<Option<String>>);

impl TextRow {
    pub fn get(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    pub fn text(&self, index: usize) -> &str {
        self.get(index).unwrap_or_default()
    }

    pub fn flag(&self, index: usize) -> bool {
        matches!(self.text(index), "t" | "1" | "ON")
    }

    pub fn number<T: FromStr + Default>(&self, index: usize) -> T {
        self.text(index).parse().unwrap_or_default()
    }
}

impl Session {
    /// For reading. The server stops a statement a little before `timeout`, so that a slow
    /// query can be told from a dead server.
    pub async fn open(url: &DatabaseUrl, timeout: Duration) -> Result<Session, DbError> {
        Session::connect(url, timeout, Access::Read).await
    }

    /// For `feed install` and the demo, which alone may change a database.
    pub async fn open_to_write(url: &DatabaseUrl, timeout: Duration) -> Result<Session, DbError> {
        Session::connect(url, timeout, Access::Write).await
    }

    async fn connect(
        url: &DatabaseUrl,
        timeout: Duration,
        access: Access,
    ) -> Result<Session, DbError> {
        let limit = timeout.mul_f32(0.9);
        let url = &*url.with_current_password();
        within(timeout, async {
            let driver = match url.engine {
                Engine::Postgres => Driver::Postgres(connect::postgres(url).await?),
                Engine::MySql => Driver::MySql(connect::mysql(url).await?),
                Engine::Sqlite => {
                    Driver::Sqlite(sqlite::Connection::open(url.file(), limit, access).await?)
                }
            };
            let mut session = Session {
                driver,
                prelude: Sql::default(),
                lasting: Sql::default(),
                in_moment: None,
                server_started: None,
                timeout,
                url_digest: url.digest(),
            };
            match url.engine {
                Engine::Postgres => {
                    (session.prelude, session.lasting) =
                        set_up::postgres(&mut session, url, limit).await?
                }
                Engine::MySql => set_up::mysql(&mut session, limit).await?,
                Engine::Sqlite => {}
            }
            Ok(session)
        })
        .await
        .map_err(DbError::while_connecting)
    }

    /// Makes the prelude's settings once, and sends it no more. It is only for a session that is known
    /// to be the server's own, and so can't outlive the server or be handed to another client.
    pub async fn keep_settings(&mut self) -> Result<(), DbError> {
        self.prelude = Sql::default();
        self.run(self.lasting.clone(), |_, _| {}).await
    }

    /// Begins a read-only transaction, all of whose queries see one moment of the database.
    pub async fn begin_moment(&mut self) -> Result<(), DbError> {
        let prelude = std::mem::take(&mut self.prelude);
        self.in_moment = Some(prelude.clone());
        let begin = match &mut self.driver {
            Driver::Sqlite(link) => {
                link.begin_moment();
                return Ok(());
            }
            Driver::MySql(_) => set_up::mysql_moment(self.timeout),
            Driver::Postgres(_) => {
                self.prelude = set_up::postgres_moment(&prelude, self.timeout);
                Sql::default()
            }
        };
        let begun = self.run(begin, |_, _| {}).await;
        self.prelude = Sql::default();
        begun
    }

    pub async fn end_moment(&mut self) -> Result<(), DbError> {
        match &mut self.driver {
            Driver::Sqlite(link) => link.end_moment(),
            Driver::MySql(_) => self.run(set_up::END_MYSQL_MOMENT, |_, _| {}).await?,
            Driver::Postgres(_) => self.run("COMMIT", |_, _| {}).await?,
        }
        self.prelude = self.in_moment.take().unwrap_or_default();
        Ok(())
    }

    /// Says goodbye, so that the server doesn't log an aborted connection.
    pub async fn close(self) {
        let closed = async {
            match self.driver {
                Driver::Postgres(link) => link.close().await,
                Driver::MySql(link) => link.close().await,
                Driver::Sqlite(_) => Ok(()),
            }
        };
        _ = tokio::time::timeout(self.timeout, closed).await;
    }

    /// Gives back the buffer that a long row needed, which the driver would keep.
    pub fn shrink_buffers(&mut self) {
        match &mut self.driver {
            Driver::Postgres(link) => link.shrink_buffers(),
            Driver::MySql(link) => link.shrink_buffers(),
            Driver::Sqlite(_) => {}
        }
    }

    pub fn engine(&self) -> Engine {
        match self.driver {
            Driver::Postgres(_) => Engine::Postgres,
            Driver::MySql(_) => Engine::MySql,
            Driver::Sqlite(_) => Engine::Sqlite,
        }
    }

    /// Whether it may be used again. A MySQL message that failed part-way may have left its one-off
    /// isolation level to the next, and the rest of a result that was too large is still on its way.
    pub fn survives(&self, error: &DbError) -> bool {
        self.engine() != Engine::MySql
            && self.in_moment.is_none()
            && !error.fault.is_lost()
            && error.fault != Fault::TooLarge
    }

    /// On SQLite, a number that differs after any commit.
    pub async fn file_version(&mut self) -> Result<Option<u64>, DbError> {
        let Driver::Sqlite(link) = &self.driver else { return Ok(None) };
        within(self.timeout, link.version()).await.map(Some)
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        super::dialect(self.engine())
    }

    /// Streams the rows of one or more statements to `each`, with the number of statements that
    /// ended before the row's own.
    pub async fn run(
        &mut self,
        sql: impl Into<Sql>,
        mut each: impl FnMut(usize, Row<'_>) + Send,
    ) -> Result<(), DbError> {
        let each = |ended, row: Row<'_>| {
            each(ended, row);
            Ok(())
        };
        self.try_run(&sql.into(), None, each).await
    }

    /// As [`Session::run`], but stops reading when `each` fails. SQLite fails on a value past
    /// `longest_value`; the other databases are told of it in the SQL.
    pub async fn try_run(
        &mut self,
        sql: &Sql,
        longest_value: Option<usize>,
        mut each: impl FnMut(usize, Row<'_>) -> Result<(), DbError> + Send,
    ) -> Result<(), DbError> {
        let sql = [self.prelude.as_str(), sql.as_str()].concat();
        let timeout = self.timeout;
        let raw = |sql| sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.driver {
            Driver::Postgres(link) => {
                let mut in_prelude = !self.prelude.is_empty();
                let first_started = &mut self.server_started;
                let each = |ended, row: Row<'_>| {
                    if !in_prelude {
                        return each(ended, row);
                    }
                    in_prelude = false;
                    let Cell::Text(started) = row.cell(0) else { return Err(DbError::moved()) };
                    let expected = first_started.get_or_insert_with(|| started.into());
                    if expected == started { Ok(()) } else { Err(DbError::moved()) }
                };
                within(timeout, drain(link.fetch_many(raw(sql)), Row::Postgres, each)).await
            }
            Driver::MySql(link) => {
                within(timeout, drain(link.fetch_many(raw(sql)), Row::MySql, each)).await
            }
            Driver::Sqlite(link) => {
                let each = |ended, row: sqlite::SqliteRow<'_>| each(ended, Row::Sqlite(row));
                within(timeout, link.run(sql, longest_value, each)).await
            }
        }
    }

    pub async fn rows(&mut self, sql: impl Into<Sql>) -> Result<Vec<TextRow>, DbError> {
        let mut rows = Vec::new();
        self.run(sql, |_, row| rows.push(row.to_text())).await?;
        Ok(rows)
    }

    /// The first row, or one of nulls.
    pub async fn row(&mut self, sql: impl Into<Sql>) -> Result<TextRow, DbError> {
        Ok(self.rows(sql).await?.into_iter().next().unwrap_or_default())
    }
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, DbError>>,
) -> Result<T, DbError> {
    tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| Err(DbError::no_answer()))
}

async fn drain<Summary, R>(
    mut steps: BoxStream<'_, sqlx::Result<Either<Summary, R>>>,
    wrap: impl Fn(R) -> Row<'static>,
    mut each: impl FnMut(usize, Row<'_>) -> Result<(), DbError>,
) -> Result<(), DbError> {
    let mut ended = 0;
    while let Some(step) = steps.try_next().await? {
        match step {
            Either::Left(_) => ended += 1,
            Either::Right(row) => each(ended, wrap(row))?,
        }
    }
    Ok(())
}
