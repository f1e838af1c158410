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
use crate::config::DatabaseUrl;
use crate::db::connect::Wire;
use crate::db::{DbError, Method, Session, Sql, TextRow, sql};
use crate::feed::Event;
use crate::feed::backend::{Followed, Sink};

/// A stamp misses our own functions being edited by hand, so the versions are read this often anyway.
const FULL_CHECK: Duration = Duration::from_secs(10);
const LOGIN_PATIENCE: Duration = Duration::from_secs(1);

pub struct Watch {
    url: DatabaseUrl,
    is_direct: Option<bool>,
    watched: Option<Watched>,
    /// What was read just before the versions last were.
    stamp: TextRow,
    checked_at: Instant,
}

#[derive(PartialEq)]
struct Watched {
    relations: BTreeSet<u32>,
    enums: BTreeSet<u32>,
}

/// Whether the followed relations are those of the last poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relations {
    Same,
    Other,
}

impl Watch {
    pub fn new(url: DatabaseUrl) -> Watch {
        let (stamp, checked_at) = (TextRow::default(), Instant::now());
        Watch { url, is_direct: None, watched: None, stamp, checked_at }
    }

    /// The statement that goes with each look.
    pub fn statement(&self) -> Sql {
        let is_prepared = self.watched.is_some() && self.is_direct == Some(true);
        if is_prepared { "EXECUTE seawall_stamp".into() } else { Sql::default() }
    }

    /// Reports the relations that are no longer as they were described.
    pub async fn check(
        &mut self,
        session: &mut Session,
        look: &Look,
        (method, relations): (Method, &[Followed]),
        which: Relations,
        sink: Sink<'_>,
    ) -> Result<(), DbError> {
        let mut stamp = match &self.watched {
            Some(_) if self.is_direct == Some(true) => look.extra.clone(),
            Some(watched) if look.has_moved => session.row(watched.sums()).await?,
            _ => self.stamp.clone(),
        };
        let is_due = look.has_moved && self.checked_at.elapsed() > FULL_CHECK;
        if which == Relations::Same && stamp.0 == self.stamp.0 && !is_due {
            return Ok(());
        }
        // The versions count only if they were read after a stamp that covers all that they rest on.
        let definitions = loop {
            let names = relations.iter().map(|relation| &*relation.name);
            let definitions = definitions::read(session, method, names).await?;
            let watched = Watched::of(&definitions);
            if self.watched.as_ref() == Some(&watched) {
                break definitions;
            }
            stamp = self.begin_watching(session, watched).await?;
        };
        for (relation, definition) in relations.iter().zip(definitions) {
            let following = &relation.following;
            if following.method != method || following.version != definition.version {
                sink(relation.change(Event::Redefined));
            }
        }
        self.stamp = stamp;
        self.checked_at = Instant::now();
        Ok(())
    }

    /// Gives the first stamp.
    async fn begin_watching(
        &mut self,
        session: &mut Session,
        watched: Watched,
    ) -> Result<TextRow, DbError> {
        if self.is_direct.is_none() {
            let asked = tokio::time::timeout(LOGIN_PATIENCE, Wire::is_direct(&self.url)).await;
            self.is_direct = Some(matches!(asked, Ok(Ok(true))));
        }
        let stamp = if self.is_direct == Some(true) {
            // A pooler that passed for a server would fail this, or the next poll, and never be silent.
            sql!("DEALLOCATE ALL; {prepare}; EXECUTE seawall_stamp", prepare = watched.prepare())
        } else {
            watched.sums()
        };
        self.watched = Some(watched);
        session.row(stamp).await
    }
}

impl Watched {
    fn of(definitions: &[Definition]) -> Watched {
        Watched {
            relations: definitions.iter().flat_map(|it| &it.relations).copied().collect(),
            enums: definitions.iter().flat_map(|it| &it.enums).copied().collect(),
        }
    }

    fn prepare(&self) -> Sql {
        let names = self.relations.iter().map(|oid| sql!("'{oid}'::regclass", oid));
        sql!(
            "PREPARE seawall_stamp AS SELECT 'now'::timestamptz, cardinality(ARRAY[{names}]::regclass[]), {rest}",
            names = Sql::join(names, ","),
            rest = self.beyond_relations()
        )
    }

    fn sums(&self) -> Sql {
        let relations = Sql::join(&self.relations, ",");
        let catalogs = [
            ("pg_class", "oid"),
            ("pg_attribute", "attrelid"),
            ("pg_index", "indrelid"),
            ("pg_trigger", "tgrelid"),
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
            rest = self.beyond_relations(),
            relations
        )
    }

    /// What goes into a version and is no part of a relation: labels, rights and subscriptions.
    fn beyond_relations(&self) -> Sql {
        let labels = sql!(
            ", (SELECT sum(xmin::text::bigint) FROM pg_enum WHERE enumtypid = ANY ('{{{enums}}}'))",
            enums = Sql::join(&self.enums, ",")
        );
        sql!(
            "pg_is_in_recovery(), (SELECT (rolsuper, rolinherit, rolbypassrls) FROM pg_roles WHERE rolname = current_user),
             (SELECT sum(xmin::text::bigint) FROM pg_auth_members), (SELECT sum(srrelid::bigint) FROM pg_subscription_rel){labels}",
            labels = if self.enums.is_empty() { Sql::default() } else { labels }
        )
    }
}
