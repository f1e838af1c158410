//! What each binlog event means for the followed relations. One that can't be understood is taken
//! to have changed them all.

use std::collections::{HashMap, HashSet};

use mysql_async::binlog::events::{
    Event as BinlogEvent, EventData, QueryEvent, RowsEventData, StatusVarVal,
};
use mysql_async::binlog::{EventType, StatusVarKey};

use super::rows::{Image, TableMap, UuidOrder};
use super::statement::{self, Effect, Xa};
use super::tokens::Charset;
use super::writes::Writes;
use crate::db::{Cascade, CascadeEffect, Name};
use crate::feed::Event;
use crate::feed::backend::{Followed, Sink};
use crate::model::flush::FlushCause;

/// MariaDB's annotation, checkpoint, GTID, GTID list and encryption events.
const MARIADB_BOOKKEEPING: std::ops::RangeInclusive<u8> = 160..=164;
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
const MYSQL_HEARTBEAT_AND_TAGGED_GTID: std::ops::RangeInclusive<u8> = 41..=42;
/// Past this many prepared transactions, the commit of another drops every table.
const MOST_PREPARED: usize = 10_000;

const UNREADABLE: Event = Event::AnyRows(FlushCause::UnknownKey);
const WRITTEN: Event = Event::AnyRows(FlushCause::Statement);

/// What earlier events of one stream have shown.
#[derive(Default)]
pub(super) struct Memory {
    pub writes: Writes,
    /// The names of the XA transactions whose rows have been read, and that have not ended.
    prepared: HashSet<Vec<u8>>,
}

pub(super) struct EventReader<'a> {
    relations: &'a [Followed],
    sink: Sink<'a>,
    pub memory: &'a mut Memory,
    /// A statement's rows come after the maps of its tables.
    tables: HashMap<u64, TableMap>,
}

impl<'a> EventReader<'a> {
    pub fn new(relations: &'a [Followed], memory: &'a mut Memory, sink: Sink<'a>) -> Self {
        EventReader { relations, sink, memory, tables: HashMap::new() }
    }

    /// True if the event ends a transaction.
    pub fn read(&mut self, event: &BinlogEvent) -> bool {
        let kind = event.header().event_type_raw();
        if MARIADB_BOOKKEEPING.contains(&kind) || MYSQL_HEARTBEAT_AND_TAGGED_GTID.contains(&kind) {
            return false;
        }
        if MARIADB_COMPRESSED_ROWS.contains(&kind) {
            let table = TableMap::id_in(event.data()).and_then(|id| self.tables.get(&id));
            let table = table.map(|table| table.name.clone());
            self.report(UNREADABLE, |name| table.as_ref().is_none_or(|table| is(table, name)));
            return false;
        }
        if kind == EventType::TABLE_MAP_EVENT as u8
            && let Some(table) = TableMap::parse(event.data())
        {
            self.tables.insert(table.id, table);
            return false;
        }
        match event.read_data() {
            Ok(Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_))) => return true,
            Ok(Some(EventData::RowsEvent(rows))) => self.rows(&rows),
            Ok(Some(EventData::QueryEvent(query))) => return self.statement(&query),
            Ok(Some(data)) if changes_nothing(&data) => {}
            _ => self.redefine(FlushCause::UnknownKey, |_| true),
        }
        false
    }

    /// Comes before events that were logged since the poll began.
    pub fn note_later_end(&mut self) {
        self.relations.first().into_iter().for_each(|any| (self.sink)(any.change(Event::Later)));
    }

    /// Flushes all that a write in statement format may have reached, unseen, from its own table.
    pub fn doubt(&mut self, database: Option<&str>) {
        self.report(WRITTEN, |name| database.is_none_or(|it| is_same_word(it, &name.schema)));
    }

    fn statement(&mut self, query: &QueryEvent<'_>) -> bool {
        let variable = |key| query.status_vars().get_status_var(key);
        let charset = match variable(StatusVarKey::Charset).as_ref().map(|it| it.get_value()) {
            Some(Ok(StatusVarVal::Charset { charset_client, .. })) => Charset::of(charset_client),
            _ => Charset::Other,
        };
        match statement::effect(query.query_raw(), charset, &query.schema()) {
            Effect::Commit => return true,
            Effect::Harmless => {}
            Effect::Xa(step) => self.follow_xa(step),
            Effect::Tables(tables) => {
                self.redefine(FlushCause::Definition, |name| tables.iter().any(|it| is(it, name)))
            }
            Effect::Database(database) => {
                self.redefine(FlushCause::Definition, |name| is_same_word(&database, &name.schema))
            }
            Effect::Write(table) => {
                // MySQL lists the database of each table that the statement opened, through triggers,
                // views and functions too. The driver misreads a list of more than one.
                let databases = variable(StatusVarKey::UpdatedDbNames);
                let database = match databases.as_ref().map(|it| it.get_value()) {
                    Some(Ok(StatusVarVal::UpdatedDbNames(all))) if all.len() == 1 => {
                        Some(all[0].as_str().into_owned()).filter(|name| !name.is_empty())
                    }
                    _ => None,
                };
                self.write(table, database);
            }
            Effect::Unknown => self.redefine(FlushCause::Statement, |_| true),
        }
        false
    }

    fn write(&mut self, table: Option<Name>, database: Option<String>) {
        let is_in_reach =
            |name: &Name| database.as_ref().is_none_or(|it| is_same_word(it, &name.schema));
        if !self.relations.iter().any(|relation| is_reached(relation, is_in_reach)) {
            return;
        }
        match table {
            Some(table) if self.memory.writes.may_stay_in(&table, &database) => {
                self.report(WRITTEN, |name| is(&table, name))
            }
            _ => self.doubt(database.as_deref()),
        }
    }

    /// A transaction's rows are logged when it is prepared. If that was before this stream began, a
    /// row that was read since may have been kept as if its event were still to come.
    fn follow_xa(&mut self, step: Xa) {
        let prepared = &mut self.memory.prepared;
        match step {
            Xa::End(name) if prepared.len() < MOST_PREPARED => _ = prepared.insert(name),
            Xa::Commit(name) if !prepared.remove(&name) => self.report(WRITTEN, |_| true),
            Xa::Rollback(name) => _ = prepared.remove(&name),
            Xa::End(_) | Xa::Commit(_) => {}
        }
    }

    fn redefine(&mut self, cause: FlushCause, affected: impl Fn(&Name) -> bool) {
        self.memory.writes.note_definition();
        self.report(Event::Redefined(cause), affected);
    }

    /// Reports `event` of each relation that is `affected`, or that an affected one cascades to.
    fn report(&mut self, event: Event, affected: impl Fn(&Name) -> bool) {
        for relation in self.relations {
            if is_reached(relation, &affected) {
                (self.sink)(relation.change(event.clone()));
            }
        }
    }

    fn rows(&mut self, event: &RowsEventData<'_>) {
        let Some(table) = self.tables.get(&event.table_id()) else {
            return self.redefine(FlushCause::UnknownKey, |_| true);
        };
        let own: Vec<_> = self.relations.iter().filter(|it| is(&table.name, &it.name)).collect();
        let mut children = Vec::new();
        for relation in self.relations {
            let cascades = relation.following.cascades.iter().enumerate();
            let from_here = cascades.filter(|(_, cascade)| is(&table.name, &cascade.parent));
            children.extend(from_here.map(|(place, cascade)| (relation, place, cascade)));
        }
        if own.is_empty() && children.is_empty() {
            return;
        }
        let read = table.read_rows(event, |before, after| {
            for relation in &own {
                let may_be_delete = is_versioned(relation, &table.name);
                let sides = before.zip(after).filter(|_| !may_be_delete);
                let unchanged = sides.map_or(0, |(before, after)| after.unchanged_since(before));
                row_changed(relation, before, after, unchanged, self.sink);
            }
            for (relation, place, cascade) in &children {
                let mut report = |event| (self.sink)(relation.change(event));
                parent_changed(*place, cascade, before, after, &mut report);
                if after.is_some() && is_versioned(relation, &table.name) {
                    parent_changed(*place, cascade, before, None, &mut report);
                }
            }
        });
        if read.is_none() {
            let table = table.name.clone();
            self.report(UNREADABLE, |name| is(&table, name));
        }
    }
}

/// MariaDB deletes a row of such a table by setting the end of its life.
fn is_versioned(relation: &Followed, table: &Name) -> bool {
    relation.following.versioned.iter().any(|name| is(name, table))
}

fn row_changed(
    relation: &Followed,
    before: Option<&Image<'_>>,
    after: Option<&Image<'_>>,
    unchanged: u128,
    sink: Sink<'_>,
) {
    for &order in UuidOrder::all_for(&relation.columns) {
        let old = before.map(|before| before.values(&relation.columns, None, order));
        let new = after.map(|after| after.values(&relation.columns, before, order));
        sink(relation.partial_change(old, new, unchanged));
    }
}

/// Reports what a change to a parent row does to the rows that lead to it.
fn parent_changed(
    place: usize,
    cascade: &Cascade,
    before: Option<&Image<'_>>,
    after: Option<&Image<'_>>,
    mut report: impl FnMut(Event),
) {
    let mut report = |image: &Image<'_>, earlier, effect| {
        for &order in UuidOrder::all_for(&cascade.referred) {
            let parent = image.values(&cascade.referred, earlier, order);
            report(Event::Cascade { cascade: place, parent, effect });
        }
    };
    let (has_new_key, leads_elsewhere) = match before.zip(after) {
        // With none of the referred columns in sight, any update may be to one.
        Some((before, after)) => (
            cascade.referred.is_empty()
                || cascade.referred.iter().any(|it| after.differs_from(before, it.position)),
            cascade.onward.iter().any(|position| after.differs_from(before, *position)),
        ),
        None => (true, true),
    };
    let effect = match after {
        Some(_) => cascade.on_update.filter(|_| has_new_key),
        None => cascade.on_delete,
    };
    if let Some((before, effect)) = before.zip(effect) {
        report(before, None, effect);
    }
    // The rows that refer to it were read with its own parents' keys, which are others now. An inserted
    // row counts, since one may have been referred to while foreign keys were not checked.
    if let Some(after) =
        after.filter(|_| !cascade.onward.is_empty() && (has_new_key || leads_elsewhere))
    {
        report(after, before, CascadeEffect::Reroute);
    }
}

/// Whether a change to an `affected` table can reach this relation.
fn is_reached(relation: &Followed, affected: impl Fn(&Name) -> bool) -> bool {
    affected(&relation.name)
        || relation.following.cascades.iter().any(|cascade| affected(&cascade.parent))
}

fn is(one: &Name, other: &Name) -> bool {
    is_same_word(&one.table, &other.table) && is_same_word(&one.schema, &other.schema)
}

/// Ignoring case costs a needless flush at worst, and suits servers that fold names.
fn is_same_word(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

/// These events mark a place in the log, or set the scene for a later event that is judged itself.
fn changes_nothing(event: &EventData<'_>) -> bool {
    matches!(
        event,
        EventData::GtidEvent(_)
            | EventData::AnonymousGtidEvent(_)
            | EventData::PreviousGtidsEvent(_)
            | EventData::RowsQueryEvent(_)
            | EventData::IntvarEvent(_)
            | EventData::RandEvent(_)
            | EventData::UserVarEvent(_)
            | EventData::BeginLoadQueryEvent(_)
            | EventData::AppendBlockEvent(_)
            | EventData::DeleteFileEvent(_)
            | EventData::FormatDescriptionEvent(_)
            | EventData::RotateEvent(_)
            | EventData::StopEvent
            | EventData::HeartbeatEvent
            | EventData::TransactionContextEvent(_)
            | EventData::ViewChangeEvent(_)
    )
}
