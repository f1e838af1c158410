//! PostgreSQL's feed: a trigger log, polled by snapshot. `log.sql` holds most of its logic.

mod cursor;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use self::cursor::Cursor;
use super::{
    Feed, INSTALL_ADVICE, Logged, Polled, Sink, Step, Wanted, logged_places, plans_tagged, report,
};
use crate::cache::{Mark, Position};
use crate::db::identity::PostgresRun;
use crate::db::postgres::Postgres;
use crate::db::{Coverage, DbError, Dialect, Fault, Following, Name, Plan, Session, TextRow};
use crate::model::key::KeyKind;

/// Of what is installed. A log of another version is not read.
const VERSION: &str = "1";
const SEGMENTS: usize = 4;
/// A replica that has more to replay, or receives nothing, is stalled once it stands still this long.
const STANDSTILL: Duration = Duration::from_millis(500);

/// Far more than a pooler gives one user.
const MAX_BACKENDS: usize = 10_000;

/// Which of the log's keys to ask for. Any other drops its whole table.
#[derive(Clone, Copy)]
enum Keys {
    All,
    AsciiOnly,
}

#[derive(Default)]
pub(super) struct TriggerLog {
    /// How far a replica has replayed, and when it was last seen to be keeping up.
    replayed: (String, Option<Instant>),
    run: Option<PostgresRun>,
    /// The server's processes that are known to belong to `run`.
    backends: HashSet<u32>,
}

#[async_trait]
impl Feed for TriggerLog {
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError> {
        let oid = Postgres.oid(name);
        let server = "SELECT pg_is_in_recovery(), EXISTS (
            SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
            WHERE nspname = 'seawall' AND proname = 'installation' AND has_schema_privilege(n.oid, 'USAGE'))";
        let server = session.row(server).await?;
        let installed = match server.flag(1) {
            true => {
                session
                    .row(&format!("SELECT seawall.installation(), seawall.definition({oid})"))
                    .await?
            }
            false => TextRow::default(),
        };
        let members = session.rows(&format!(
            "{} SELECT c.relkind, c.relrowsecurity, t.tgenabled = 'A', t.tgfoid,
                       convert_from(btrim(t.tgargs, decode('00', 'hex')), getdatabaseencoding())
             FROM family JOIN pg_class c USING (oid)
             LEFT JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'seawall_row' ORDER BY c.oid <> {oid}",
            family(name),
        )).await?;
        let root = members.first().cloned().unwrap_or_default();
        let logged = serde_json::from_str(root.text(4)).unwrap_or_default();
        let following = Following { replica: server.flag(0), logged, ..Following::default() };

        let triggered = |member: &TextRow| member.flag(2) && member.get(3) == root.get(3);
        let none = if members.iter().any(|member| !matches!(member.text(0), "r" | "p")) {
            "views and foreign tables have no triggers to follow".into()
        } else if members.iter().any(|member| member.flag(1)) {
            "under row-level security, a row can appear or vanish with no change to it".into()
        } else if root.get(3).is_none() || !server.flag(1) {
            INSTALL_ADVICE.into()
        } else if installed.text(0).split(' ').next() != Some(VERSION) {
            format!(
                "another version of the feed is installed: run `seawall feed uninstall`, then {INSTALL_ADVICE}"
            )
        } else if !members.iter().all(triggered) {
            format!("its trigger is missing or disabled somewhere: {INSTALL_ADVICE}")
        } else if let Some((tag, _)) = installed.text(1).split_once(' ') {
            let (tag, version) = (tag.into(), installed.text(1).into());
            let advice = format!("its trigger doesn't log this key: {INSTALL_ADVICE}");
            return Ok(Following { coverage: Coverage::Keys, tag, version, advice, ..following });
        } else {
            "the user that logs in may not read it".into()
        };
        Ok(following.limited(Coverage::None, none))
    }

    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        plans: &[Arc<Plan>],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let run = match &self.run {
            Some(run) => run.clone(),
            None => self.run.insert(PostgresRun::of(session).await?).clone(),
        };
        let holds = |from: &&Position| {
            serde_json::from_str::<Cursor>(&from.cursor).is_ok_and(|cursor| cursor.holds_on(&run))
        };
        let from = from.filter(holds);
        match self.read_log(session, &run, from, plans, Keys::All, sink).await {
            // Some encodings have characters that Unicode lacks, and one such key fails the statement.
            Err(error) if matches!(error.fault, Fault::Input | Fault::Data) => {
                self.read_log(session, &run, from, plans, Keys::AsciiOnly, sink).await
            }
            polled => polled,
        }
    }

    async fn install(
        &mut self,
        session: &mut Session,
        wanted: &[Wanted],
    ) -> Result<Vec<Step>, DbError> {
        let mut steps = Vec::new();
        for Wanted { name, columns, done } in wanted {
            let targets = trigger_targets(session, name).await?;
            if targets.is_empty() {
                continue;
            }
            let tag = super::tag(name, columns);
            let of = |row: &str| {
                columns
                    .iter()
                    .map(|column| format!("{row}.{}", Postgres.identifier(column)))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let again =
                format!("SELECT pg_catalog.json_build_array({}, {})", of("($1)"), of("($2)"));
            let mut sql = fill(
                include_str!("../../../migrations/feed/postgres/1/table.sql"),
                &[
                    ("tag", &tag.to_string()),
                    ("old", &of("OLD")),
                    ("new", &of("NEW")),
                    ("again", &Postgres.text(&again)),
                ],
            );
            let argument = Postgres.text(&serde_json::Value::from(columns.clone()).to_string());
            for table in targets {
                // ALWAYS, so that it fires for writers in replica role too.
                sql += &format!(
                    "DROP TRIGGER IF EXISTS seawall_row ON {table};\n\
                     CREATE TRIGGER seawall_row AFTER INSERT OR UPDATE OR DELETE ON {table}\n  \
                     FOR EACH ROW EXECUTE FUNCTION seawall.changed_{tag}({argument});\n\
                     ALTER TABLE {table} ENABLE ALWAYS TRIGGER seawall_row;\n"
                );
            }
            steps.push(Step { done: *done, ..step(format!("the trigger on {name}"), &sql) });
        }
        if !steps.is_empty() {
            let log = step(
                "the log in schema seawall",
                &fill(
                    include_str!("../../../migrations/feed/postgres/1/log.sql"),
                    &[("version", VERSION)],
                ),
            );
            steps.insert(0, Step { done: steps.iter().all(|step| step.done), ..log });
        }
        Ok(steps)
    }

    async fn uninstall(
        &mut self,
        session: &mut Session,
        names: &[Name],
    ) -> Result<Vec<Step>, DbError> {
        let mut steps = Vec::new();
        for name in names {
            let drop = |table| format!("DROP TRIGGER IF EXISTS seawall_row ON {table};\n");
            let sql: String = trigger_targets(session, name).await?.into_iter().map(drop).collect();
            steps.push(step(format!("the trigger on {name}"), &sql));
        }
        steps.push(step(
            "the log in schema seawall, once no table is followed",
            &fill(include_str!("../../../migrations/feed/postgres/1/remove.sql"), &[]),
        ));
        Ok(steps)
    }
}

impl TriggerLog {
    async fn read_log(
        &mut self,
        session: &mut Session,
        run: &PostgresRun,
        from: Option<&Position>,
        plans: &[Arc<Plan>],
        keys: Keys,
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let mut polled = Polled { position: from.cloned(), ..Polled::default() };
        let mut position = None;
        let mut server = TextRow::default();
        let sql = poll_sql(run, from, plans, keys);
        let read = session.run(&sql, |_, row| {
            let row = row.to_text();
            match row.text(0) {
                "change" => report_change(&row, plans, sink),
                "redefined" => polled.redefined.push(row.number(1)),
                "replica" => polled.stalled = self.is_stalled(&row),
                "position" => position = Some(row),
                "server" => server = row,
                _ => polled.gap = true,
            }
        });
        read.await?;
        self.check_run(session, run, server.number(1)).await?;

        if let Some(row) = position {
            let log = serde_json::from_str(row.text(2)).unwrap_or_default();
            let cursor = Cursor { run: Some(run.clone()), lsn: server.text(2).parse().ok(), log };
            let (sequence, installation) = row.text(3).split_once(' ').unwrap_or_default();
            let lineage = format!("{} {installation}", run.name());
            polled.position = Some(Position {
                mark: Mark {
                    lineage: XxHash3_64::oneshot(lineage.as_bytes()),
                    sequence: sequence.parse().unwrap_or_default(),
                },
                cursor: serde_json::to_string(&cursor).unwrap_or_default(),
            });
        }
        Ok(polled)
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
        let (replayed, kept_up) = &mut self.replayed;
        let (receiving, backlog) = (replica.flag(1), replica.text(3) == "true");
        let moved = !replayed.is_empty() && replayed != replica.text(2);
        if moved || (receiving && (!backlog || replayed.is_empty())) {
            *kept_up = Some(Instant::now());
        }
        replica.text(2).clone_into(replayed);
        kept_up.is_none_or(|at| at.elapsed() > STANDSTILL)
    }
}

fn poll_sql(run: &PostgresRun, from: Option<&Position>, plans: &[Arc<Plan>], keys: Keys) -> String {
    let list = |item: &dyn Fn(&Plan) -> String| {
        plans.iter().map(|plan| item(plan)).collect::<Vec<_>>().join(",")
    };
    let cursor = Postgres.text(from.map_or("{}", |from| &from.cursor));
    let tables = list(&|plan| {
        format!("to_regclass({})", Postgres.text(&Postgres.table(&plan.relation.name)))
    });
    let versions = list(&|plan| Postgres.text(&plan.following.version));
    let columns = match keys {
        Keys::All => "*",
        Keys::AsciiOnly => {
            "kind, number, CASE WHEN first COLLATE \"C\" ~ '^[ -~]*$' THEN first END, second"
        }
    };
    // A standby can't tell, and some hosted servers won't.
    let lsn = if run.timeline.is_some() { "pg_current_wal_insert_lsn() - '0/0'" } else { "NULL" };
    format!(
        "SELECT /* seawall:feed */ {columns} FROM seawall.poll({cursor}, ARRAY[{tables}]::oid[], ARRAY[{versions}]::text[]);
         SELECT 'server', pg_backend_pid(), {lsn}"
    )
}

fn report_change(change: &TextRow, plans: &[Arc<Plan>], sink: Sink<'_>) {
    let values = change.get(2).and_then(|json| serde_json::from_str::<Vec<&RawValue>>(json).ok());
    let (old, new) = values.as_deref().map(|values| values.split_at(values.len() / 2)).unzip();
    for (index, plan) in plans_tagged(plans, change.text(1)) {
        report(sink, index, plan, logged(plan, old), logged(plan, new));
    }
}

fn logged(plan: &Plan, values: Option<&[&RawValue]>) -> Logged {
    let Some(values) = values else { return Logged::Unknown };
    let part = |(place, kind): (usize, &KeyKind)| {
        let text = match values.get(place)?.get() {
            "null" => return None,
            raw => serde_json::from_str::<String>(raw).map_or(Cow::from(raw), Cow::from),
        };
        let is_escaped = *kind == KeyKind::Binary && !text.starts_with("\\x");
        Some(if is_escaped { hex::encode(unescape(text.as_bytes())).into() } else { text })
    };
    Logged::parse(plan, logged_places(plan).zip(&plan.shape.key.0).map(part))
}

/// Reads binary as a writer on `bytea_output = escape` logs it: a backslash doubled, and any byte
/// that can't be printed as a backslash and three octal digits. So it never begins as hex does.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [] => return bytes,
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high, middle, low, rest @ ..] => {
                ((high & 3) << 6 | (middle & 7) << 3 | (low & 7), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

/// The table, its partitions and its heirs.
fn family(name: &Name) -> String {
    format!(
        "WITH RECURSIVE family (oid) AS (
            SELECT {} UNION ALL SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)",
        Postgres.oid(name),
    )
}

/// Partitions get their parent's trigger by themselves. Heirs don't.
async fn trigger_targets(session: &mut Session, name: &Name) -> Result<Vec<String>, DbError> {
    let sql = format!(
        "{} SELECT n.nspname, c.relname FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p') AND (c.oid = {} OR NOT c.relispartition)",
        family(name),
        Postgres.oid(name),
    );
    Ok(session.rows(&sql).await?.iter().map(|row| Postgres.table(&row.into())).collect())
}

fn step(about: impl Into<String>, sql: &str) -> Step {
    // While it waits for a table, the application's writers would queue behind it.
    Step::new(about, format!("BEGIN;\nSET LOCAL lock_timeout = '500ms';\n{sql}COMMIT;\n"))
}

/// Repeats each line that has `{n}` for every segment, and fills in the other `{names}` in one
/// pass, so that nothing in a value is taken for a placeholder.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let repeated = template.split_inclusive('\n').flat_map(|line| {
        (0..if line.contains("{n}") { SEGMENTS } else { 1 })
            .map(move |n| line.replace("{n}", &n.to_string()))
    });
    let placeholder = regex::Regex::new(r"\{([a-z]+)\}").expect("valid");
    let value = |found: &regex::Captures<'_>| {
        values
            .iter()
            .find(|(name, _)| *name == &found[1])
            .map_or(&found[0], |(_, value)| value)
            .to_owned()
    };
    placeholder.replace_all(&repeated.collect::<String>(), value).into_owned()
}
