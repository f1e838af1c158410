//! Works out from a view's definition what its key is, and which of its tables' columns hold that key.
//!
//! A column is said to hold it only where a plain chain of `=` ties each of the table's rows to one key.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Distinct, Expr, GroupByExpr, JoinConstraint, JoinOperator, Query, Select,
    SelectItem, SetExpr, TableFactor, TableWithJoins, visit_expressions, visit_relations,
};

use super::{syntax, vocabulary};
use crate::config::Engine;
use crate::db::{Column, Relation, compares_alike};

pub struct ViewKey {
    /// The view's own columns.
    pub key: Vec<String>,
    /// For each of the tables that it reads, and each part of the key, the columns that hold that part.
    /// `None` where any part has none.
    pub held_in: Vec<Option<Vec<Vec<String>>>>,
}

/// A column of one of the tables, by their places.
type Place = (usize, usize);

/// One of the tables in a `FROM`.
struct Joined<'a> {
    table: usize,
    alias: String,
    is_outer: bool,
    constraint: Option<&'a JoinConstraint>,
}

struct Reader<'a> {
    tables: &'a [Relation],
    /// The tables that a column's name may belong to, the innermost last.
    scope: Vec<Joined<'a>>,
    /// For each `(a, b)`: in the rows that count, `b` holds what `a` does.
    ties: Vec<(Place, Place)>,
}

/// It goes by the `given` key, or else finds one. `None` if the definition is not plain enough.
pub fn key_of(
    engine: Engine,
    view: &Relation,
    definition: &str,
    tables: &[Relation],
    given: Option<&[Column]>,
) -> Option<ViewKey> {
    let query = syntax::view_query(engine, definition).ok()?;
    let select = plain_select(&query)?;
    let mut reader = Reader { tables, scope: Vec::new(), ties: Vec::new() };
    reader.enter(select)?;
    // With a `*` among them, the view's columns would be in other places than these.
    let outputs: Vec<_> = select.projection.iter().map(projected).collect::<Option<_>>()?;
    let outputs: Vec<_> = outputs.into_iter().map(|output| reader.place(output)).collect();
    let shown: Vec<&Column> = match given {
        Some(key) => key.iter().collect(),
        None => {
            let shown = |place| view.columns.get(outputs.iter().position(|it| *it == Some(place))?);
            reader.key(select)?.into_iter().map(shown).collect::<Option<_>>()?
        }
    };
    let source = |part: &&Column| part.key.and(*outputs.get(part.position)?);
    let key: Vec<Place> = shown.iter().map(source).collect::<Option<_>>()?;
    for item in &select.projection {
        if let Some(Expr::Subquery(inner)) = projected(item).map(without_parentheses) {
            let outer = reader.scope.len();
            plain_select(inner).and_then(|inner| reader.enter(inner));
            reader.scope.truncate(outer);
        }
    }

    let keeps_keys_apart = keeps_keys_apart(&query, select, tables);
    let held_in = |table: usize| {
        let columns = |(place, part): (&Place, &&Column)| {
            let tied = reader.tied_to(*place).into_iter().filter(|tied| tied.0 == table);
            let tied = tied.map(|tied| &tables[table].columns[tied.1]);
            let alike = tied.filter(|column| column.can_be_logged && compares_alike(part, column));
            Some(alike.map(|column| column.name.clone()).collect::<Vec<_>>())
                .filter(|all| !all.is_empty())
        };
        key.iter().zip(&shown).map(columns).collect::<Option<_>>().filter(|_| keeps_keys_apart)
    };
    Some(ViewKey {
        key: shown.iter().map(|column| column.name.clone()).collect(),
        held_in: (0..tables.len()).map(held_in).collect(),
    })
}

impl<'a> Reader<'a> {
    /// Adds a query's tables to the scope, and notes the ties that it makes to them.
    fn enter(&mut self, select: &'a Select) -> Option<()> {
        let first = self.scope.len();
        select.from.iter().try_for_each(|from| self.add(from))?;
        let mut ties = Vec::new();
        for (place, joined) in self.scope.iter().enumerate().skip(first) {
            // An outer join's condition rules out no row of the tables before it.
            let bound =
                if joined.is_outer { &self.scope[place..=place] } else { &self.scope[first..] };
            ties.extend(
                self.equalities_of(place).into_iter().flat_map(|pair| directed(pair, bound)),
            );
        }
        let filters = select.selection.iter().flat_map(|condition| self.equalities(condition));
        ties.extend(filters.flat_map(|pair| directed(pair, &self.scope[first..])));
        self.ties.extend(ties);
        Some(())
    }

    fn add(&mut self, from: &'a TableWithJoins) -> Option<()> {
        match &from.relation {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.add(table_with_joins)?
            }
            first => self.add_table(first, false, None)?,
        }
        from.joins.iter().try_for_each(|join| match &join.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                self.add_table(&join.relation, false, Some(on))
            }
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => {
                self.add_table(&join.relation, true, Some(on))
            }
            _ => None,
        })
    }

    fn add_table(
        &mut self,
        factor: &TableFactor,
        is_outer: bool,
        constraint: Option<&'a JoinConstraint>,
    ) -> Option<()> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let name = syntax::source_name(name)?.table;
        let table =
            self.tables.iter().position(|table| table.name.table.eq_ignore_ascii_case(&name))?;
        let renames_columns = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        let alias = alias.as_ref().map_or(name, |alias| alias.name.value.clone());
        self.scope.push(Joined { table, alias, is_outer, constraint });
        (!renames_columns).then_some(())
    }

    /// Those of the join that brings in the table at this place in the scope.
    fn equalities_of(&self, place: usize) -> Vec<(Place, Place)> {
        match self.scope[place].constraint {
            Some(JoinConstraint::On(condition)) => self.equalities(condition),
            Some(JoinConstraint::Using(names)) => {
                let pair = |name| {
                    let name = syntax::source_name(name)?.table;
                    let earlier = self.scope[..place].iter().find_map(|it| self.column(it, &name));
                    Some((earlier?, self.column(&self.scope[place], &name)?))
                };
                names.iter().filter_map(pair).collect()
            }
            _ => Vec::new(),
        }
    }

    fn equalities(&self, condition: &Expr) -> Vec<(Place, Place)> {
        match without_parentheses(condition) {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                [self.equalities(left), self.equalities(right)].concat()
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                self.place(left).zip(self.place(right)).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn place(&self, expr: &Expr) -> Option<Place> {
        let (owner, name) = syntax::column_name(expr)?;
        let is_owner = |joined: &&Joined<'_>| {
            owner.is_none_or(|owner| owner.eq_ignore_ascii_case(&joined.alias))
        };
        self.scope.iter().rev().filter(is_owner).find_map(|joined| self.column(joined, name))
    }

    fn column(&self, joined: &Joined<'_>, name: &str) -> Option<Place> {
        let names = self.tables[joined.table].columns.iter().map(|column| &column.name);
        Some((joined.table, crate::db::find_name(names, name)?))
    }

    /// What the view is grouped by, less the columns that follow from the others. With no groups, the
    /// first table's primary key, if all the rest follows from that.
    fn key(&self, select: &Select) -> Option<Vec<Place>> {
        let GroupByExpr::Expressions(groups, modifiers) = &select.group_by else { return None };
        let mut key: Vec<_> =
            groups.iter().map(|group| self.place(group)).collect::<Option<_>>()?;
        let first = self.scope.first().filter(|_| modifiers.is_empty())?;
        if key.is_empty() {
            return self
                .primary_key(first)
                .filter(|_| self.decided_by(first).len() == self.scope.len());
        }
        for joined in &self.scope {
            if let Some(primary) =
                self.primary_key(joined).filter(|it| it.iter().all(|part| key.contains(part)))
            {
                let decided = self.decided_by(joined);
                key.retain(|part| primary.contains(part) || !decided.contains(&part.0));
            }
        }
        Some(key)
    }

    fn primary_key(&self, joined: &Joined<'_>) -> Option<Vec<Place>> {
        self.tables[joined.table]
            .primary_key()?
            .iter()
            .map(|name| self.column(joined, name))
            .collect()
    }

    /// The tables of which one row of `start` is joined to one row at most, with itself.
    fn decided_by(&self, start: &Joined<'_>) -> Vec<usize> {
        let mut decided = vec![start.table];
        loop {
            let is_decided = |joined: &&Joined<'_>| {
                let is_tied = |name: &String| {
                    let column = self.column(joined, name);
                    self.ties
                        .iter()
                        .any(|(from, to)| decided.contains(&from.0) && Some(*to) == column)
                };
                let mut keys = self.tables[joined.table].unique.iter().filter(|key| !key.partial);
                !decided.contains(&joined.table) && keys.any(|key| key.columns.iter().all(is_tied))
            };
            match self.scope.iter().find(is_decided) {
                Some(next) => decided.push(next.table),
                None => return decided,
            }
        }
    }

    /// The columns that hold what `start` does.
    fn tied_to(&self, start: Place) -> Vec<Place> {
        let mut reached = vec![start];
        while let Some((_, next)) =
            self.ties.iter().find(|(from, to)| reached.contains(from) && !reached.contains(to))
        {
            reached.push(*next);
        }
        reached
    }
}

/// An equality ties down only those of its sides that are of the `bound` tables.
fn directed((one, other): (Place, Place), bound: &[Joined<'_>]) -> Vec<(Place, Place)> {
    let mut ties = vec![(one, other), (other, one)];
    ties.retain(|(_, to)| bound.iter().any(|joined| joined.table == to.0));
    ties
}

/// Whether one key's rows have no say in another's, and the view names all its tables itself, once each.
fn keeps_keys_apart(query: &Query, select: &Select, tables: &[Relation]) -> bool {
    let is_window = |expr: &Expr| match expr {
        Expr::Function(function) if function.over.is_some() => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let is_grouped =
        !matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty());
    let mut named = 0;
    _ = visit_relations(query, |_| {
        named += 1;
        ControlFlow::<()>::Continue(())
    });
    query.limit_clause.is_none()
        && query.fetch.is_none()
        && (is_grouped || !may_aggregate(select))
        && !matches!(select.distinct, Some(Distinct::On(_)))
        && visit_expressions(query, is_window).is_continue()
        && named == tables.len()
        && tables.iter().all(|table| mentions(query, table) == 1)
}

/// With no `GROUP BY`, SQLite and MariaDB let a plain column stand beside an aggregate of all the rows.
/// A subquery that is a whole column aggregates only its own.
fn may_aggregate(select: &Select) -> bool {
    let is_aggregate = |expr: &Expr| match expr {
        Expr::Function(call) if vocabulary::is_aggregate(&call.name.to_string().to_lowercase()) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    let outputs = select.projection.iter().filter_map(projected).map(without_parentheses);
    let mut own = outputs.filter(|output| !matches!(output, Expr::Subquery(_)));
    select.having.is_some() || own.any(|output| visit_expressions(output, is_aggregate).is_break())
}

fn mentions(query: &Query, table: &Relation) -> usize {
    let mut count = 0;
    _ = visit_relations(query, |name| {
        let name = syntax::source_name(name);
        count +=
            usize::from(name.is_some_and(|it| it.table.eq_ignore_ascii_case(&table.name.table)));
        ControlFlow::<()>::Continue(())
    });
    count
}

fn plain_select(query: &Query) -> Option<&Select> {
    match &*query.body {
        SetExpr::Select(select) if query.with.is_none() => Some(select),
        _ => None,
    }
}

fn projected(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn without_parentheses(expr: &Expr) -> &Expr {
    if let Expr::Nested(inner) = expr { without_parentheses(inner) } else { expr }
}
