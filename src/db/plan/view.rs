//! The tables through which a view with `depends_on` is followed.

use super::row::identifying_columns;
use super::{Plan, Resolver, UNCOMPARABLE, can_group_by, digest, fold_case};
use crate::db::{Column, Coverage, Following, Index, Method, Name, Relation};
use crate::model::key::KeyKind;

/// A table that a view reads, or a view whose definition goes into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub name: Name,
    pub following: Following,
    /// Those that hold the view's key, or else any whose changes a trigger can log.
    pub columns: Vec<Column>,
    /// Set where the feed doesn't give a changed row's old key, and the view's row is found by these.
    pub identity: Vec<Column>,
    pub holds_key: bool,
    pub is_view: bool,
}

impl Source {
    pub fn view(name: Name, following: Following) -> Source {
        Source {
            name,
            following,
            columns: Vec::new(),
            identity: Vec::new(),
            holds_key: false,
            is_view: true,
        }
    }

    /// `names` are the table's columns that hold the key of `view`, if any do.
    pub fn table(
        view: &Plan,
        table: &Relation,
        following: Following,
        setting: &str,
        names: Option<&Vec<String>>,
    ) -> Result<Source, Vec<String>> {
        let mut resolver = Resolver { relation: table, problems: Vec::new() };
        let mut columns = match names {
            Some(names) => resolver.key(setting, names).unwrap_or_default(),
            None => any_logged_column(table).into_iter().collect(),
        };
        let mut problems = resolver.problems;
        if names.is_some() && problems.is_empty() {
            columns.iter_mut().for_each(fold_case);
            problems.extend(mismatch(&view.key, &columns).map(|why| format!("{setting}: {why}")));
        }
        let name = table.name.clone();
        let source = Source {
            name,
            following,
            columns,
            identity: Vec::new(),
            holds_key: names.is_some(),
            is_view: false,
        };
        if problems.is_empty() { Ok(source) } else { Err(problems) }
    }

    /// Whether a change gives the key that a row has now, and not the one that it had.
    pub fn lacks_old_keys(&self) -> bool {
        let Source { following, columns, .. } = self;
        self.holds_key && following.has_new_values(columns) && !following.has_old_values(columns)
    }

    /// Has the view read the table's rows for each key too, if an index can find them.
    pub fn identify_rows(&mut self, table: &Relation, indexes: &[Index]) {
        let names: Vec<_> = self.columns.iter().map(|column| column.name.clone()).collect();
        if indexes.iter().any(|index| !index.partial && index.leads_with(&names)) {
            self.identity = identifying_columns(table, &self.following, &self.columns);
        }
    }

    /// How closely its changes are followed, and what would do better.
    fn coverage(&self) -> (Coverage, String) {
        let Source { name, following, columns, .. } = self;
        let advice = format!("{name}: {}", following.advice);
        match following.coverage {
            _ if following.method == Method::FirstTriggers => (
                Coverage::None,
                "run `seawall feed install` to bring the triggers up to date".into(),
            ),
            _ if self.is_view => (Coverage::Keys, String::new()),
            Coverage::Keys if !self.holds_key || following.has_old_values(columns) => {
                (Coverage::Keys, String::new())
            }
            Coverage::Keys if !self.identity.is_empty() => (Coverage::Keys, String::new()),
            Coverage::Keys if self.lacks_old_keys() => (
                Coverage::Table,
                format!(
                    "the log doesn't say which key an updated or deleted row of {name} had: run \
                     `ALTER TABLE {name} REPLICA IDENTITY FULL`"
                ),
            ),
            Coverage::Keys | Coverage::Table => (Coverage::Table, advice),
            Coverage::None => (Coverage::None, advice),
        }
    }
}

impl Plan {
    /// Follows a view as closely as the least closely followed of its sources.
    pub fn followed_through(mut self, sources: Vec<Source>) -> Plan {
        let by_key = if !self.key.iter().all(can_group_by) {
            (Coverage::Table, UNCOMPARABLE.into())
        } else if !sources.iter().any(|source| source.holds_key) {
            (Coverage::Table, "in depends_on, name the columns that hold the view's key".into())
        } else {
            (Coverage::Keys, String::new())
        };
        let all = sources.iter().map(Source::coverage).chain([by_key]);
        let (coverage, advice) = all.min_by_key(|(coverage, _)| *coverage).unwrap_or_default();
        for source in sources.iter().filter(|source| !source.identity.is_empty()) {
            self.list_ingredients(source);
        }
        let meaning = |source: &Source| {
            (source.name.clone(), source.following.version.clone(), source.identity.len())
        };
        self.shape.digest =
            digest(&(self.shape.digest, sources.iter().map(meaning).collect::<Vec<_>>()));
        self.shape.coverage = coverage;
        self.following = self.following.limited(coverage, advice);
        Plan { sources, ..self }
    }
}

/// A trigger has to log something. The primary key is the likeliest to be logged already.
fn any_logged_column(table: &Relation) -> Option<Column> {
    let is_primary =
        |column: &&Column| table.primary_key().is_some_and(|key| key[0] == column.name);
    let mut usable = table.columns.iter().filter(|column| column.is_followable());
    usable.clone().find(is_primary).or(usable.next()).cloned()
}

/// Why a value of `columns` might not name the entry that its row goes into.
fn mismatch(key: &[Column], columns: &[Column]) -> Option<String> {
    if key.len() != columns.len() {
        return Some(format!("name {} column(s), one for each part of the view's key", key.len()));
    }
    if let Some(Column { name, .. }) = columns.iter().find(|column| !column.can_be_logged) {
        return Some(format!("{name} is virtual, so no feed logs it; write \"*\" instead"));
    }
    let (part, column) =
        key.iter().zip(columns).find(|(part, column)| !compares_alike(part, column))?;
    Some(format!(
        "{} ({}) doesn't compare as the view's {} ({}) does; write \"*\" instead",
        column.name, column.type_name, part.name, part.type_name
    ))
}

/// Whether a value of `column` is read as the same key by the view's `part`.
pub fn compares_alike(part: &Column, column: &Column) -> bool {
    match (part.key, column.key) {
        (_, None) => false,
        (Some(KeyKind::Integer { .. }), Some(KeyKind::Integer { .. })) => true,
        // No value is matched to such a key.
        _ if !can_group_by(part) => true,
        (one, other) => one == other && part.is_case_blind == column.is_case_blind,
    }
}
