//! Which tables depend on which relations.

use std::collections::HashMap;
use std::sync::Arc;

use super::Change;
use super::backend::Followed;
use super::dependent::Dependent;
use crate::catalog::{Catalog, Dependency, Table};
use crate::db::{Column, Following, Method, Name};

/// The followed part of one version of the catalog.
pub(super) struct Routes {
    pub catalog_version: u64,
    pub relations: Vec<Followed>,
    /// One for each of `relations`.
    pub fingerprints: Vec<u32>,
    pub tables: Vec<Arc<Table>>,
    dependents: HashMap<Name, Vec<Dependent>>,
}

impl Routes {
    pub fn of(catalog: &Catalog) -> Routes {
        // The version first. If the catalog changes after it, the next round makes these again.
        let catalog_version = catalog.version();
        let mut tables = Vec::new();
        let mut all = Vec::new();
        let mut dependents = HashMap::<Name, Vec<Dependent>>::new();
        for table in catalog.tables() {
            let dependencies = table.dependencies();
            if !dependencies.is_empty() {
                tables.push(table.clone());
            }
            for dependency in dependencies {
                all.push(dependency.clone());
                let dependent = Dependent { table: table.clone(), dependency };
                dependents
                    .entry(dependent.dependency.relation.clone())
                    .or_default()
                    .push(dependent);
            }
        }
        let relations = followed(&all);
        let fingerprints = relations.iter().map(Followed::fingerprint).collect();
        Routes { catalog_version, relations, fingerprints, tables, dependents }
    }

    /// Whether any new connection can poll from a past position. Logical decoding needs a slot for that.
    pub fn can_read_the_past(&self) -> bool {
        self.relations.iter().all(|relation| relation.following.method != Method::Logical)
    }

    /// The relation's versions that every table which depends on it has found to hold the same rows.
    pub fn alike_versions(&self, relation: &Name) -> Vec<String> {
        let dependents = self.dependents.get(relation).into_iter().flatten();
        let common = |mut all: Vec<String>, own: Vec<String>| {
            all.retain(|version| own.contains(version));
            all
        };
        dependents.map(|it| it.table.alike_versions(relation)).reduce(common).unwrap_or_default()
    }

    pub fn dependents(&self, change: &Change) -> &[Dependent] {
        self.dependents.get(&*change.relation).map_or(&[], Vec::as_slice)
    }
}

/// Each relation once, with the columns that any of its dependents needs. While one table has been
/// described again and another has not, their relation is there twice.
pub(super) fn followed(dependencies: &[Dependency]) -> Vec<Followed> {
    let mut relations = Vec::<Followed>::new();
    for dependency in dependencies {
        let is_same = |known: &Followed| {
            *known.name == dependency.relation
                && is_same_definition(&known.following, &dependency.following)
                && agrees_on_positions(&known.columns, dependency)
        };
        let place = relations.iter().position(is_same).unwrap_or(relations.len());
        if place == relations.len() {
            relations.push(Followed {
                name: Arc::new(dependency.relation.clone()),
                following: dependency.following.clone(),
                columns: Vec::new(),
                column_names: Arc::default(),
            });
        }
        let relation = &mut relations[place];
        for column in dependency.columns() {
            if !relation.columns.iter().any(|known| known.name == column.name) {
                relation.columns.push(column.clone());
            }
        }
        relation.column_names = relation.columns.iter().map(|column| column.name.clone()).collect();
    }
    relations
}

/// MySQL's tables have no version, and its changes are read by position.
fn agrees_on_positions(known: &[Column], dependency: &Dependency) -> bool {
    let has_moved = |column: &Column| {
        known.iter().any(|other| other.name == column.name && other.position != column.position)
    };
    !dependency.columns().any(has_moved)
}

/// Coverage and advice are left out, since they also depend on a table's key.
fn is_same_definition(one: &Following, other: &Following) -> bool {
    one.method == other.method
        && one.tag == other.tag
        && one.version == other.version
        && one.logged == other.logged
        && one.cascades == other.cascades
        && one.replica == other.replica
}
