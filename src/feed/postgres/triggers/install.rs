//! The SQL that adds or repairs the logs and the triggers, and migrates those of version 1.
//!
//! Whoever installs, all that a table's triggers run belongs to the table's owner. So no write depends
//! on the installer's rights, and no owner runs what another role can replace.

use std::collections::{BTreeMap, BTreeSet};

use super::inspect::Log;
use super::uninstall::{drop_triggers, remove_unused};
use super::{OURS, Schema, Tag, transaction};
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Fault, Name, Session, Sql, sql};
use crate::feed::backend::{self, Wanted};
use crate::feed::postgres::family::{self, Kind, Member};
use crate::feed::{InstallOptions, Step};

const LOG: &str = include_str!("../../../../migrations/feed/postgres/2/log.sql");
const TABLE: &str = include_str!("../../../../migrations/feed/postgres/2/table.sql");
const RIGHTS: &str = include_str!("../../../../migrations/feed/postgres/2/rights.sql");

/// A statement that changes more rows than these, or whose keys take more bytes, drops the whole
/// table's entries. Deleting a row costs so little that listing its key would double the cost.
const MOST_WRITTEN: usize = 250_000;
const MOST_DELETED: usize = 20_000;
const MOST_BYTES: usize = 4 << 20;
/// Writers skip a log that has grown by this much since it could last be trimmed.
const MOST_GROWTH: usize = 256 << 20;

/// A table's owner, and whether we have that role's rights.
const OWNER: &str = "pg_get_userbyid(c.relowner), pg_has_role(c.relowner, 'USAGE')";

struct Target {
    members: Vec<Member>,
    columns: Vec<String>,
    done: bool,
}

impl Target {
    fn root(&self) -> &Member {
        &self.members[0]
    }

    fn owner(&self) -> &str {
        self.root().extra.text(0)
    }
}

/// Fails before any step has run, if one of them would.
pub async fn install(
    session: &mut Session,
    wanted: &[Wanted],
    options: InstallOptions,
) -> Result<Vec<Step>, DbError> {
    let mut server = Server::inspect(session).await?;
    if options.is_printed {
        server = Server { is_read_only: false, may_create_schemas: true, ..server };
    }
    let targets = targets(session, wanted, options).await?;
    let mut steps = Vec::new();
    let mut schemas = BTreeMap::new();
    let mut taken = BTreeSet::new();
    for target in &targets {
        let owner = target.owner();
        if !schemas.contains_key(owner) {
            let schema = schema_for(session, owner, &server, &mut taken).await?;
            steps.push(log_step(session, schema, owner, &server, options).await?);
            schemas.insert(owner, schema);
        }
        steps.push(table_step(session, target, schemas[owner], &server).await?);
    }
    if steps.iter().any(|step| !step.done) {
        server.check_writable()?;
        steps.extend(remove_unused(session, options.is_printed).await?);
    }
    Ok(steps)
}

fn refusal(why: String) -> DbError {
    DbError::new(Fault::Schema, format!("{why}. Nothing was changed"))
}

/// The wanted tables, and any others that have version 1 of the triggers and that we may alter.
async fn targets(
    session: &mut Session,
    wanted: &[Wanted],
    options: InstallOptions,
) -> Result<Vec<Target>, DbError> {
    let first_version = sql!(
        "SELECT s.nspname, c.relname, convert_from(btrim(t.tgargs, decode('00', 'hex')), getdatabaseencoding())
         FROM {OURS} JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_namespace s ON s.oid = c.relnamespace
         WHERE t.tgname = 'seawall_row' AND ({is_printed} OR pg_has_role(c.relowner, 'USAGE')) AND NOT EXISTS (
             SELECT FROM pg_inherits JOIN pg_trigger above ON above.tgrelid = inhparent
             WHERE inhrelid = c.oid AND above.tgfoid = t.tgfoid) ORDER BY 1, 2",
        OURS,
        is_printed = options.is_printed
    );
    let mut all: Vec<_> =
        wanted.iter().map(|it| (it.name.clone(), it.columns.clone(), it.done)).collect();
    for row in session.rows(first_version).await? {
        let name = Name::from(&row);
        if !wanted.iter().any(|wanted| wanted.name == name) {
            all.push((name, serde_json::from_str(row.text(2)).unwrap_or_default(), false));
        }
    }

    let mut targets = Vec::new();
    for (name, columns, done) in all {
        let members = family::members(session, &name, &OWNER.into()).await?;
        if members.is_empty() || members.iter().any(|member| member.kind == Kind::Other) {
            continue;
        }
        if let Some(foreign) = members
            .iter()
            .find(|member| !member.extra.flag(1))
            .filter(|_| !done && !options.is_printed)
        {
            return Err(refusal(format!(
                "{} belongs to {}: use --database-url to run this as that role, a member of it or a \
                 superuser, and with settings that list only its tables",
                foreign.name,
                foreign.extra.text(0)
            )));
        }
        targets.push(Target { members, columns, done });
    }
    Ok(targets)
}

struct Server {
    is_read_only: bool,
    may_create_schemas: bool,
    /// One that takes every table, present and future.
    publication: Option<String>,
    can_publish: bool,
    limits_temporary_files: bool,
}

impl Server {
    async fn inspect(session: &mut Session) -> Result<Server, DbError> {
        let sql = "SELECT current_setting('transaction_read_only') = 'on', has_database_privilege(current_database(), 'CREATE'),
                          (SELECT min(pubname::text) FROM pg_publication WHERE puballtables), current_setting('wal_level') = 'logical',
                          current_setting('temp_file_limit') <> '-1' OR EXISTS (
                              SELECT FROM pg_db_role_setting, unnest(setconfig) setting WHERE setting ~ '^temp_file_limit=[^-]')";
        let server = session.row(sql).await?;
        Ok(Server {
            is_read_only: server.flag(0),
            may_create_schemas: server.flag(1),
            publication: server.get(2).map(String::from),
            can_publish: server.flag(3),
            limits_temporary_files: server.flag(4),
        })
    }

    fn check_writable(&self) -> Result<(), DbError> {
        if self.is_read_only {
            return Err(refusal("this server or role is read-only: run it on the primary".into()));
        }
        Ok(())
    }
}

/// The owner's own schema, if it has one that holds nothing of another role's, or else a new one.
async fn schema_for(
    session: &mut Session,
    owner: &str,
    server: &Server,
    taken: &mut BTreeSet<Schema>,
) -> Result<Schema, DbError> {
    let sql = sql!(
        "SELECT nspname, pg_get_userbyid(nspowner) = {owner}
                AND NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relowner <> nspowner)
                AND NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proowner <> nspowner)
         FROM pg_namespace n WHERE starts_with(nspname, 'seawall')",
        owner = Postgres.text(owner)
    );
    let rows = session.rows(sql).await?;
    let existing: BTreeMap<_, _> =
        rows.iter().filter_map(|row| Some((Schema::parse(row.text(0))?, row.flag(1)))).collect();
    let own = existing.iter().find(|(_, is_own)| **is_own).map(|(schema, _)| *schema);
    let is_free = |schema: &Schema| !existing.contains_key(schema) && !taken.contains(schema);
    let schema = own.or_else(|| (1..).map(Schema).find(is_free)).expect("the numbers don't end");
    if own.is_none() && !server.may_create_schemas {
        server.check_writable()?;
        return Err(refusal(format!(
            "the log needs a schema, and this role may not create one: grant it CREATE on the \
             database, or have a superuser run `CREATE SCHEMA {} AUTHORIZATION {}`",
            schema.sql(),
            Postgres.identifier(owner)
        )));
    }
    taken.insert(schema);
    Ok(schema)
}

/// A publication of all tables leaves out an unlogged one, and a replica can read only a logged one.
async fn log_step(
    session: &mut Session,
    schema: Schema,
    owner: &str,
    server: &Server,
    options: InstallOptions,
) -> Result<Step, DbError> {
    let log = Log::inspect(session, schema).await?;
    let is_unlogged = match &server.publication {
        Some(publication) if options.for_replicas => {
            return Err(refusal(format!(
                "a log that replicas can read would be published by {publication}, and stop its \
                 subscribers: have the publication list its tables, or follow the primary"
            )));
        }
        Some(_) => true,
        None if options.for_replicas => false,
        None if log.exists => log.is_unlogged,
        None => server.can_publish,
    };
    let name = schema.sql();
    let values = [
        ("schema", name.clone()),
        ("persistence", if is_unlogged { "UNLOGGED " } else { "" }.into()),
        ("most_growth", sql!("{MOST_GROWTH}", MOST_GROWTH)),
    ];
    let owner_name = Postgres.identifier(owner);
    let has_schema = sql!("SELECT to_regnamespace('{name}') IS NOT NULL", name);
    let mut sql = Sql::default();
    if !session.row(has_schema).await?.flag(0) {
        sql.push(sql!(
            "CREATE SCHEMA IF NOT EXISTS {name} AUTHORIZATION {owner_name};\n",
            name,
            owner_name
        ));
    }
    sql.push(sql!(
        "SET LOCAL ROLE {owner_name};\n{log}{rights}\
         GRANT USAGE ON SCHEMA {name} TO PUBLIC;\n\
         GRANT SELECT ON {name}.feed_log, {name}.feed_state, {name}.feed_pause TO PUBLIC;\n\
         GRANT EXECUTE ON FUNCTION {name}.feed_secrets, {name}.feed_upkeep TO PUBLIC;\n",
        owner_name,
        log = Sql::fill(LOG, &values),
        rights = Sql::fill(RIGHTS, &values),
        name
    ));
    let must_convert = log.exists && log.is_unlogged != is_unlogged;
    if must_convert {
        sql.push(sql!(
            "ALTER TABLE {name}.feed_log SET {logged};\nALTER TABLE {name}.feed_state SET {logged};\n",
            name,
            logged = if is_unlogged { "UNLOGGED" } else { "LOGGED" }
        ));
    }
    let sql = transaction(&sql!("SELECT pg_advisory_xact_lock(1936024951, -2);\n{sql}", sql));
    let done = log.is_whole && log.has_seed && !must_convert;
    Ok(Step { done, ..Step::new(format!("the log in schema {name}"), sql) })
}

/// First a row trigger, which alone sees everything. Then, one table at a time, the statement triggers
/// that are far cheaper for bulk writes. Where they take over, the row trigger is kept for subscriptions.
async fn table_step(
    session: &mut Session,
    target: &Target,
    schema: Schema,
    server: &Server,
) -> Result<Step, DbError> {
    let Target { members, columns, done } = target;
    let root = target.root();
    // With the oid in it, a table that takes a renamed one's name gets a function of its own.
    let number = backend::tag(&root.name, &[&columns[..], &[root.oid.to_string()]].concat());
    let tag = Tag { schema, number };
    let function = tag.function();

    let mut first = drop_triggers(session, &root.name).await?;
    first.push(sql!(
        "SET LOCAL ROLE {owner};\n{create}{rights}RESET ROLE;\n",
        owner = Postgres.identifier(target.owner()),
        create = function_sql(tag, columns),
        rights = Sql::fill(RIGHTS, &[("schema", schema.sql())])
    ));
    // A partition gets its parent's row trigger by itself, but a table that inherits does not.
    for member in members.iter().filter(|member| member.oid == root.oid || !member.is_partition) {
        let list = serde_json::Value::from(columns.clone()).to_string();
        first.push(sql!(
            "CREATE TRIGGER seawall_{number}_row AFTER INSERT OR UPDATE OR DELETE ON {table}\n  \
             FOR EACH ROW EXECUTE FUNCTION {function}({argument});\n\
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER seawall_{number}_row;\n",
            number,
            table = Postgres.table(&member.name),
            function,
            argument = if member.oid == root.oid { Postgres.text(&list) } else { Sql::default() }
        ));
    }
    let mut sql = transaction(&first);

    if suits_statement_triggers(members, server) {
        for member in members {
            sql.push(transaction(&statement_triggers(member, tag)));
        }
    }
    Ok(Step { done: *done, ..Step::new(format!("the triggers on {}", root.name), sql) })
}

fn suits_statement_triggers(members: &[Member], server: &Server) -> bool {
    // A statement on a table outside the family would fire none of them.
    let oids: BTreeSet<_> = members.iter().map(|member| member.oid).collect();
    let is_whole = members.iter().flat_map(|it| &it.parents).all(|parent| oids.contains(parent));
    // A parallel restore fails on a sub-partition whose row trigger is not enabled as its parent's is.
    let has_levels = members.iter().skip(1).any(|member| member.kind == Kind::Partitioned);
    // They keep a statement's rows in a temporary file, and a write must not fail for its size.
    is_whole && !has_levels && !server.limits_temporary_files
}

fn statement_triggers(member: &Member, tag: Tag) -> Sql {
    let table = Postgres.table(&member.name);
    let number = tag.number;
    let events = [
        ("insert", "NEW TABLE AS new_rows"),
        ("update", "OLD TABLE AS old_rows NEW TABLE AS new_rows"),
        ("delete", "OLD TABLE AS old_rows"),
    ];
    let create = |(event, rows): (&'static str, &'static str)| {
        sql!(
            "CREATE TRIGGER seawall_{number}_{event} AFTER {event} ON {table} REFERENCING {rows}\n  \
             FOR EACH STATEMENT EXECUTE FUNCTION {function}();\n",
            number,
            event,
            table,
            rows,
            function = tag.function()
        )
    };
    let mut sql: Sql = events.into_iter().map(create).collect();
    if member.kind == Kind::Table {
        sql.push(sql!(
            "ALTER TABLE {table} ENABLE REPLICA TRIGGER seawall_{number}_row;\n",
            table,
            number
        ));
    }
    sql
}

fn function_sql(tag: Tag, columns: &[String]) -> Sql {
    let columns: Vec<_> = columns.iter().map(|column| Postgres.identifier(column)).collect();
    let array_of = |each: &dyn Fn(&Sql) -> Sql| {
        sql!("json_build_array({items})", items = Sql::join(columns.iter().map(each), ", "))
    };
    let row = |row: &'static str| array_of(&|column| sql!("ARRAY[{row}.{column}]", row, column));
    let again = sql!(
        "SELECT convert_to(json_build_array({old}, {new})::text, 'UTF8')",
        old = row("($1)"),
        new = row("($2)")
    );
    let number = |number: usize| sql!("{number}", number);
    let values = [
        ("schema", tag.schema.sql()),
        ("tag", number(tag.number as usize)),
        ("columns", Sql::join(&columns, ", ")),
        ("arrays", array_of(&|column| sql!("array_agg(r.{column})", column))),
        ("old_row", row("OLD")),
        ("new_row", row("NEW")),
        ("again", Postgres.text(again.as_str())),
        ("most_written", number(MOST_WRITTEN)),
        ("most_deleted", number(MOST_DELETED)),
        ("most_bytes", number(MOST_BYTES)),
    ];
    Sql::fill(TABLE, &values)
}
