//! A hidden column of a view that lists the rows of one table that go into each of its own.
//!
//! Logical decoding says that `inventory` 7 was deleted, and not which film it was of. So the view's
//! row for each film is read together with the ids of that film's inventory, and is found by them.

use super::{Plan, Source, format_of};
use crate::db::postgres::Postgres;
use crate::db::shape::Ingredients;
use crate::db::{Column, Dialect, Sql, ValueKind, sql};
use crate::model::key::KeyKind;

/// Past this many, a row lists none, and any change to the table drops it.
const MOST_LISTED: usize = 1000;

impl Plan {
    pub(super) fn list_ingredients(&mut self, source: &Source) {
        let place = self.stored.len();
        let name = format!("seawall_ingredients_{place}");
        // It is past any real column's position.
        let mut column = Column::plain(&name, &Sql::default(), usize::MAX - place, "json".into());
        column.select = self.ingredients_of(source);
        column.value = ValueKind::Json;
        column.may_be_long = true;
        self.stored.push(column);
        self.shape.columns.push(name);
        self.shape.ingredients.push(Ingredients { place, format: format_of(&source.identity) });
    }

    /// It is a part of the view's own query, and so sees the same moment.
    fn ingredients_of(&self, source: &Source) -> Sql {
        let view = Postgres.table(&self.relation.name);
        let holds = |(column, part): (&Column, &Column)| {
            let part = sql!("{view}.{part}", view, part = Postgres.identifier(&part.name));
            match column.key {
                // The look-up's cast would fail on a key beyond this column's range.
                Some(KeyKind::Integer { .. }) => {
                    sql!("{column} = {part}", column = column.order, part)
                }
                _ => column.lookup.replace(Column::ASKED, &part),
            }
        };
        let identity = Sql::join(source.identity.iter().map(|column| &column.order), ", ");
        sql!(
            "(SELECT CASE WHEN count(*) <= {MOST_LISTED} THEN coalesce(json_agg(identity ORDER BY identity::text), '[]') END \
              FROM (SELECT json_build_array({identity}) FROM {table} seawall_source WHERE {holds} LIMIT {MOST_LISTED} + 1) listed (identity))",
            MOST_LISTED,
            identity,
            table = Postgres.table(&source.name),
            holds = Sql::join(source.columns.iter().zip(&self.key).map(holds), " AND ")
        )
    }
}
