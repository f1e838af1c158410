//! Notices DDL, at a cost that doesn't grow with the number of tables.
//!
//! The tables' versions are read only when a cheap *stamp* has changed. The stamp is a prepared
//! statement that names each relation and holds `'now'::timestamptz`. PostgreSQL parses a statement
//! again after any change to a relation that it names, and only then does that constant move. The
//! news reaches our session before the DDL's own session is told that it has committed.
//!
//! Nothing can be prepared behind a pooler. There the stamp is a sum over the relations' rows in the
//! catalog, which is taken whenever any transaction has ended.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::definitions::{self, Definition};
use super::family::BY_INDEX;
use super::look::Look;
use super::outline::{self, Revision};
use super::statements::Statements;
use crate::db::{DbError, Method, Session, Sql, TextRow, sql};
use crate::feed::Event;
use crate::feed::backend::{Followed, Sink};
use crate::model::flush::FlushCause;

/// A stamp misses our own functions being edited by hand, so the versions are read this often anyway.
const FULL_CHECK: Duration = Duration::from_secs(60);
/// Losing a role's rights changes no row, so it need not be noticed at once.
const RIGHTS_CHECK: Duration = Duration::from_secs(1);
const RIGHTS: &str = "
    SELECT (SELECT (rolsuper, rolinherit) FROM pg_roles WHERE rolname = current_user),
           (SELECT sum(xmin::text::bigint) FROM pg_auth_members)";

#[derive(Default)]
pub struct Watch {
    watched: Option<Watched>,
    /// What was read just before the versions last were, and when.
    stamp: TextRow,
    checked_at: Option<Instant>,
    rights: TextRow,
    rights_checked_at: Option<Instant>,
    /// Whether any transaction has ended since then.
    has_moved: bool,
    /// A table has partitions that it was described without. They have to be found empty at each poll.
    has_unknown_partitions: bool,
}

#[derive(PartialEq)]
struct Watched {
    relations: BTreeSet<u32>,
    /// Expressions for what goes into a version, and changes with no news of any relation.
    besides: Sql,
}

/// Whether the followed relations are those of the last poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relations {
    Same,
    Other,
}

impl Watch {
    /// The statement that goes with each look.
    pub fn statement(&self, statements: &Statements) -> Sql {
        let is_prepared = self.watched.is_some() && statements.is_direct();
        if is_prepared { "EXECUTE seawall_stamp".into() } else { Sql::default() }
    }

    /// Reports the relations that are no longer as they were described.
    pub async fn check(
        &mut self,
        session: &mut Session,
        statements: &mut Statements,
        look: &Look,
        (method, relations, which): (Method, &[Followed], Relations),
        sink: Sink<'_>,
    ) -> Result<(), DbError> {
        let mut stamp = match &self.watched {
            Some(_) if statements.is_direct() => look.extra.clone(),
            Some(watched) if look.has_moved => session.row(watched.sums()).await?,
            _ => self.stamp.clone(),
        };
        let is_old = self.checked_at.is_none_or(|at| at.elapsed() > FULL_CHECK);
        let is_due = look.has_moved && (is_old || self.has_unknown_partitions);
        let has_new_rights = self.have_rights_changed(session, statements, look).await?;
        if which == Relations::Same && stamp.0 == self.stamp.0 && !is_due && !has_new_rights {
            return Ok(());
        }
        // The versions count only if they were read after a stamp that covers all that they rest on.
        let definitions = loop {
            let names = relations.iter().map(|relation| &*relation.name);
            let definitions = definitions::read(session, method, names).await?;
            let watched = Watched::of(&definitions, relations);
            if self.watched.as_ref() == Some(&watched) {
                break definitions;
            }
            let first = match statements.is_direct() {
                true => statements.call(&"seawall_stamp".into(), [], |[]| watched.stamp()),
                false => watched.sums(),
            };
            stamp = session.row(first).await?;
            self.watched = Some(watched);
        };
        self.has_unknown_partitions = false;
        for (relation, Definition { version, .. }) in relations.iter().zip(definitions) {
            let Followed { name, following, .. } = relation;
            let revision = match following.method == method {
                true if following.version == version => continue,
                true => outline::revision(session, method, name, &following.outline).await?,
                false => None,
            };
            sink(relation.change(match revision {
                Some(Revision { has_new_columns, new_partitions }) => {
                    self.has_unknown_partitions |= !new_partitions.is_empty();
                    Event::Revised { version, has_new_columns }
                }
                None => Event::Redefined(FlushCause::Definition),
            }));
        }
        self.stamp = stamp;
        self.checked_at = Some(Instant::now());
        Ok(())
    }

    async fn have_rights_changed(
        &mut self,
        session: &mut Session,
        statements: &mut Statements,
        look: &Look,
    ) -> Result<bool, DbError> {
        self.has_moved |= look.has_moved;
        if !self.has_moved || self.rights_checked_at.is_some_and(|at| at.elapsed() < RIGHTS_CHECK) {
            return Ok(false);
        }
        (self.has_moved, self.rights_checked_at) = (false, Some(Instant::now()));
        let rights =
            session.row(statements.call(&"seawall_rights".into(), [], |[]| RIGHTS.into())).await?;
        Ok(std::mem::replace(&mut self.rights, rights).0 != self.rights.0)
    }
}

impl Watched {
    fn of(definitions: &[Definition], relations: &[Followed]) -> Watched {
        let mut besides = Sql::from("pg_is_in_recovery()");
        for table in definitions.iter().filter_map(|definition| definition.secured) {
            besides.push(sql!(", row_security_active({table}::oid)", table));
        }
        let enums: BTreeSet<_> = definitions.iter().flat_map(|it| &it.enums).collect();
        if !enums.is_empty() {
            besides.push(sql!(
                ", (SELECT sum(xmin::text::bigint) FROM pg_enum WHERE enumtypid = ANY ('{{{enums}}}'))",
                enums = Sql::join(enums, ",")
            ));
        }
        // Only triggers that there is a warning about could miss a subscription's writes.
        if relations.iter().any(|relation| relation.following.warning.is_some()) {
            besides.push(", (SELECT sum(srrelid::bigint) FROM pg_subscription_rel)");
        }
        let relations = definitions.iter().flat_map(|it| &it.relations).copied().collect();
        Watched { relations, besides }
    }

    fn stamp(&self) -> Sql {
        let names = self.relations.iter().map(|oid| sql!("'{oid}'::regclass", oid));
        sql!(
            "SELECT 'now'::timestamptz, cardinality(ARRAY[{names}]::regclass[]), {besides}",
            names = Sql::join(names, ","),
            besides = self.besides
        )
    }

    fn sums(&self) -> Sql {
        let relations = Sql::join(&self.relations, ",");
        let catalogs = [
            ("pg_class", "oid"),
            ("pg_attribute", "attrelid"),
            ("pg_index", "indrelid"),
            ("pg_trigger", "tgrelid"),
            ("pg_rewrite", "ev_class"),
            ("pg_inherits", "inhparent"),
            ("pg_inherits", "inhrelid"),
        ];
        let sum = |(catalog, column): (&'static str, &'static str)| {
            sql!(
                "(SELECT sum(xmin::text::bigint) FROM {catalog} WHERE {column} = ANY (oids))",
                catalog,
                column
            )
        };
        sql!(
            "{BY_INDEX} SELECT /* seawall:feed */ {sums}, (SELECT sum(xmin::text::bigint) FROM pg_namespace), {rest}
             FROM (SELECT '{{{relations}}}'::oid[] OFFSET 0) watched (oids)",
            BY_INDEX,
            sums = Sql::join(catalogs.map(sum), ", "),
            rest = self.besides,
            relations
        )
    }
}
