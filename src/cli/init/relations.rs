//! Names the other ways into each table, and the links between them: a table for each further unique
//! key, and for each foreign key a link to the parent and a list of the children.

use std::collections::HashSet;

use super::survey::Surveyed;
use crate::config::LinkSettings;
use crate::db::ForeignKey;

/// What is written for one table, besides its own section.
#[derive(Default)]
pub struct Related {
    pub ways: Vec<Way>,
    /// Each of its ways gets them too.
    pub links: Vec<LinkSettings>,
}

/// The table's rows by other columns than its key.
pub struct Way {
    pub name: String,
    pub columns: Vec<String>,
    pub kind: WayKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WayKind {
    Unique,
    List,
    /// A list that would be refused for want of an index.
    Unindexed,
}

struct Namer<'a> {
    tables: &'a [Surveyed],
    related: Vec<Related>,
    taken: HashSet<String>,
}

/// One for each of `tables`. Nothing leads to a table that is left out, or by a secret column.
pub fn relate(tables: &[Surveyed]) -> Vec<Related> {
    let mut namer = Namer {
        tables,
        related: tables.iter().map(|_| Related::default()).collect(),
        taken: tables.iter().map(|table| table.name.clone()).collect(),
    };
    let served = || tables.iter().enumerate().filter(|(_, table)| table.left_out().is_none());
    for (place, table) in served() {
        for key in table.unique_keys() {
            if !table.has_secret(key) && namer.way_by(place, key).is_none() {
                namer.add_way(place, key, WayKind::Unique);
            }
        }
    }
    for (child, table) in served() {
        for key in &table.foreign_keys {
            if let Some((parent, _)) = served().find(|(_, it)| it.relation.name == key.parent) {
                namer.link(child, parent, key);
            }
        }
    }
    namer.related
}

impl Namer<'_> {
    fn link(&mut self, child: usize, parent: usize, key: &ForeignKey) -> Option<()> {
        let (child_table, parent_table) = (&self.tables[child], &self.tables[parent]);
        // SQLite gives the names as the key's own definition spelled them.
        let own = spelled(child_table, &key.columns)?;
        let referred = match key.parent_columns.is_empty() {
            true => parent_table.relation.primary_key()?.clone(),
            false => spelled(parent_table, &key.parent_columns)?,
        };
        if own.len() != referred.len()
            || child_table.has_secret(&own)
            || !own.iter().zip(&referred).all(|pair| are_linkable(child_table, parent_table, pair))
        {
            return None;
        }
        let (to, columns) = self.way_by(parent, &referred)?;
        let names = [
            stem(&own),
            parent_table.name.clone(),
            format!("{}_{}", stem(&own), parent_table.name),
        ];
        let names = if own.len() == 1 { [&names[0], &names[2]] } else { [&names[1], &names[2]] };
        self.add_link(child, names, to, reordered(&own, &referred, &columns));

        if self.way_by(child, &own).is_none() {
            // In the index's own order, which the filter's scan goes by.
            let index =
                child_table.indexes.iter().find(|index| !index.partial && index.leads_with(&own));
            match index {
                Some(index) => self.add_way(child, &index.columns[..own.len()], WayKind::List),
                None => self.add_way(child, &own, WayKind::Unindexed),
            }
        }
        let (to, columns) = self.way_by(child, &own)?;
        let is_only_key =
            child_table.foreign_keys.iter().filter(|it| it.parent == key.parent).count() == 1;
        let by = format!("{}_by_{}", child_table.name, stem(&own));
        let first = if is_only_key && child != parent { &child_table.name } else { &by };
        self.add_link(parent, [first, &by], to, reordered(&referred, &own, &columns));
        Some(())
    }

    /// The name that serves the table by these columns, and the order in which it takes them.
    fn way_by(&self, table: usize, columns: &[String]) -> Option<(String, Vec<String>)> {
        let is_same = |other: &[String]| {
            other.len() == columns.len() && columns.iter().all(|it| other.contains(it))
        };
        let ways = self.related[table].ways.iter().filter(|way| way.kind != WayKind::Unindexed);
        let own = (&self.tables[table].name, &self.tables[table].key);
        let mut all = [own].into_iter().chain(ways.map(|way| (&way.name, &way.columns)));
        all.find(|(_, key)| is_same(key)).map(|(name, key)| (name.clone(), key.clone()))
    }

    fn add_way(&mut self, table: usize, columns: &[String], kind: WayKind) {
        let mut name = format!("{}_by_{}", self.tables[table].name, stem(columns));
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        self.related[table].ways.push(Way { name, columns: columns.into(), kind });
    }

    /// It takes the first of `names` that no column or link has.
    fn add_link(&mut self, table: usize, names: [&String; 2], to: String, on: Vec<String>) {
        let links = &mut self.related[table].links;
        let columns = self.tables[table].relation.columns.iter().map(|column| &column.name);
        let taken: Vec<_> = columns.chain(links.iter().map(|link| &link.name)).collect();
        let is_free = |name: &&String| !taken.iter().any(|taken| taken.eq_ignore_ascii_case(name));
        if let Some(name) = names.into_iter().find(is_free) {
            links.push(LinkSettings { name: name.clone(), to, on });
        }
    }
}

/// Both ways, since the parent gets a link to its children.
fn are_linkable(child: &Surveyed, parent: &Surveyed, (own, referred): (&String, &String)) -> bool {
    let kind = |table: &Surveyed, name: &String| {
        table.relation.columns.iter().find(|column| column.name == *name)?.key
    };
    let kinds = kind(child, own).zip(kind(parent, referred));
    kinds.is_some_and(|(own, referred)| own.can_link_to(referred) && referred.can_link_to(own))
}

fn spelled(table: &Surveyed, names: &[String]) -> Option<Vec<String>> {
    let columns = &table.relation.columns;
    let place =
        |name: &String| crate::db::find_name(columns.iter().map(|column| &column.name), name);
    names.iter().map(|name| Some(columns[place(name)?].name.clone())).collect()
}

/// `own` pairs off with `others`. Gives it in the order in which `wanted` has the others.
fn reordered(own: &[String], others: &[String], wanted: &[String]) -> Vec<String> {
    let places = wanted.iter().filter_map(|name| others.iter().position(|other| other == name));
    places.map(|place| own[place].clone()).collect()
}

/// `artist` for `artist_id`, and `Artist` for `ArtistId`.
fn stem(columns: &[String]) -> String {
    let less_id = |name: &'_ String| {
        let stem = ["_id", "_ID", "Id", "ID"].iter().find_map(|end| name.strip_suffix(end));
        stem.filter(|stem| !stem.is_empty()).unwrap_or(name).to_owned()
    };
    columns.iter().map(less_id).collect::<Vec<_>>().join("_")
}
