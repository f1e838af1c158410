//! The query that begins each poll: which transactions have ended, and on which run of the server.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::snapshot::Snapshot;
use super::statements::Statements;
use crate::db::identity::PostgresRun;
use crate::db::{DbError, Session, Sql, TextRow, sql};

/// A replica that has more to replay, or receives nothing, is stalled once it stands still this long.
const STANDSTILL: Duration = Duration::from_millis(500);
/// The most backends that are remembered, which is far more than a pooler gives one user.
const MAX_BACKENDS: usize = 10_000;

pub struct Look {
    /// Just before the query was sent.
    pub at: Instant,
    pub run: PostgresRun,
    pub snapshot: Snapshot,
    /// Whether any transaction has ended since the last look.
    pub has_moved: bool,
    /// How far the write-ahead log had been written, and flushed, once the snapshot was taken.
    pub inserted: Option<u64>,
    pub flushed: Option<u64>,
    pub synchronous_standbys: String,
    pub is_replica: bool,
    /// A replica has stopped replaying.
    pub is_stalled: bool,
    /// The row that the caller's own statement gave.
    pub extra: TextRow,
}

#[derive(Default)]
pub struct Looker {
    run: Option<PostgresRun>,
    /// The server's processes that are known to belong to `run`.
    backends: HashSet<u32>,
    last: Snapshot,
    /// How far a replica had replayed at the last look.
    replayed: String,
    /// When a replica was last seen to be keeping up.
    kept_up_at: Option<Instant>,
}

impl Looker {
    /// `extra` is a statement that goes in the same message, or nothing.
    pub async fn look(
        &mut self,
        session: &mut Session,
        statements: &mut Statements,
        extra: &Sql,
    ) -> Result<Look, DbError> {
        let run = match &self.run {
            Some(run) => run.clone(),
            None => self.run.insert(PostgresRun::of(session).await?).clone(),
        };
        // A standby has no such positions, and some hosted servers withhold them. Neither shows a timeline.
        let positions = match run.timeline {
            Some(_) => "pg_current_wal_insert_lsn() - '0/0', pg_current_wal_flush_lsn() - '0/0'",
            None => "NULL, NULL",
        };
        let own = statements.call(&"seawall_look".into(), [], |[]| {
            sql!(
                "SELECT /* seawall:feed */ pg_current_snapshot(), pg_backend_pid(), pg_is_in_recovery(),
                        current_setting('synchronous_standby_names'), {positions}",
                positions
            )
        });
        let sql = sql!("{own}; {extra}", own, extra);
        let at = Instant::now();
        let mut rows = session.rows(sql).await?.into_iter();
        let server = rows.next().unwrap_or_default();
        self.check_run(session, &run, server.number(1)).await?;

        let mut snapshot = Snapshot::parse(server.text(0));
        let is_replica = server.flag(2);
        let mut is_stalled = false;
        if is_replica {
            let replica = session.row(self.replica_sql(server.text(0), &snapshot)).await?;
            snapshot.running = replica.text(3).split(',').flat_map(str::parse).collect();
            is_stalled = self.is_stalled(&replica);
        }
        let has_moved = snapshot != self.last;
        self.last.clone_from(&snapshot);
        Ok(Look {
            at,
            run,
            snapshot,
            has_moved,
            inserted: server.text(4).parse().ok(),
            flushed: server.text(5).parse().ok(),
            synchronous_standbys: server.text(3).into(),
            is_replica,
            is_stalled,
            extra: rows.next().unwrap_or_default(),
        })
    }

    /// A replica's snapshots don't list what is running, so each transaction in doubt is asked about.
    fn replica_sql(&self, text: &str, snapshot: &Snapshot) -> Sql {
        let oldest: u64 = text.split(':').next().and_then(|xmin| xmin.parse().ok()).unwrap_or(0);
        sql!(
            "SELECT /* seawall:feed */ NOT pg_is_wal_replay_paused() AND EXISTS (SELECT FROM pg_stat_wal_receiver),
                    pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn(),
                    (SELECT string_agg(x::text, ',' ORDER BY x)
                     FROM (SELECT unnest('{{{running}}}'::bigint[]) UNION SELECT generate_series({first}, {next} - 1)) xids (x)
                     WHERE CASE WHEN x >= {oldest} THEN pg_xact_status(x::text::xid8) = 'in progress' END)",
            running = Sql::join(&self.last.running, ","),
            first = oldest.max(self.last.next),
            next = snapshot.next,
            oldest
        )
    }

    /// A connection to a pooler outlives a crash of the server. No backend does, so the run needs
    /// another look only when a new one answers.
    async fn check_run(
        &mut self,
        session: &mut Session,
        run: &PostgresRun,
        backend: u32,
    ) -> Result<(), DbError> {
        if self.backends.len() >= MAX_BACKENDS {
            self.backends.clear();
        }
        let is_new = self.backends.insert(backend);
        if is_new && PostgresRun::of(session).await?.name() != run.name() {
            return Err(DbError::moved());
        }
        Ok(())
    }

    fn is_stalled(&mut self, replica: &TextRow) -> bool {
        let is_receiving = replica.flag(0);
        let replayed = replica.text(1);
        let has_backlog = replica.flag(2);
        let is_first_look = self.replayed.is_empty();
        let has_moved = !is_first_look && self.replayed != replayed;
        if has_moved || (is_receiving && (!has_backlog || is_first_look)) {
            self.kept_up_at = Some(Instant::now());
        }
        replayed.clone_into(&mut self.replayed);
        self.kept_up_at.is_none_or(|at| at.elapsed() > STANDSTILL)
    }
}
