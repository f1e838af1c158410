//! What a row depends on in PostgreSQL, where types, casts, functions and operators can all be
//! the user's own.

use std::sync::LazyLock;

use regex::Regex;

use super::expression::{self, Mentions};
use super::{Dependence, ProofError, WHERE};
use crate::config::Engine;
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Plan, Session, Sql, sql};

/// Objects with a lower oid came with the server.
pub(super) const FIRST_USER_OID: u32 = 16384;

/// The types whose input can mean the present moment. Our sessions fix how they are printed.
const CLOCK_TYPES: [&str; 5] = ["date", "time", "timetz", "timestamp", "timestamptz"];

/// One of the types that a column's type or a cast's target is made of, itself included.
pub(super) struct TypePart {
    /// The column's name, or the target as it was written.
    owner: String,
    oid: u32,
    pub name: String,
    /// Its text follows from the value alone. A `regclass`, say, is looked up in the catalog.
    prints_alone: bool,
}

impl TypePart {
    fn is(&self, built_in: &str) -> bool {
        self.oid < FIRST_USER_OID && self.name == built_in
    }

    pub fn is_clock_type(&self) -> bool {
        CLOCK_TYPES.iter().any(|name| self.is(name))
    }

    pub fn is_safe(&self) -> bool {
        self.prints_alone || self.is_clock_type() || self.is("interval") || self.is("money")
    }
}

pub async fn prove(session: &mut Session, plan: &Plan) -> Result<Dependence, ProofError> {
    let columns = sql!(
        "SELECT attname::text COLLATE \"default\", atttypid FROM pg_attribute
         WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped",
        oid = Postgres.oid(&plan.relation.name)
    );
    let parts = parts(session, &columns).await?;
    let is_served = |part: &&TypePart| {
        plan.key.iter().chain(&plan.stored).any(|column| column.name == part.owner)
    };
    let served: Vec<_> = parts.iter().filter(is_served).collect();
    if let Some(part) = served.iter().find(|part| !part.is_safe()) {
        let place = format!("the column {}", part.owner);
        return Err(ProofError::at(&place, format!("the type {}", part.name)));
    }
    // `to_json` calls a type's own cast to JSON.
    let casts = user_casts(&sql!(
        "castsource = ANY ({served}) AND castsource >= {FIRST_USER_OID} AND casttarget = 'json'::regtype",
        served = oids(&served),
        FIRST_USER_OID
    ));
    if let Some(cast) = session.row(&casts).await?.get(0) {
        return Err(ProofError::at("a column", cast));
    }

    let dependence = match &plan.condition {
        Some(condition) => prove_condition(session, plan, condition, &parts).await?,
        None => Dependence::Rows,
    };
    // Money is printed as `lc_monetary` says.
    let has_money = served.iter().any(|part| part.is("money"));
    Ok(if has_money { Dependence::RowsAndSettings } else { dependence })
}

async fn prove_condition(
    session: &mut Session,
    plan: &Plan,
    condition: &str,
    column_parts: &[TypePart],
) -> Result<Dependence, ProofError> {
    let mentions = expression::in_row(Engine::Postgres, &plan.relation, condition)
        .map_err(|part| ProofError::at(WHERE, part))?;
    if condition.contains('\\') && !has_standard_strings(session).await? {
        return Err(ProofError::at(WHERE, "a backslash, with standard_conforming_strings off"));
    }
    if let Some(text) = mentions.untyped_strings.iter().find(|text| may_mean_the_present(text)) {
        return Err(ProofError::at(WHERE, format!("'{text}'")));
    }

    let targets = texts(mentions.casts.iter().map(|cast| &cast.target));
    let targets = sql!("SELECT name, to_regtype(name)::oid FROM unnest({targets}) name", targets);
    let cast_parts = parts(session, &targets).await?;
    for cast in &mentions.casts {
        let own: Vec<_> = cast_parts.iter().filter(|part| part.owner == cast.target).collect();
        if own.is_empty() || (cast.from_any_text && own.iter().any(|part| part.is_clock_type())) {
            return Err(ProofError::at(WHERE, format!("the cast to {}", cast.target)));
        }
    }
    let named = column_parts.iter().filter(|part| mentions.columns.contains(&part.owner));
    let in_play: Vec<_> = named.chain(&cast_parts).collect();
    // A `timetz` that is given by its zone's name takes its offset from today's date.
    if let Some(part) = in_play.iter().find(|part| !part.is_safe() || part.is("timetz")) {
        return Err(ProofError::at(WHERE, format!("the type {}", part.name)));
    }
    if let Some(found) = session.row(&user_code(&mentions, &in_play)).await?.get(0) {
        return Err(ProofError::at(WHERE, found));
    }

    let reads_date_style = in_play.iter().any(|part| part.is_clock_type())
        && mentions.untyped_strings.iter().any(|text| may_be_local_date(text));
    let reads_settings = reads_date_style || in_play.iter().any(|part| part.is("money"));
    Ok(if reads_settings { Dependence::RowsAndSettings } else { Dependence::Rows })
}

async fn has_standard_strings(session: &mut Session) -> Result<bool, DbError> {
    Ok(session.row("SHOW standard_conforming_strings").await?.text(0) == "on")
}

/// These four words are all that date input has for it. They may stand inside an array or a range,
/// where quotes and backslashes can split them.
fn may_mean_the_present(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace(['"', '\\'], "");
    let mut words = text.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| matches!(word, "now" | "today" | "tomorrow" | "yesterday"))
}

/// `DateStyle` decides whether `01/02/2020` is in January, but has no say over ISO dates.
fn may_be_local_date(text: &str) -> bool {
    static ISO: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\d{4}-\d\d-\d\d([ T][\d:.+-]+Z?)?$").expect("valid"));
    text.contains(|c: char| c.is_ascii_digit()) && !ISO.is_match(text)
}

/// Takes apart the types that `roots` selects, as `(owner, type)`.
pub(super) async fn parts(session: &mut Session, roots: &Sql) -> Result<Vec<TypePart>, DbError> {
    // PostgreSQL 13 has no column `rngmultitypid`, so it is read by way of JSON.
    let sql = sql!(
        "WITH RECURSIVE part (owner, type) AS (
             {roots}
             UNION
             SELECT owner, inside FROM part JOIN pg_type t ON t.oid = part.type, LATERAL (
                 SELECT t.typbasetype UNION ALL SELECT t.typelem
                 UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
                 UNION ALL SELECT rngsubtype FROM pg_range r WHERE t.typtype IN ('r', 'm')
                     AND t.oid::text IN (rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')
             ) nested (inside) WHERE inside <> 0)
         SELECT owner, t.oid, t.typname, t.typtype IN ('c', 'd', 'e', 'm', 'r')
                    OR p.oid = 'pg_catalog.array_out'::regproc OR p.provolatile = 'i'
         FROM part JOIN pg_type t ON t.oid = part.type JOIN pg_proc p ON p.oid = t.typoutput",
        roots
    );
    let rows = session.rows(&sql).await?;
    let parts = rows.iter().map(|row| TypePart {
        owner: row.text(0).into(),
        oid: row.number(1),
        name: row.text(2).into(),
        prints_alone: row.flag(3),
    });
    Ok(parts.collect())
}

/// The condition that the function `p` is trusted. A user's own is not, even if it is declared
/// immutable: nothing checks that claim, and no feed sees the function being replaced.
pub(super) fn trusted() -> Sql {
    sql!(
        "(p.provolatile = 'i' AND (p.oid < {FIRST_USER_OID} OR EXISTS (SELECT FROM pg_depend
             WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')))",
        FIRST_USER_OID
    )
}

fn user_casts(condition: &Sql) -> Sql {
    sql!(
        "SELECT 'the user-defined cast ' || p.oid::regprocedure
         FROM pg_cast c JOIN pg_proc p ON p.oid = c.castfunc
         WHERE c.oid >= {FIRST_USER_OID} AND NOT {trusted} AND {condition}",
        FIRST_USER_OID,
        trusted = trusted(),
        condition
    )
}

/// A query for the untrusted functions, operators and casts that the condition could resolve to.
fn user_code(mentions: &Mentions, parts: &[&TypePart]) -> Sql {
    let types = oids(parts);
    let in_play = |column: &'static str| {
        sql!(
            "({column} < {FIRST_USER_OID} OR {column} = ANY ({types}))",
            column,
            FIRST_USER_OID,
            types
        )
    };
    let casts = user_casts(&sql!(
        "{source} AND (castcontext = 'i' OR ({has_casts} AND {target}))",
        source = in_play("castsource"),
        has_casts = !mentions.casts.is_empty(),
        target = in_play("casttarget")
    ));
    sql!(
        "SELECT 'the user-defined function ' || p.oid::regprocedure FROM pg_proc p
         WHERE p.proname = ANY ({functions}::name[]) AND p.oid >= {FIRST_USER_OID} AND NOT {trusted}
           AND pg_function_is_visible(p.oid)
         UNION ALL
         SELECT 'the user-defined operator ' || o.oid::regoperator
         FROM pg_operator o JOIN pg_proc p ON p.oid = o.oprcode
         WHERE o.oprname = ANY ({operators}::name[]) AND o.oid >= {FIRST_USER_OID} AND NOT {trusted}
           AND pg_operator_is_visible(o.oid) AND ({left} OR {right})
         UNION ALL {casts}",
        functions = texts(mentions.functions.iter()),
        FIRST_USER_OID,
        trusted = trusted(),
        operators = texts(mentions.operators.iter()),
        left = in_play("oprleft"),
        right = in_play("oprright"),
        casts
    )
}

fn oids(parts: &[&TypePart]) -> Sql {
    let oids = Sql::join(parts.iter().map(|part| part.oid), ",");
    sql!("'{{{oids}}}'::oid[]", oids)
}

fn texts<'a>(items: impl Iterator<Item = &'a String>) -> Sql {
    let items = Sql::join(items.map(|item| Postgres.text(item)), ",");
    sql!("ARRAY[{items}]::text[]", items)
}
