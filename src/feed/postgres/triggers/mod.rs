//! The feed for those who can't have logical decoding: triggers append keys to a log, which is polled
//! by snapshot. What runs in the database is in `migrations/feed/postgres/2`.

mod entry;
mod inspect;
mod install;
mod read;
mod uninstall;

pub use self::entry::row_values;
pub use self::inspect::following;
pub use self::install::install;
pub use self::read::LogReader;
pub use self::uninstall::{remains, uninstall, uninstall_all};
use crate::db::{DbError, Method, Session, Sql, sql};

/// Joins each trigger `t` of ours to its function `p` and that function's schema `n`.
const OURS: &str =
    "pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_namespace n ON n.oid = p.pronamespace
    AND n.nspname ~ '^seawall(_[0-9]+)?$' AND p.proname ~ '^(feed_record|changed)_[0-9]+$'";

/// The newest version of the triggers that any table of the database has.
pub async fn installed(session: &mut Session) -> Result<Option<Method>, DbError> {
    // A function's name says which version it is. As a range, it is found by the catalog's index.
    let exists = |prefix: &'static str| {
        sql!(
            "(SELECT true FROM {OURS} WHERE p.proname >= '{prefix}_0' AND p.proname < '{prefix}_a' LIMIT 1)",
            OURS,
            prefix
        )
    };
    let sql = sql!("SELECT {new}, {old}", new = exists("feed_record"), old = exists("changed"));
    let found = session.row(sql).await?;
    Ok(match (found.flag(0), found.flag(1)) {
        (true, _) => Some(Method::Triggers),
        (false, true) => Some(Method::FirstTriggers),
        (false, false) => None,
    })
}

/// The schema that holds one owner's log: `seawall`, or for further owners `seawall_2` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Schema(u32);

impl Schema {
    fn parse(name: &str) -> Option<Schema> {
        let number = name.strip_prefix("seawall_").map_or(Some(1), |number| number.parse().ok())?;
        Some(Schema(number)).filter(|schema| schema.sql().as_str() == name)
    }

    /// It needs no quotes, as a name or inside a literal.
    fn sql(self) -> Sql {
        if self.0 == 1 { "seawall".into() } else { sql!("seawall_{number}", number = self.0) }
    }
}

/// A table's entries are in this log, under this number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tag {
    schema: Schema,
    number: u32,
}

impl Tag {
    /// Reads `seawall.feed_record_123`, which is the name of the table's trigger function.
    fn parse(text: &str) -> Option<Tag> {
        let (schema, number) = text.split_once(".feed_record_")?;
        Some(Tag { schema: Schema::parse(schema)?, number: number.parse().ok()? })
    }

    fn function(self) -> Sql {
        sql!("{schema}.feed_record_{number}", schema = self.schema.sql(), number = self.number)
    }
}

fn transaction(sql: &Sql) -> Sql {
    // While this waits for a table's lock, the application's writers queue behind it, so it gives
    // up soon.
    sql!(
        "BEGIN;\nSET LOCAL lock_timeout = '500ms';\nSET LOCAL search_path = pg_catalog, pg_temp;\n{sql}COMMIT;\n",
        sql
    )
}
