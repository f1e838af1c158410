//! What a view reads in PostgreSQL, from the parsed query that the catalog keeps.
//!
//! `pg_depend` would leave out the built-in functions and the system's own tables. The parsed query
//! names each by its oid. A name in it has its spaces and braces escaped, so it can't pass for one.

use std::sync::LazyLock;

use regex::Regex;

use super::postgres::{FIRST_USER_OID, parts, trusted};
use super::{ProofError, ViewReads};
use crate::db::postgres::Postgres;
use crate::db::{Name, Session, Sql, sql};

/// The kinds of node that read nothing but their own children. Some were renamed in release 15.
const NODES: &str = "AGGREF ALIAS ARRAY ARRAYCOERCEEXPR ARRAYEXPR BOOLEANTEST BOOLEXPR CASE CASEEXPR \
    CASETESTEXPR CASEWHEN COALESCE COALESCEEXPR COERCEVIAIO COLLATE COLLATEEXPR COMMONTABLEEXPR CONST \
    DISTINCTEXPR FIELDSELECT FROMEXPR FUNCEXPR GROUPINGFUNC GROUPINGSET JOINEXPR MINMAX MINMAXEXPR \
    NULLIFEXPR NULLTEST OPEXPR PARAM QUERY RANGETBLENTRY RANGETBLFUNCTION RANGETBLREF RELABELTYPE ROW \
    ROWEXPR RTE RTEPERMISSIONINFO SCALARARRAYOPEXPR SETOPERATIONSTMT SORTGROUPCLAUSE SUBLINK \
    SUBSCRIPTINGREF TARGETENTRY VAR WHEN WINDOWCLAUSE WINDOWFUNC";

/// Built-in functions that are not immutable only because they read settings which our sessions fix.
const STEADY: &str = "^(concat(_ws)?|format|to_char|to_jsonb?|(row|array)_to_json|array_to_string|anytextcat|textanycat\
    |jsonb?_(agg|object_agg|build_object|build_array)|date_trunc|date_part|extract|date|timestamp|timestamptz\
    |timestamptz_(pl|mi)_interval|(date|timestamp|timestamptz)_(eq|ne|lt|le|gt|ge)_(date|timestamp|timestamptz))$";

/// `record` and an array of it, whose fields are judged where they are made.
const RECORDS: [u32; 2] = [2249, 2287];

pub async fn reads(session: &mut Session, view: &Name) -> Result<ViewReads, ProofError> {
    static RELATION: LazyLock<Regex> = LazyLock::new(|| pattern(r" :relid (\d+)"));
    let mut reads = ViewReads::default();
    let mut seen =
        vec![session.row(sql!("SELECT {oid}", oid = Postgres.oid(view))).await?.number(0)];
    let mut next = 0;
    while let Some(oid) = seen.get(next).copied() {
        next += 1;
        let relation = sql!(
            "SELECT n.nspname, c.relname, c.relrowsecurity,
                    (SELECT ev_action FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1' AND c.relkind = 'v')
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = {oid}",
            oid
        );
        let relation = session.row(relation).await?;
        let name = Name::from(&relation);
        // A view's owner may be subject to policies that our own role is not.
        if relation.flag(2) || oid < FIRST_USER_OID {
            let part = if relation.flag(2) { "the row-level security of" } else { "the catalog's" };
            return Err(ProofError::at("the view", format!("{part} {name}")));
        }
        let Some(query) = relation.get(3) else {
            reads.tables.push(name);
            continue;
        };
        prove_query(session, &format!("the view {name}"), query).await?;
        reads.views.push(name);
        for oid in oids(&RELATION, query) {
            if !seen.contains(&oid) {
                seen.push(oid);
            }
        }
    }
    Ok(reads)
}

async fn prove_query(session: &mut Session, place: &str, query: &str) -> Result<(), ProofError> {
    static NODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[ (]\{(\w+)"));
    static FUNCTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r" :(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)"));
    static TYPE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r" :(?:vartype|consttype|funcresulttype|resulttype) (\d+)"));
    static PARSED_TYPE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r" :resulttype (\d+) :resultcollid \d+ :coerceformat"));

    let is_known = |node: &str| NODES.split_whitespace().any(|known| known == node);
    match NODE.captures_iter(query).find(|node| !is_known(&node[1])).as_ref().map(|node| &node[1]) {
        Some("SQLVALUEFUNCTION") => {
            return Err(ProofError::at(place, "a word such as current_date or current_user"));
        }
        Some(node) => return Err(ProofError::at(place, format!("its use of {node}"))),
        None => {}
    }

    let untrusted = sql!(
        "SELECT p.oid::regprocedure FROM pg_proc p WHERE p.oid = ANY ('{{{functions}}}')
         AND NOT ({trusted} OR (p.oid < {FIRST_USER_OID} AND p.proname ~ '{STEADY}'))",
        functions = Sql::join(oids(&FUNCTION, query), ","),
        trusted = trusted(),
        FIRST_USER_OID,
        STEADY
    );
    if let Some(function) = session.row(untrusted).await?.get(0) {
        return Err(ProofError::at(place, format!("the function {function}")));
    }

    let types = |pattern| {
        let types = Sql::join(oids(pattern, query).filter(|oid| !RECORDS.contains(oid)), ",");
        sql!("SELECT ''::text, unnest('{{{types}}}'::oid[])", types)
    };
    let used = parts(session, &types(&TYPE)).await?;
    if let Some(part) = used.iter().find(|part| !part.is_safe()) {
        return Err(ProofError::at(place, format!("the type {}", part.name)));
    }
    // Text that is cast as the query runs may spell `now`.
    let parsed = parts(session, &types(&PARSED_TYPE)).await?;
    match parsed.iter().find(|part| part.is_clock_type()) {
        Some(part) => Err(ProofError::at(place, format!("the cast of text to {}", part.name))),
        None => Ok(()),
    }
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

fn oids<'a>(pattern: &'a Regex, query: &'a str) -> impl Iterator<Item = u32> + 'a {
    pattern.captures_iter(query).filter_map(|found| found[1].parse().ok()).filter(|oid| *oid != 0)
}
