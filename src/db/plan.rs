//! Fits a table's settings to its description: which key, which columns, how fresh.

use twox_hash::XxHash3_64;

use super::proof::Dependence;
use super::{Column, Coverage, Following, Relation, RowIdentity, Shape, UniqueKey};
use crate::config::{BigNumbers, Consistency, Engine, TableSettings};
use crate::model::key::KeyFormat;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub engine: Engine,
    pub relation: Relation,
    pub following: Following,
    pub shape: Shape,
    pub key: Vec<Column>,
    /// The columns behind [`Shape::columns`].
    pub stored: Vec<Column>,
    pub condition: Option<String>,
    pub big_as_text: bool,
    /// It is proved that the rows which a key finds, and their values, depend on nothing but this
    /// plain table's own rows: on no other table, no clock and no setting of the session.
    pub self_contained: bool,
    /// An index proves that no key has two rows.
    pub key_is_unique: bool,
}

impl Plan {
    /// Gives every reason why the table can't be served, if there is any.
    /// `implied` lists the partial indexes' conditions that every served row meets.
    pub fn new(
        engine: Engine,
        relation: Relation,
        following: Following,
        implied: &[String],
        settings: &TableSettings,
    ) -> Result<Plan, Vec<String>> {
        let mut problems = Vec::new();
        let mut resolve = |setting, names: &mut dyn Iterator<Item = &String>| -> Vec<Column> {
            let found =
                names.map(|name| find(&relation, name).map_err(|why| format!("{setting}: {why}")));
            found.filter_map(|column| column.map_err(|why| problems.push(why)).ok()).collect()
        };
        let primary = relation.unique.first().filter(|key| key.primary).map(|key| &key.columns);
        let key_names = settings.key.as_ref().or(primary);
        let mut key = resolve("key", &mut key_names.into_iter().flatten());
        let served = match &settings.columns {
            Some(names) => resolve("columns", &mut names.iter()),
            None => relation.columns.clone(),
        };
        let ruled = resolve("ttl_rules", &mut settings.ttl_rules.iter().map(|rule| &rule.column));
        let mut stored = distinct(served);
        let served = stored.len();
        stored = distinct(stored.into_iter().chain(ruled));

        let mut key_is_unique = false;
        match key_names {
            None => problems.push(
                "has no primary key: set key = [\"…\"] to columns that have a unique index".into(),
            ),
            Some(names) if names.len() == key.len() => {
                problems.extend(unfit_types(&key));
                match covering_index(&relation, &key, implied) {
                    Ok(index) => {
                        compare_as(index, &mut key);
                        key_is_unique = !index.is_loose && !relation.has_heirs;
                    }
                    Err(_) if relation.is_view => {}
                    Err(problem) => problems.push(problem),
                }
            }
            Some(_) => {}
        }
        if following.replica && settings.consistency == Consistency::Strict {
            problems.push("consistency = \"strict\" can't be kept on a replica".into());
        }
        if !problems.is_empty() {
            return Err(problems);
        }

        let row_identity = identifying_columns(&relation, &following, &key);
        let following = narrow(following, &key, &row_identity);
        stored = distinct(stored.into_iter().chain(row_identity.iter().cloned()));
        let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect();
        let typed = key.iter().chain(&stored).map(|column| (&column.name, &column.type_name));
        let identity = (
            (&relation.reader, relation.name.to_string(), &following.version),
            (typed.collect::<Vec<_>>(), served, settings_digest(settings)),
        );
        let shape = Shape {
            key_columns: names(&key),
            key: format_of(&key),
            columns: names(&stored),
            served,
            coverage: following.coverage,
            replica: following.replica,
            digest: digest(&identity),
            identity: locate_identity(&row_identity, &stored),
        };
        Ok(Plan {
            engine,
            relation,
            following,
            shape,
            key,
            stored,
            condition: settings.condition.clone(),
            big_as_text: settings.big_numbers == BigNumbers::String,
            self_contained: false,
            key_is_unique,
        })
    }

    /// The columns behind [`Shape::identity`].
    pub fn identity(&self) -> Vec<Column> {
        let places = self.shape.identity.iter().flat_map(|identity| &identity.places);
        places.map(|place| self.stored[*place].clone()).collect()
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
    let TableSettings { source, key, condition, columns, .. } = settings;
    let listed = |name: &&String| columns.as_ref().is_none_or(|columns| columns.contains(name));
    let ruled = settings.ttl_rules.iter().map(|rule| &rule.column);
    let hidden: Vec<_> = ruled.filter(|name| !listed(name)).collect();
    digest(&(source, key, condition, columns, hidden, settings.big_numbers == BigNumbers::String))
}

fn digest(value: &impl serde::Serialize) -> u64 {
    XxHash3_64::oneshot(&serde_json::to_vec(value).expect("tuples of strings serialise"))
}

fn distinct(columns: impl IntoIterator<Item = Column>) -> Vec<Column> {
    let mut seen = std::collections::HashSet::new();
    columns.into_iter().filter(|column| seen.insert(column.position)).collect()
}

fn find(relation: &Relation, name: &str) -> Result<Column, String> {
    let names = relation.columns.iter().map(|column| &column.name);
    let found = super::find_name(names.clone(), name).map(|place| relation.columns[place].clone());
    let all = || names.map(String::as_str).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| format!("{} has no column {name}; it has {}", relation.name, all()))
}

fn unfit_types(key: &[Column]) -> impl Iterator<Item = String> {
    key.iter().filter(|column| column.key.is_none()).map(|column| {
        format!("key: {} is of type {}, which can't be a key", column.name, column.type_name)
    })
}

/// The unique index behind the key, or what to do about the lack of one.
fn covering_index<'a>(
    relation: &'a Relation,
    key: &[Column],
    implied: &[String],
) -> Result<&'a UniqueKey, String> {
    let names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
    let is_on_key = |index: &&UniqueKey| index.columns.iter().all(|name| names.contains(name));
    let holds_every_row = |index: &&UniqueKey| {
        !index.partial || index.condition.as_ref().is_some_and(|sql| implied.contains(sql))
    };
    let mut on_key = relation.unique.iter().filter(is_on_key);
    if let Some(index) = on_key.clone().find(holds_every_row) {
        return Ok(index);
    }
    let names = names.join(", ");
    Err(match on_key.find_map(|index| index.condition.as_ref()) {
        Some(condition) => format!(
            "key: the unique index on ({names}) covers only the rows where `{condition}`: \
             make that a part of `where`, joined by AND, or create another index"
        ),
        None => format!(
            "key: no unique index covers ({names}), so each miss could scan the table: \
             create one that compares values as the columns themselves do"
        ),
    })
}

/// Has the key take on the index's way of comparing.
fn compare_as(index: &UniqueKey, key: &mut [Column]) {
    for column in key {
        if let Some(collated) = index.collated.iter().find(|other| other.name == column.name) {
            column.clone_from(collated);
        }
    }
}

fn format_of(columns: &[Column]) -> KeyFormat {
    KeyFormat(columns.iter().filter_map(|column| column.key).collect())
}

fn is_logged(following: &Following, key: &[Column]) -> bool {
    key.iter().all(|column| following.logged.contains(&column.name))
}

/// The columns by which a changed row's entry can be found, where the feed gives its new key and
/// not its old one. There are none if it gives both, or too little.
fn identifying_columns(relation: &Relation, following: &Following, key: &[Column]) -> Vec<Column> {
    let Following { logged, logged_when_new, .. } = following;
    let has_new_value =
        |column: &Column| logged.contains(&column.name) || logged_when_new.contains(&column.name);
    let is_needed = following.coverage == Coverage::Keys && !is_logged(following, key);
    if !is_needed || !key.iter().all(has_new_value) {
        return Vec::new();
    }
    let as_key = |name: &String| {
        relation.columns.iter().find(|column| column.name == *name && column.key.is_some()).cloned()
    };
    logged.iter().map(as_key).collect::<Option<_>>().unwrap_or_default()
}

fn locate_identity(identity: &[Column], stored: &[Column]) -> Option<RowIdentity> {
    let place = |column: &Column| stored.iter().position(|other| other.position == column.position);
    let places = identity.iter().filter_map(place).collect();
    (!identity.is_empty()).then(|| RowIdentity { places, format: format_of(identity) })
}

/// Lowers the table's coverage to what this key can have.
fn narrow(following: Following, key: &[Column], identity: &[Column]) -> Following {
    if following.coverage == Coverage::Keys && !is_logged(&following, key) && identity.is_empty() {
        Following { coverage: Coverage::Table, ..following }
    } else {
        following
    }
}
