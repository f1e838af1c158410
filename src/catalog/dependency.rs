//! What a table's entries depend on. Its [`Plan`] says how they are loaded.

use crate::db::{Column, Coverage, Following, Name, Plan};

/// A relation whose changes invalidate entries.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub relation: Name,
    pub following: Following,
    /// The relation's columns that hold an entry's key. With none, any change drops every entry.
    pub key: Vec<Column>,
    /// The columns that find a changed row's entry, where the feed doesn't give its old key.
    pub identity: Vec<Column>,
    /// Whether an update to another column can make a key appear, by bringing its row within `where`.
    pub is_filtered: bool,
}

impl Dependency {
    /// The columns whose values it needs from each change.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().chain(&self.identity)
    }

    /// A table with no feed has none that a feed could report.
    pub fn of(plan: &Plan) -> Vec<Dependency> {
        let key = match plan.shape.coverage {
            Coverage::None => return Vec::new(),
            Coverage::Table => Vec::new(),
            Coverage::Keys => plan.key.clone(),
        };
        vec![Dependency {
            relation: plan.relation.name.clone(),
            following: plan.following.clone(),
            key,
            identity: plan.identity(),
            is_filtered: plan.condition.is_some(),
        }]
    }
}
