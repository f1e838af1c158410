//! Fits a table's settings to its description: which key, which columns, how fresh.
//!
//! | File | Job |
//! | --- | --- |
//! | `columns` | Which columns are served, also while a migration changes them |
//! | `row` | The key of an entry that is one row |
//! | `list` | The key and the order of an entry that is many |
//! | `view` | The tables through which a view is followed |
//! | `ingredients` | Finds a view's row by the rows that went into it, where the feed gives no old key |
//! | `cascades` | Finds the rows that a foreign key's cascade changes, where the feed leaves them out |

mod cascades;
mod columns;
mod ingredients;
mod list;
mod row;
mod view;

use twox_hash::XxHash3_64;

use self::columns::Served;
pub use self::list::{ListPlan, SortColumn};
pub use self::view::{Source, compares_alike};
use super::proof::Dependence;
use super::{Column, Coverage, Following, Index, LinkField, Name, Relation, RowIdentity, Shape};
use crate::config::{BigNumbers, Consistency, Engine, TableSettings};
use crate::model::key::{CoarseFormat, Comparison, KeyFormat, KeyKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub engine: Engine,
    pub relation: Relation,
    pub following: Following,
    pub shape: Shape,
    /// What callers ask by.
    pub key: Vec<Column>,
    /// The columns behind [`Shape::columns`].
    pub stored: Vec<Column>,
    /// Whether a column that is added may be served.
    pub serves_new_columns: bool,
    /// What is wrong with the settings, though the table can be served for now.
    pub flaws: Vec<String>,
    pub condition: Option<String>,
    pub big_as_text: bool,
    /// It is proved that the rows which a key finds, and their values, depend on nothing but this
    /// plain table's own rows: on no other table, no clock and no setting of the session.
    pub self_contained: bool,
    /// An index proves that no key has two rows.
    pub key_is_unique: bool,
    pub list: Option<ListPlan>,
    /// What a view with `depends_on` reads.
    pub sources: Vec<Source>,
}

/// What is known of a table's indexes, besides [`Relation::unique`].
#[derive(Default)]
pub struct Indexes {
    /// They are read only for a list.
    pub all: Vec<Index>,
    /// Those of the partial indexes' conditions that every served row meets.
    pub implied: Vec<String>,
}

impl Indexes {
    fn holds_every_row(&self, partial: bool, condition: Option<&String>) -> bool {
        !partial || condition.is_some_and(|sql| self.implied.contains(sql))
    }
}

/// The part of a plan that differs between rows and lists.
struct Keying {
    key: Vec<Column>,
    is_unique: bool,
    /// The columns by which a changed row's entry is found, where its old key won't do.
    identity: Vec<Column>,
    following: Following,
    list: Option<ListPlan>,
}

/// Looks up the columns that settings name, and collects all that is wrong.
struct Resolver<'a> {
    relation: &'a Relation,
    problems: Vec<String>,
}

impl Resolver<'_> {
    /// `None` if any of them is missing.
    fn columns<'n>(
        &mut self,
        setting: &str,
        names: impl IntoIterator<Item = &'n String>,
    ) -> Option<Vec<Column>> {
        let found: Vec<_> = names.into_iter().map(|name| self.column(setting, name)).collect();
        found.into_iter().collect()
    }

    fn column(&mut self, setting: &str, name: &str) -> Option<Column> {
        let relation = self.relation;
        let names = relation.columns.iter().map(|column| &column.name);
        let place = super::find_name(names.clone(), name);
        if place.is_none() {
            let all = names.map(String::as_str).collect::<Vec<_>>().join(", ");
            let table = &relation.name;
            self.problems.push(format!("{setting}: {table} has no column {name}; it has {all}"));
        }
        Some(relation.columns[place?].clone())
    }

    /// As [`Resolver::columns`], for those that callers ask by.
    fn key(&mut self, setting: &str, names: &[String]) -> Option<Vec<Column>> {
        let key = self.columns(setting, names)?;
        for Column { name, type_name, .. } in key.iter().filter(|column| column.key.is_none()) {
            self.problems
                .push(format!("{setting}: {name} is of type {type_name}, which can't be a key"));
        }
        Some(key)
    }
}

impl Plan {
    /// Gives every reason why the table can't be served, if there is any. `served_before` has the
    /// columns that were served under the same settings, if it has been.
    pub fn new(
        engine: Engine,
        relation: Relation,
        following: Following,
        indexes: &Indexes,
        settings: &TableSettings,
        served_before: Option<&[String]>,
    ) -> Result<Plan, Vec<String>> {
        let mut resolver = Resolver { relation: &relation, problems: Vec::new() };
        let is_replica = following.replica;
        let keying = match &settings.list {
            Some(list) => list::keying(&mut resolver, following, indexes, settings, list),
            None => row::keying(&mut resolver, following, indexes, settings),
        };
        let Served { columns: served, flaws } =
            columns::served(&mut resolver, settings, served_before);
        let mut ruled = Vec::new();
        for rule in &settings.ttl_rules {
            ruled.extend(resolver.column("ttl_rules", &rule.column));
        }
        let mut linking = Vec::new();
        for link in &settings.links {
            let setting = format!("links.{}.on", link.name);
            linking.extend(resolver.key(&setting, &link.on).unwrap_or_default());
        }
        let mut problems = resolver.problems;
        if is_replica && settings.consistency == Consistency::Strict {
            problems.push("consistency = \"strict\" can't be kept on a replica".into());
        }
        let Some(keying) = keying.filter(|_| problems.is_empty()) else { return Err(problems) };
        let Keying { mut key, is_unique, identity, following, list } = keying;

        let is_grouped = list.is_some() || !settings.depends_on.is_empty();
        key.iter_mut().for_each(fold_case);
        let sorted = list.iter().flat_map(ListPlan::compared).map(|sort| sort.column.clone());
        let hidden = ruled.into_iter().chain(linking.clone()).chain(identity.clone()).chain(sorted);
        let stored = distinct(served.iter().cloned().chain(hidden));
        let link_field = |column: &Column| {
            Some(LinkField { place: place_of(column, &stored)?, kind: column.key? })
        };
        let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect();
        let typed = key.iter().chain(&stored).map(|column| (&column.name, &column.type_name));
        let meaning = (
            (&relation.reader, relation.name.to_string(), &following.version),
            (typed.collect::<Vec<_>>(), served.len(), settings_digest(settings)),
        );
        let shape = Shape {
            key_columns: names(&key),
            key: format_of(&key),
            columns: names(&stored),
            served: served.len(),
            coverage: following.coverage,
            replica: following.replica,
            digest: digest(&meaning),
            identity: locate_identity(&identity, &stored),
            list: list.as_ref().map(|list| list.shape(&stored)),
            is_grouped,
            ingredients: Vec::new(),
            linking: distinct(linking).iter().filter_map(link_field).collect(),
            coarse: coarse_format_of(&key).filter(|coarse| !coarse.exact.is_exact()),
            references: Vec::new(),
        };
        Ok(Plan {
            engine,
            relation,
            following,
            shape,
            key,
            stored,
            serves_new_columns: settings.columns.is_none()
                || !settings.optional_columns.is_empty()
                || !flaws.is_empty(),
            flaws,
            condition: settings.condition.clone(),
            big_as_text: settings.big_numbers == BigNumbers::String,
            self_contained: false,
            key_is_unique: is_unique,
            list,
            sources: Vec::new(),
        })
    }

    /// The columns behind [`Shape::identity`].
    pub fn identity(&self) -> Vec<Column> {
        let places = self.shape.identity.iter().flat_map(|identity| &identity.places);
        places.map(|place| self.stored[*place].clone()).collect()
    }

    /// Whether it reads the same values as `other` does, by the same keys, if the tables' versions
    /// make no difference.
    pub fn reads_alike(&self, other: &Plan) -> bool {
        self.shape == Shape { digest: self.shape.digest, ..other.shape.clone() }
            && (&self.key, &self.stored, &self.list) == (&other.key, &other.stored, &other.list)
            && self.relation.name == other.relation.name
            && self.relation.reader == other.relation.reader
    }

    /// The columns that `where` may read. It goes by their names alone, and so may give too many.
    pub fn filtered_on(&self) -> impl Iterator<Item = &Column> {
        let condition = self.condition.as_ref().map(|condition| condition.to_lowercase());
        self.relation.columns.iter().filter(move |column| {
            let has_quote = column.name.contains(['"', '`']);
            let name = column.name.to_lowercase();
            condition.as_ref().is_some_and(|condition| has_quote || condition.contains(&name))
        })
    }

    /// The table's own columns that go into an entry, or decide which rows do and in what order.
    pub fn columns_read(&self) -> impl Iterator<Item = &Column> {
        let is_own =
            |column: &&Column| self.relation.columns.iter().any(|it| it.name == column.name);
        let sorted = self.list.iter().flat_map(|list| &list.order).map(|sort| &sort.column);
        self.stored.iter().filter(is_own).chain(&self.key).chain(sorted).chain(self.filtered_on())
    }

    /// For each table that it reads, the columns that a trigger has to log.
    pub fn columns_to_log(&self) -> Vec<(&Name, &Following, Vec<&Column>)> {
        if self.relation.is_view {
            let tables = self.sources.iter().filter(|source| !source.is_view);
            return tables
                .map(|it| (&it.name, &it.following, it.columns.iter().collect()))
                .collect();
        }
        let of_list = self.list.iter().flat_map(|list| list.row_key.iter().chain(list.deciding()));
        let columns = self.key.iter().chain(of_list).filter(|column| column.is_followable());
        vec![(&self.relation.name, &self.following, columns.collect())]
    }

    /// Claims as much as was proved of what the rows depend on, and no more.
    pub fn depending_on(mut self, dependence: Dependence) -> Plan {
        self.self_contained = self.relation.is_plain && dependence == Dependence::Rows;
        if let Dependence::Unproved(why) = dependence {
            self.following = self.following.limited(Coverage::None, why);
            self.shape.coverage = Coverage::None;
            self.shape.identity = None;
        }
        self
    }
}

/// Of the settings that decide what a key means and what its row holds.
pub fn settings_digest(settings: &TableSettings) -> u64 {
    let TableSettings { source, key, condition, columns, list, depends_on, .. } = settings;
    let listed = |name: &&String| columns.as_ref().is_none_or(|columns| columns.contains(name));
    let ruled = settings.ttl_rules.iter().map(|rule| &rule.column);
    let hidden: Vec<_> = ruled.filter(|name| !listed(name)).collect();
    let linking: Vec<_> = settings.links.iter().flat_map(|link| &link.on).collect();
    let big_as_text = settings.big_numbers == BigNumbers::String;
    // Snapshots hold this, so a plain table's must stay as it was released.
    let of_rows = digest(&(source, key, condition, columns, hidden, big_as_text));
    let whole = if list.is_none() && depends_on.is_empty() && linking.is_empty() {
        of_rows
    } else {
        digest(&(of_rows, list, depends_on, linking))
    };
    match (&settings.optional_columns[..], &settings.exclude_columns[..]) {
        ([], []) => whole,
        others => digest(&(whole, others)),
    }
}

fn digest(value: &impl serde::Serialize) -> u64 {
    XxHash3_64::oneshot(&serde_json::to_vec(value).expect("tuples of strings serialise"))
}

fn distinct(columns: impl IntoIterator<Item = Column>) -> Vec<Column> {
    let mut seen = std::collections::HashSet::new();
    columns.into_iter().filter(|column| seen.insert(column.position)).collect()
}

/// Has the key take on an index's way of comparing.
fn compare_as(collated: &[Column], key: &mut [Column]) {
    for column in key {
        if let Some(collated) = collated.iter().find(|other| other.name == column.name) {
            column.clone_from(collated);
        }
    }
}

/// A row that spells its key `PHONES` must find the entry that was asked for as `phones`.
fn fold_case(column: &mut Column) {
    if column.is_case_blind {
        column.key = Some(KeyKind::Text(Comparison::CaseBlindIfPlain));
    }
}

/// Whether a changed row's value can say which entry it belongs to, when many rows share an entry.
fn can_group_by(column: &Column) -> bool {
    column.is_case_blind || column.key != Some(KeyKind::Text(Comparison::Database))
}

const UNCOMPARABLE: &str = "only the database can compare keys of this type or collation";

fn format_of(columns: &[Column]) -> KeyFormat {
    KeyFormat(columns.iter().filter_map(|column| column.key).collect())
}

fn coarse_format_of(columns: &[Column]) -> Option<CoarseFormat> {
    let parts = columns.iter().map(|column| Some((column.key?, column.folding)));
    CoarseFormat::new(parts.collect::<Option<Vec<_>>>()?.into_iter())
}

fn place_of(column: &Column, stored: &[Column]) -> Option<usize> {
    stored.iter().position(|other| other.position == column.position)
}

fn locate_identity(identity: &[Column], stored: &[Column]) -> Option<RowIdentity> {
    let places = identity.iter().filter_map(|column| place_of(column, stored)).collect();
    (!identity.is_empty()).then(|| RowIdentity { places, format: format_of(identity) })
}
