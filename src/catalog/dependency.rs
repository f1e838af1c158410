//! What a table's entries depend on. Its [`Plan`] says how they are loaded.

use crate::db::{Column, Coverage, Following, Name, Plan, Source};

/// A relation whose changes invalidate entries.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub relation: Name,
    pub following: Following,
    pub role: Role,
    /// The relation's columns that hold an entry's key.
    pub key: Vec<Column>,
    /// The columns that tell which row has changed, where its old key won't find its entry.
    pub identity: Vec<Column>,
    /// What decides whether a row is within a list's limit.
    pub order: Vec<Column>,
    /// Whether an update to another column can bring a row into an entry, as through `where`.
    pub is_filtered: bool,
    /// The names of the columns that may do that, through `where` or a list's order.
    pub filtered_on: Vec<String>,
    /// The [bits](Following::unchanged_bit) of all the columns that matter, if each has one.
    pub reads: Option<u128>,
    /// Whether a column that is added to the relation is served.
    pub serves_new_columns: bool,
}

/// What a row of the relation is to the entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is one.
    Entry,
    /// It is a member of one list.
    Member,
    /// It goes into the view's row that has its key. Where that row is found by the changed one's
    /// identity, this is a place in the shape's `ingredients`.
    Ingredient(Option<usize>),
    /// It may go into any of them.
    Anywhere,
}

impl Dependency {
    /// The columns whose values it needs from each change. With none, any commit may be news to it.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        let is_logged =
            |column: &&Column| self.following.has_new_values(std::slice::from_ref(column));
        self.key.iter().chain(&self.identity).chain(self.order.iter().filter(is_logged))
    }

    /// A table with no feed has none that a feed could report.
    pub fn of(plan: &Plan) -> Vec<Dependency> {
        let whole = Dependency {
            relation: plan.relation.name.clone(),
            following: plan.following.clone(),
            role: Role::Anywhere,
            key: Vec::new(),
            identity: Vec::new(),
            order: Vec::new(),
            is_filtered: plan.condition.is_some(),
            filtered_on: filtered_on(plan),
            reads: plan
                .columns_read()
                .try_fold(0, |bits, column| Some(bits | plan.following.unchanged_bit(column)?))
                .filter(|bits| *bits != 0),
            serves_new_columns: plan.serves_new_columns,
        };
        let by_key = |role, order| {
            vec![Dependency {
                role,
                key: plan.key.clone(),
                identity: plan.identity(),
                order,
                ..whole.clone()
            }]
        };
        match (plan.shape.coverage, &plan.list) {
            (Coverage::None, _) => Vec::new(),
            _ if !plan.sources.is_empty() => {
                let mut places = 0..;
                let of_source = |source: &Source| {
                    let listed = if source.identity.is_empty() { None } else { places.next() };
                    Dependency::of_view(source, listed)
                };
                plan.sources.iter().map(of_source).collect()
            }
            (Coverage::Table, _) => vec![whole],
            (Coverage::Keys, None) => by_key(Role::Entry, Vec::new()),
            (Coverage::Keys, Some(list)) => {
                by_key(Role::Member, list.deciding().cloned().collect())
            }
        }
    }

    fn of_view(source: &Source, listed: Option<usize>) -> Dependency {
        let Source { following, columns, .. } = source;
        let is_logged = following.coverage == Coverage::Keys && following.has_new_values(columns);
        Dependency {
            relation: source.name.clone(),
            following: following.clone(),
            role: if is_logged && source.holds_key {
                Role::Ingredient(listed)
            } else {
                Role::Anywhere
            },
            key: if is_logged { columns.clone() } else { Vec::new() },
            identity: source.identity.clone(),
            order: Vec::new(),
            // Even a delete can make a view's row appear.
            is_filtered: true,
            filtered_on: Vec::new(),
            reads: None,
            serves_new_columns: false,
        }
    }
}

/// A virtual column may be made from any other.
fn filtered_on(plan: &Plan) -> Vec<String> {
    let deciding = || plan.filtered_on().chain(plan.list.iter().flat_map(|list| list.deciding()));
    let name = |column: &Column| column.name.clone();
    match deciding().all(|column| column.can_be_logged) {
        true => deciding().map(name).collect(),
        false => plan.relation.columns.iter().map(name).collect(),
    }
}
