//! The chains of foreign keys by which other tables' changes reach a table. The binlog has the change
//! that set a cascade off, and none of the rows that it reached.

use std::collections::HashMap;

use crate::db::mysql::{Action, MySql, Reference, references};
use crate::db::{
    Cascade, CascadeEffect, Column, DbError, Dialect, Fault, Name, Relation, Session, Sql, sql,
};

/// Each foreign key past a chain's first costs a look-up for each row that is loaded.
const LONGEST_CHAIN: usize = 4;
const MOST_CHAINS: usize = 16;

/// A table, with those of its foreign keys that cascade.
struct Node {
    relation: Relation,
    references: Vec<Reference>,
    keeps_history: bool,
}

/// A table, and every table from which a cascade can reach it.
struct Graph(HashMap<Name, Node>);

/// Foreign keys that lead from the table to a parent, from there to its parent, and so on.
type Chain<'a> = Vec<&'a Reference>;

/// Also gives the system-versioned tables among this one and those that cascade to it.
pub(super) async fn cascades(
    session: &mut Session,
    name: &Name,
) -> Result<(Vec<Cascade>, Vec<Name>), DbError> {
    let graph = Graph::read(session, name).await?;
    let mut found = Vec::new();
    let mut chains: Vec<Chain<'_>> = graph.0[name].references.iter().map(|it| vec![it]).collect();
    let mut next = 0;
    while let Some(chain) = chains.get(next).cloned() {
        next += 1;
        let last = chain[chain.len() - 1];
        let onward = graph.onward(last);
        let mut cascade = graph.cascade(&chain);
        // A longer chain's values stay true only if changes to the rows on its way can be traced.
        let mut traced_by = graph.trace(name, &chain, found.len()).unwrap_or_default();
        if !may_read(session, name, &traced_by).await? {
            traced_by.clear();
        }
        let has_loop = onward.iter().any(|it| chain.iter().any(|own| std::ptr::eq(*own, *it)));
        let is_too_much = chain.len() == LONGEST_CHAIN || chains.len() + onward.len() > MOST_CHAINS;
        if has_loop || is_too_much || traced_by.is_empty() {
            let beyond = graph.untraced(&onward, &cascade);
            found.push(Cascade { traced_by, ..cascade });
            found.extend(beyond);
            continue;
        }
        let parent = &graph.0[&last.key.parent].relation;
        let names: Vec<_> = onward.iter().flat_map(|it| &it.key.columns).cloned().collect();
        cascade.onward =
            columns(parent, &names).unwrap_or_default().iter().map(|it| it.position).collect();
        found.push(Cascade { traced_by, ..cascade });
        chains.extend(onward.into_iter().map(|step| [&chain[..], &[step]].concat()));
    }
    let versioned = graph.0.iter().filter(|(_, node)| node.keeps_history);
    let mut versioned: Vec<_> = versioned.map(|(name, _)| name.clone()).collect();
    versioned.sort_by_key(Name::to_string);
    Ok((found, versioned))
}

impl Graph {
    async fn read(session: &mut Session, name: &Name) -> Result<Graph, DbError> {
        let mut nodes = HashMap::new();
        let mut pending = vec![name.clone()];
        while let Some(name) = pending.pop() {
            if nodes.contains_key(&name) {
                continue;
            }
            let definition = MySql.definition(session, &name).await?;
            let keeps_history = definition.contains("WITH SYSTEM VERSIONING");
            let mut references = references(&definition, &name.schema);
            references.retain(|it| it.on_delete.is_some() || it.on_update.is_some());
            pending.extend(references.iter().map(|it| it.key.parent.clone()));
            let relation = MySql.describe(session, &name).await?;
            nodes.insert(name, Node { relation, references, keeps_history });
        }
        Ok(Graph(nodes))
    }

    /// The parent's own foreign keys whose cascades could go on through `reference`.
    fn onward(&self, reference: &Reference) -> Vec<&Reference> {
        let all = &self.0[&reference.key.parent].references;
        let sets_any = |step: &Reference, names: &[String]| {
            let is_named = |own: &String| names.iter().any(|name| name.eq_ignore_ascii_case(own));
            step.key.columns.iter().any(is_named)
        };
        let goes_on = |step: &Reference| {
            (step.on_delete == Some(Action::Cascade) && reference.on_delete.is_some())
                || (reference.on_update.is_some() && sets_any(step, &reference.key.parent_columns))
        };
        // One that shares a column with such a key changes where that key leads.
        let matters = |step: &&Reference| {
            all.iter().any(|other| goes_on(other) && sets_any(step, &other.key.columns))
        };
        all.iter().filter(matters).collect()
    }

    /// It is not traced yet.
    fn cascade(&self, chain: &[&Reference]) -> Cascade {
        let (first, last) = (chain[0], chain[chain.len() - 1]);
        let on_delete = if chain.iter().all(|step| step.on_delete == Some(Action::Cascade)) {
            CascadeEffect::Delete
        } else if first.on_delete == Some(Action::SetNull)
            && chain[1..].iter().all(|step| step.on_delete == Some(Action::Cascade))
        {
            CascadeEffect::Clear
        } else {
            CascadeEffect::Rewrite
        };
        let parent = &self.0[&last.key.parent].relation;
        Cascade {
            parent: last.key.parent.clone(),
            referred: columns(parent, &last.key.parent_columns).unwrap_or_default(),
            on_delete: last.on_delete.map(|_| on_delete),
            on_update: last.on_update.map(|_| CascadeEffect::Rewrite),
            columns: first.key.columns.clone(),
            traced_by: Vec::new(),
            onward: Vec::new(),
        }
    }

    /// One cascade for each foreign key that lies beyond `steps`, which come after the chain `so_far`.
    fn untraced(&self, steps: &[&Reference], so_far: &Cascade) -> Vec<Cascade> {
        let mut reached = steps.to_vec();
        let mut next = 0;
        while let Some(step) = reached.get(next) {
            next += 1;
            for onward in self.onward(step) {
                if !reached.iter().any(|known| std::ptr::eq(*known, onward)) {
                    reached.push(onward);
                }
            }
        }
        let only_deletes = so_far.on_delete == Some(CascadeEffect::Delete)
            && reached.iter().all(|step| step.on_delete == Some(Action::Cascade));
        let effect = if only_deletes { CascadeEffect::Delete } else { CascadeEffect::Rewrite };
        let cascade = |step: &&Reference| Cascade {
            on_delete: step.on_delete.map(|_| effect),
            columns: so_far.columns.clone(),
            ..self.cascade(&[step])
        };
        reached.iter().map(cascade).collect()
    }

    /// The columns that read, with a row of `table`, the last foreign key of the chain. `number` tells
    /// them from those of other chains.
    fn trace(&self, table: &Name, chain: &[&Reference], number: usize) -> Option<Vec<Column>> {
        let (last, way) = chain.split_last()?;
        let holder = way.last().map_or(table, |step| &step.key.parent);
        let mut traced = columns(&self.0[holder].relation, &last.key.columns)?;
        let can_compare = |column: &Column| {
            column.key.is_some_and(|kind| kind.is_exact() || column.folding.is_some())
        };
        if !traced.iter().all(can_compare) {
            return None;
        }
        if way.is_empty() {
            return Some(traced);
        }
        let mut from = Vec::new();
        let mut conditions = Vec::new();
        let mut child = MySql.table(table);
        for (depth, Reference { key, .. }) in way.iter().enumerate() {
            // InnoDB lets a foreign key refer to columns that many rows share.
            let is_referred =
                |name: &String| key.parent_columns.iter().any(|it| it.eq_ignore_ascii_case(name));
            let mut unique = self.0[&key.parent].relation.unique.iter();
            unique.find(|index| !index.is_loose && index.columns.iter().all(is_referred))?;
            let parent = sql!("seawall_parent_{depth}", depth);
            from.push(sql!("{table} {parent}", table = MySql.table(&key.parent), parent));
            for (own, referred) in key.columns.iter().zip(&key.parent_columns) {
                let [own, referred] = [own, referred].map(|name| MySql.identifier(name));
                conditions.push(sql!(
                    "{parent}.{referred} = {child}.{own}",
                    parent,
                    referred,
                    child,
                    own
                ));
            }
            child = parent;
        }
        let (from, conditions) = (Sql::join(from, ", "), Sql::join(conditions, " AND "));
        for (part, column) in traced.iter_mut().enumerate() {
            let name = MySql.identifier(&column.name);
            column.select = sql!(
                "(SELECT {child}.{name} FROM {from} WHERE {conditions})",
                child,
                name,
                from,
                conditions
            );
            column.name = format!("seawall_parent_{number}_{part}");
            // It is past any real column's position. An index has 32 columns at most.
            column.position = usize::MAX - (32 * number + part);
            column.may_be_long = false;
        }
        Some(traced)
    }
}

/// `None` if the role may not see them all.
fn columns(relation: &Relation, names: &[String]) -> Option<Vec<Column>> {
    let find =
        |name: &String| relation.columns.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    names.iter().map(|name| find(name).cloned()).collect()
}

async fn may_read(
    session: &mut Session,
    table: &Name,
    traced_by: &[Column],
) -> Result<bool, DbError> {
    if traced_by.is_empty() {
        return Ok(false);
    }
    let values = Sql::join(traced_by.iter().map(|column| &column.select), ", ");
    let sql = sql!(
        "SELECT /* seawall:check */ {values} FROM {table} LIMIT 0",
        values,
        table = MySql.table(table)
    );
    match session.rows(sql).await {
        Err(error) if error.fault == Fault::Denied => Ok(false),
        tried => tried.map(|_| true),
    }
}
