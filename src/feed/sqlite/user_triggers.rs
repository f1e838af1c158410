//! Whether the application's own triggers can make ours miss a change.
//!
//! SQLite promises no order among a table's triggers, so theirs may run on either side of ours.

use super::schema::Unfollowable;
use crate::db::proof::syntax::{Piece, sqlite_pieces};
use crate::db::{DbError, Name, Session};

/// The tables and the application's triggers.
pub struct Definitions(Vec<Definition>);

struct Definition {
    name: String,
    /// A trigger's table, or a table itself.
    table: String,
    is_trigger: bool,
    /// `None` if the SQL can't be read.
    sql: Option<Vec<Piece>>,
}

impl Definition {
    fn pieces(&self) -> &[Piece] {
        self.sql.as_deref().unwrap_or_default()
    }

    fn has(&self, keywords: &[&str]) -> bool {
        let mut runs = self.pieces().windows(keywords.len());
        runs.any(|run| run.iter().zip(keywords).all(|(piece, keyword)| piece.is(keyword)))
    }

    fn is_trigger_on(&self, table: &str) -> bool {
        self.is_trigger && self.table.eq_ignore_ascii_case(table)
    }

    /// The keywords before a trigger's event, and the event.
    fn timing(&self) -> &[Piece] {
        let is_event = |piece: &Piece| ["insert", "update", "delete"].iter().any(|it| piece.is(it));
        let event = self.pieces().iter().position(is_event);
        // The first three are `CREATE TRIGGER` and the name.
        event.and_then(|event| self.pieces().get(3..=event)).unwrap_or_default()
    }

    fn runs_after(&self) -> bool {
        self.timing().first().is_some_and(|piece| piece.is("after"))
    }

    fn runs_before_update(&self) -> bool {
        !self.runs_after() && self.timing().last().is_some_and(|piece| piece.is("update"))
    }

    /// FAIL ends the statement and keeps what it has changed so far.
    fn may_fail(&self) -> bool {
        self.sql.is_none()
            || self.has(&["raise", "(", "fail"])
            || self.has(&["or", "fail"])
            || self.has(&["conflict", "fail"])
    }

    /// Whether this is a trigger with a statement that writes to `table`.
    fn writes_to(&self, table: &str) -> bool {
        const BEFORE_A_TARGET: [&str; 7] =
            ["into", "update", "abort", "fail", "ignore", "replace", "rollback"];
        let is_target = |run: &[Piece]| {
            run[2].names(table)
                && (BEFORE_A_TARGET.iter().any(|keyword| run[1].is(keyword))
                    || (run[0].is("delete") && run[1].is("from")))
        };
        self.is_trigger && self.pieces().windows(3).any(is_target)
    }

    /// Whether this is a table that a foreign key changes along with `parent`.
    fn cascades_from(&self, parent: &str) -> bool {
        let refers = |pair: &[Piece]| pair[0].is("references") && pair[1].names(parent);
        self.pieces().windows(2).any(refers) && (self.has(&["cascade"]) || self.has(&["set"]))
    }

    fn sets_off(&self, other: &Definition) -> bool {
        self.writes_to(&other.table)
            || (!self.is_trigger && other.is_trigger_on(&self.table))
            || (!self.is_trigger && other.cascades_from(&self.table))
    }
}

impl Definitions {
    pub async fn read(session: &mut Session) -> Result<Definitions, DbError> {
        let sql = "SELECT name, tbl_name, type = 'trigger', sql FROM sqlite_master
                   WHERE type = 'table' OR (type = 'trigger' AND sql NOT GLOB '* BEGIN -- seawall *')";
        let rows = session.rows(sql).await?;
        let definitions = rows.iter().map(|row| Definition {
            name: row.text(0).into(),
            table: row.text(1).into(),
            is_trigger: row.flag(2),
            sql: sqlite_pieces(row.text(3)),
        });
        Ok(Definitions(definitions.collect()))
    }

    /// Between a row's change and our AFTER trigger come foreign-key actions and other AFTER
    /// triggers. If one of those ends the statement without undoing it, nothing is logged.
    pub fn check_logging_is_reached(&self, name: &Name) -> Result<(), Unfollowable> {
        for first in &self.0 {
            let is_after =
                first.is_trigger_on(&name.table) && (first.runs_after() || first.sql.is_none());
            if !is_after && !first.cascades_from(&name.table) {
                continue;
            }
            let skips_ours = is_after && first.has(&["raise", "(", "ignore"]);
            let failing = self.set_off_by(first).into_iter().find(|reached| reached.may_fail());
            if let Some(culprit) = skips_ours.then_some(first).or(failing) {
                return Err(Unfollowable(format!(
                    "IGNORE or FAIL in {} can end a write before it is logged",
                    culprit.name
                )));
            }
        }
        Ok(())
    }

    /// A BEFORE UPDATE trigger that writes to its own table can change the row after our search
    /// for what it collides with.
    pub fn check_new_row_is_final(&self, name: &Name) -> Result<(), Unfollowable> {
        let is_own_table = |reached: &Definition| !reached.is_trigger && reached.name == name.table;
        let rewrites_row = |trigger: &&Definition| {
            trigger.is_trigger_on(&name.table)
                && trigger.runs_before_update()
                && self.set_off_by(trigger).into_iter().any(is_own_table)
        };
        match self.0.iter().find(rewrites_row) {
            Some(trigger) => Err(Unfollowable(format!(
                "REPLACE can displace its rows unseen, since the trigger {} writes to it first",
                trigger.name
            ))),
            None => Ok(()),
        }
    }

    /// `first`, and all the tables and triggers that it may bring into play.
    fn set_off_by<'a>(&'a self, first: &'a Definition) -> Vec<&'a Definition> {
        let mut reached = vec![first];
        let mut next = 0;
        while let Some(&cause) = reached.get(next) {
            next += 1;
            for other in self.0.iter().filter(|other| cause.sets_off(other)) {
                if !reached.iter().any(|seen| std::ptr::eq(*seen, other)) {
                    reached.push(other);
                }
            }
        }
        reached
    }
}
