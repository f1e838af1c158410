//! Whether a write in statement format stayed within the table that it names, as a heartbeat does.
//!
//! It did if that is a real table with no triggers. The server can be asked only afterwards, so its
//! answer counts once the binlog has been read up to that moment, with no DDL in between.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::BinlogServer;
use crate::db::mysql::MySql;
use crate::db::{DbError, Dialect, Name, Session, TextRow, sql};

/// DDL can be kept out of the binlog, and rights change, so an answer is used only for this long.
const ANSWER_LASTS: Duration = Duration::from_secs(10);
/// So many tables are asked about in one poll, and remembered.
const MOST_IN_DOUBT: usize = 16;
const MOST_KNOWN: usize = 1024;

#[derive(Default)]
pub(super) struct Writes {
    known: HashMap<Name, (Reach, Instant)>,
    unasked: HashSet<Doubt>,
    /// Answers that count once the binlog has been read to its end.
    unconfirmed: Vec<(Doubt, Reach)>,
    /// Whether DDL has come since the first of those writes.
    is_disturbed: bool,
}

/// A table that was written to, and the one database that the write is known to have kept to, if any.
type Doubt = (Name, Option<String>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// The catalog shows a real table with no triggers.
    OwnTable,
    /// The server has not run a trigger, or not opened a view, at all. That says nothing of later writes.
    OwnTableSoFar,
    Anywhere,
}

impl Writes {
    /// False if the write may have reached other tables. If true, that may yet be [found](Writes::settle).
    pub fn may_stay_in(&mut self, table: &Name, database: &Option<String>) -> bool {
        match self.known.get(table).filter(|(_, at)| at.elapsed() < ANSWER_LASTS) {
            Some((reach, _)) => *reach == Reach::OwnTable,
            None if self.unasked.len() == MOST_IN_DOUBT => false,
            None => {
                self.unasked.insert((table.clone(), database.clone()));
                true
            }
        }
    }

    pub fn note_definition(&mut self) {
        self.known.clear();
        self.is_disturbed |= self.has_doubts() || !self.unconfirmed.is_empty();
    }

    pub fn has_doubts(&self) -> bool {
        !self.unasked.is_empty()
    }

    /// `is_this_run` says whether the writes were made since the server last started.
    pub async fn ask(
        &mut self,
        server: &BinlogServer,
        session: &mut Session,
        is_this_run: bool,
    ) -> Result<(), DbError> {
        let grants = session.rows("SHOW /* seawall:feed */ GRANTS").await?;
        let (has_run_triggers, has_opened_views) = match server.is_mariadb && is_this_run {
            true => used_so_far(session).await?,
            false => (true, true),
        };
        for (table, database) in std::mem::take(&mut self.unasked) {
            let sql = sql!(
                "SELECT /* seawall:feed */
                     EXISTS (SELECT 1 FROM information_schema.tables WHERE {about}
                             AND table_type = 'BASE TABLE' AND engine IN ('InnoDB', 'MyISAM', 'Aria', 'MEMORY')),
                     EXISTS (SELECT 1 FROM information_schema.triggers
                             WHERE event_object_schema = {schema} AND event_object_table = {name})",
                about = MySql.about(&table),
                schema = MySql.text(&table.schema),
                name = MySql.text(&table.table)
            );
            let found = session.row(sql).await?;
            let is_table = found.flag(0);
            let lacks_triggers = !found.flag(1) && shows_triggers(&grants, &table);
            let reach = if is_table && lacks_triggers {
                Reach::OwnTable
            } else if (is_table || !has_opened_views) && (lacks_triggers || !has_run_triggers) {
                Reach::OwnTableSoFar
            } else {
                tracing::debug!(%table, "can't tell that a statement's write stayed within this table");
                Reach::Anywhere
            };
            self.unconfirmed.push(((table, database), reach));
        }
        Ok(())
    }

    /// For when the binlog has been read up to the last question. Gives the databases, or `None` for all
    /// of them, that a write may have reached.
    pub fn settle(&mut self) -> HashSet<Option<String>> {
        let mut reached = HashSet::new();
        let is_disturbed = std::mem::take(&mut self.is_disturbed);
        // A write that has not been asked about may also have come before that DDL.
        self.is_disturbed = is_disturbed && self.has_doubts();
        if self.known.len() > MOST_KNOWN {
            self.known.clear();
        }
        for ((table, database), reach) in self.unconfirmed.drain(..) {
            if is_disturbed || reach == Reach::Anywhere {
                reached.insert(database);
            }
            if !is_disturbed && reach != Reach::OwnTableSoFar {
                self.known.insert(table, (reach, Instant::now()));
            }
        }
        reached
    }

    /// As [`Writes::settle`], for the writes that will not be asked about.
    pub fn give_up(&mut self) -> HashSet<Option<String>> {
        self.is_disturbed = false;
        self.unasked.drain().map(|(_, database)| database).collect()
    }
}

/// Whether MariaDB has run any trigger, and opened any view, since it started. Anyone may see this.
async fn used_so_far(session: &mut Session) -> Result<(bool, bool), DbError> {
    // A session that is just ending can be left out of one sum, and is then in the next.
    const COUNTS: &str = "SHOW /* seawall:feed */ GLOBAL STATUS WHERE variable_name IN ('Executed_triggers', 'Opened_views')";
    let rows = session.rows(sql!("{COUNTS}; {COUNTS}", COUNTS)).await?;
    let is_used =
        |name| rows.iter().filter(|row| row.text(0) == name && row.text(1) == "0").count() != 2;
    Ok((is_used("Executed_triggers"), is_used("Opened_views")))
}

/// The catalog shows a table's triggers only to an account that has the TRIGGER right on it.
fn shows_triggers(grants: &[TextRow], table: &Name) -> bool {
    let database = MySql.identifier(&table.schema);
    let scopes =
        ["*.*".into(), format!("{}.*", database.as_str()), MySql.table(table).as_str().into()];
    let grants_it = |grant: &str| {
        let (rights, rest) = grant.strip_prefix("GRANT ")?.split_once(" ON ")?;
        let is_enough = rights.split(", ").any(|it| matches!(it, "TRIGGER" | "ALL PRIVILEGES"));
        Some(is_enough && scopes.iter().any(|scope| rest.starts_with(&format!("{scope} TO "))))
    };
    let lines = || grants.iter().map(|row| row.text(0));
    // MySQL can take a global right back for some databases.
    lines().any(|line| grants_it(line) == Some(true))
        && !lines().any(|line| line.starts_with("REVOKE"))
}
