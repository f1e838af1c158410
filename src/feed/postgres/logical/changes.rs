//! What a decoded message means for the followed relations.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::message::{self, Message, Operation, Tuple, Value};
use crate::db::{Column, DbError, Name, Session, sql};
use crate::feed::backend::{Followed, Sink};
use crate::feed::{Change, Datum, Event};
use crate::model::flush::FlushCause;

/// A SQL_ASCII database is read as if it held UTF-8.
pub const IS_UTF8: &str = "getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')";

#[derive(Default)]
pub struct Tables {
    /// For each table that holds rows, the places of the relations that it is a part of.
    places: HashMap<Name, Vec<usize>>,
    /// The stream is in the database's encoding, whatever the connection asks for.
    is_utf8: bool,
    readings: Vec<Reading>,
}

/// All that decides how one relation's changes are read.
struct Reading {
    name: Arc<Name>,
    columns: Vec<Column>,
    logged: Vec<String>,
    members: HashSet<Name>,
}

impl Reading {
    fn of(Followed { name, following, columns, .. }: &Followed) -> Reading {
        let members = following.members.iter().cloned().collect();
        Reading {
            name: name.clone(),
            columns: columns.clone(),
            logged: following.logged.clone(),
            members,
        }
    }

    /// `written` has the tables that a transaction wrote to.
    fn suits(&self, relation: &Followed, written: &HashSet<Name>) -> bool {
        let Followed { name, following, columns, .. } = relation;
        let is_new = |column: &&Column| !self.logged.contains(&column.name);
        (name, columns) == (&self.name, &self.columns)
            && following.logged.starts_with(&self.logged)
            && !columns.iter().filter(is_new).any(|column| following.logged.contains(&column.name))
            && following.members.iter().all(|it| self.members.contains(it) || !written.contains(it))
    }
}

impl Tables {
    pub async fn of(session: &mut Session, relations: &[Followed]) -> Result<Tables, DbError> {
        let mut places = HashMap::<Name, Vec<usize>>::new();
        for (place, relation) in relations.iter().enumerate() {
            for member in &relation.following.members {
                places.entry(member.clone()).or_default().push(place);
            }
        }
        let is_utf8 = session.row(sql!("SELECT {IS_UTF8}", IS_UTF8)).await?.flag(0);
        Ok(Tables { places, is_utf8, readings: relations.iter().map(Reading::of).collect() })
    }

    /// A flush of each relation whose changes these tables would have passed over, or misread, in a
    /// transaction that wrote to the tables `written`.
    pub fn missed(&self, relations: &[Followed], written: &HashSet<Name>) -> Vec<Change> {
        let is_new =
            |relation: &&Followed| !self.readings.iter().any(|it| it.suits(relation, written));
        let flush = |relation: &Followed| relation.change(Event::AnyRows(FlushCause::Definition));
        relations.iter().filter(is_new).map(flush).collect()
    }

    pub fn report(
        &self,
        message: &Message<'_>,
        is_whole: bool,
        relations: &[Followed],
        sink: Sink<'_>,
    ) {
        let concerned =
            |table| self.places.get(table).into_iter().flatten().map(|at| &relations[*at]);
        match message {
            Message::Begin(_) | Message::Commit | Message::Note => {}
            Message::Row { table, operation, tuples } => {
                for relation in concerned(table) {
                    let (old, row) = message::tuples(tuples, is_whole);
                    let unchanged = old.as_ref().map_or(0, |old| unchanged(relation, old, &row));
                    let (old, new) = self.sides(relation, *operation, old.as_ref(), &row);
                    sink(relation.partial_change(old, new, unchanged));
                }
            }
            Message::Truncate(tables) => tables
                .iter()
                .flat_map(concerned)
                .for_each(|it| sink(it.change(Event::AnyRows(FlushCause::Definition)))),
            Message::Unknown => relations
                .iter()
                .for_each(|it| sink(it.change(Event::AnyRows(FlushCause::UnknownKey)))),
        }
    }

    fn sides(
        &self,
        relation: &Followed,
        operation: Operation,
        old: Option<&Tuple<'_>>,
        row: &Tuple<'_>,
    ) -> (Option<Vec<Datum>>, Option<Vec<Datum>>) {
        let side =
            |value: &dyn Fn(&Column) -> Datum| Some(relation.columns.iter().map(value).collect());
        let old_value = |tuple: &Tuple<'_>, column: &Column| match find(tuple, column) {
            _ if relation.logged_place(column).is_none() => Datum::Unknown,
            // A row that is printed whole leaves out its nulls.
            None if tuple.is_whole && self.can_find(column) => Datum::Null,
            value => self.datum(value),
        };
        let new_value = |column: &Column| match (find(row, column), old) {
            (Some(Value::Unchanged), Some(old)) => self.datum(find(old, column)),
            (value, _) => self.datum(value),
        };
        match (operation, old) {
            (Operation::Insert, _) => (None, side(&new_value)),
            (Operation::Delete, _) => (side(&|column| old_value(row, column)), None),
            // With no old row, the update left the replica identity as it was.
            (Operation::Update, old) => {
                (side(&|column| old_value(old.unwrap_or(row), column)), side(&new_value))
            }
        }
    }

    fn can_find(&self, column: &Column) -> bool {
        self.is_utf8 || column.name.is_ascii()
    }

    fn datum(&self, value: Option<&Value<'_>>) -> Datum {
        match value {
            Some(Value::Null) => Datum::Null,
            Some(Value::Text(text)) if self.is_utf8 || text.is_ascii() => {
                let text = message::undouble(text, b'\'').into_owned();
                String::from_utf8(text).map_or(Datum::Unknown, Datum::Text)
            }
            _ => Datum::Unknown,
        }
    }
}

/// With `REPLICA IDENTITY FULL`, an update comes with all of the old row but its nulls.
fn unchanged(relation: &Followed, old: &Tuple<'_>, new: &Tuple<'_>) -> u128 {
    let is_same = |name: &str| match (find_name(old, name), find_name(new, name)) {
        (_, Some(Value::Unchanged)) => true,
        (None, Some(Value::Null)) => old.is_whole,
        (Some(Value::Text(old)), Some(Value::Text(new))) => old == new,
        _ => false,
    };
    let columns = relation.following.logged.iter().zip(0..u128::BITS);
    columns.filter(|(name, _)| is_same(name)).map(|(_, place)| 1 << place).sum()
}

fn find<'t, 'a>(tuple: &'t Tuple<'a>, column: &Column) -> Option<&'t Value<'a>> {
    find_name(tuple, &column.name)
}

fn find_name<'t, 'a>(tuple: &'t Tuple<'a>, wanted: &str) -> Option<&'t Value<'a>> {
    let found = tuple.columns.iter().find(|(name, _)| **name == *wanted.as_bytes());
    found.map(|(_, value)| value)
}
