//! A `select` whose names have been looked up: which fields of which rows go into a document.

use crate::config::select::{BadSelect, Selected, Selection};
use crate::config::{LinkSettings, TableSettings};
use crate::db::{LinkField, Shape, find_name};
use crate::model::row::json_string;

pub struct Form {
    /// The tables and lists that it reads, each once. The top one comes first.
    pub names: Vec<String>,
    pub top: Node,
}

/// How the rows of one entry are written.
pub struct Node {
    /// A place in [`Form::names`].
    pub source: usize,
    pub is_list: bool,
    pub members: Vec<Member>,
    /// Its members are just the served columns, in order, as in a row that is read alone.
    pub is_plain: bool,
    /// How many of a stored row's fields it needs, and how often it writes any one of them.
    pub fields: usize,
    pub repeats: usize,
    /// The most that it writes for a row, besides the fields' own bytes and what its links hold.
    pub overhead: usize,
}

/// One member of a JSON object.
pub struct Member {
    pub name: String,
    /// The name of its column or link.
    origin: String,
    /// What stands before its value, as in `,"name":`.
    pub joint: Box<[u8]>,
    pub content: Content,
}

pub enum Content {
    /// A place in [`Shape::columns`].
    Field(usize),
    /// `on` has the fields that hold the node's key.
    Link { on: Vec<LinkField>, node: Node },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormError {
    #[error(transparent)]
    Select(#[from] BadSelect),
    #[error("{0} can't be served for now; /admin/status says why")]
    Undescribed(String),
}

/// Gives what a table's or list's name stands for, if it has been described.
pub type Lookup<'f, 'a> = &'f dyn Fn(&str) -> Option<(&'a Shape, &'a TableSettings)>;

impl Form {
    pub fn new(
        from: &str,
        selection: &Selection,
        lookup: Lookup<'_, '_>,
    ) -> Result<Form, FormError> {
        let mut builder = Builder { lookup, names: Vec::new() };
        let top = builder.node(from, selection)?;
        Ok(Form { names: builder.names, top })
    }

    /// Picks among its own members, and so reaches nothing that it doesn't.
    pub fn narrowed(
        &self,
        selection: &Selection,
        lookup: Lookup<'_, '_>,
    ) -> Result<Form, FormError> {
        Form::new(&self.names[0], &self.top.pick(Some(selection))?, lookup)
    }
}

impl Node {
    pub fn has_links(&self) -> bool {
        self.members.iter().any(|member| member.node().is_some())
    }

    /// With those of all its links.
    pub fn member_count(&self) -> usize {
        self.members.iter().map(|member| 1 + member.node().map_or(0, Node::member_count)).sum()
    }

    /// Says in its tables' own names what `selection` picks of it. With none, that is all of it.
    fn pick(&self, selection: Option<&Selection>) -> Result<Selection, BadSelect> {
        let picked = |member: &Member, alias: &String, inner: Option<&Selection>| {
            let inner = member.node().map(|node| node.pick(inner)).transpose()?;
            Ok(Selected::Named { alias: Some(alias.clone()), name: member.origin.clone(), inner })
        };
        let whole = |member: &Member| picked(member, &member.name, None);
        let Some(Selection(items)) = selection else {
            return self.members.iter().map(whole).collect::<Result<_, _>>().map(Selection);
        };
        let mut all = Vec::new();
        for item in items {
            let Selected::Named { alias, name, inner } = item else {
                for column in self.members.iter().filter(|member| member.node().is_none()) {
                    all.push(whole(column)?);
                }
                continue;
            };
            let names = self.members.iter().map(|member| &member.name);
            let member = find_name(names.clone(), name).map(|place| &self.members[place]);
            let member = member.filter(|member| inner.is_none() || member.node().is_some());
            let member =
                member.ok_or_else(|| unknown("the document", name, inner.is_some(), names))?;
            all.push(picked(member, alias.as_ref().unwrap_or(&member.name), inner.as_ref())?);
        }
        Ok(Selection(all))
    }
}

impl Member {
    pub fn node(&self) -> Option<&Node> {
        match &self.content {
            Content::Field(_) => None,
            Content::Link { node, .. } => Some(node),
        }
    }

    fn new(alias: Option<&String>, origin: &str, content: Content) -> Member {
        let name = alias.map_or(origin, String::as_str).into();
        Member { name, origin: origin.into(), joint: Box::default(), content }
    }
}

struct Builder<'f, 'a> {
    lookup: Lookup<'f, 'a>,
    names: Vec<String>,
}

impl<'a> Builder<'_, 'a> {
    fn node(&mut self, table: &str, selection: &Selection) -> Result<Node, FormError> {
        let (shape, settings) = self.described(table)?;
        // A column that a migration has taken away, or has yet to add, is left out as it is from `*`.
        let is_missing = |name: &str| {
            let links = settings.links.iter().map(|link| &link.name);
            let mut known = shape.columns[..shape.served].iter().chain(links);
            settings.lists_column(name) && !known.any(|it| it.eq_ignore_ascii_case(name))
        };
        let source = self.names.iter().position(|name| name == table).unwrap_or(self.names.len());
        if source == self.names.len() {
            self.names.push(table.into());
        }
        let mut named = Vec::new();
        for item in &selection.0 {
            named.push(match item {
                Selected::AllColumns => None,
                Selected::Named { name, inner: None, .. } if is_missing(name) => continue,
                Selected::Named { alias, name, inner } => {
                    Some(self.member(table, alias.as_ref(), name, inner.as_ref())?)
                }
            });
        }
        Ok(assemble(source, shape, members(shape, named)?))
    }

    fn member(
        &mut self,
        table: &str,
        alias: Option<&String>,
        name: &str,
        inner: Option<&Selection>,
    ) -> Result<Member, FormError> {
        let (shape, settings) = self.described(table)?;
        let columns = &shape.columns[..shape.served];
        if let Some(field) = find_name(columns.iter(), name).filter(|_| inner.is_none()) {
            return Ok(Member::new(alias, &columns[field], Content::Field(field)));
        }
        let links = settings.links.iter().map(|link| &link.name);
        let Some(place) = find_name(links.clone(), name) else {
            let columns = columns.iter().filter(|_| inner.is_none());
            return Err(unknown(table, name, inner.is_some(), columns.chain(links)).into());
        };
        let link = &settings.links[place];
        let on = link_fields(link, shape, self.described(&link.to)?.0)?;
        let node = self.node(&link.to, inner.unwrap_or(&Selection::all()))?;
        Ok(Member::new(alias, &link.name, Content::Link { on, node }))
    }

    fn described(&self, name: &str) -> Result<(&'a Shape, &'a TableSettings), FormError> {
        (self.lookup)(name).ok_or_else(|| FormError::Undescribed(name.into()))
    }
}

/// The fields of `from` that hold the key of `to`.
fn link_fields(link: &LinkSettings, from: &Shape, to: &Shape) -> Result<Vec<LinkField>, BadSelect> {
    let field = |name: &String| {
        let place = find_name(from.columns.iter(), name)?;
        from.linking.iter().find(|field| field.place == place).copied()
    };
    let on: Vec<_> = link.on.iter().filter_map(field).collect();
    let wrong = |why: String| Err(BadSelect::Wrong(format!("the link {} {why}", link.name)));
    if on.len() != to.key_columns.len() {
        return wrong(format!("must be on one column for each of ({})", to.key_columns.join(", ")));
    }
    for ((field, kind), part) in on.iter().zip(&to.key.0).zip(&to.key_columns) {
        if !field.kind.can_link_to(*kind) {
            let (own, to) = (&from.columns[field.place], &link.to);
            return wrong(format!("can't lead from {own} to {to}'s {part}: their types differ"));
        }
    }
    Ok(on)
}

/// `None` stands for `*`, which gives way to any link or alias that takes a column's name.
fn members(shape: &Shape, named: Vec<Option<Member>>) -> Result<Vec<Member>, BadSelect> {
    let is_own_column = |member: &Member| member.node().is_none() && member.name == member.origin;
    let taken = named.iter().flatten().filter(|member| !is_own_column(member));
    let taken: Vec<_> = taken.map(|member| member.name.clone()).collect();
    let mut members = Vec::<Member>::new();
    let mut places = std::collections::HashMap::new();
    let mut has_all_columns = false;
    for item in named {
        let added = match item {
            Some(member) => vec![member],
            None if std::mem::replace(&mut has_all_columns, true) => Vec::new(),
            None => (shape.columns[..shape.served].iter().zip(0..))
                .filter(|(name, _)| !taken.contains(name))
                .map(|(name, field)| Member::new(None, name, Content::Field(field)))
                .collect(),
        };
        for member in added {
            let place = *places.entry(member.name.clone()).or_insert(members.len());
            if place == members.len() {
                members.push(member);
            } else if member.origin != members[place].origin
                || member.node().or(members[place].node()).is_some()
            {
                let why = format!(
                    "{} is there twice; give one another name, as in other:{}",
                    member.name, member.origin
                );
                return Err(BadSelect::Wrong(why));
            }
        }
    }
    Ok(members)
}

fn assemble(source: usize, shape: &Shape, mut members: Vec<Member>) -> Node {
    let mut uses = vec![0; shape.columns.len()];
    let mut fields = 0;
    for (place, member) in members.iter_mut().enumerate() {
        let opening = if place == 0 { '{' } else { ',' };
        member.joint = format!("{opening}{}:", json_string(&member.name)).into_bytes().into();
        let last_read = match &member.content {
            Content::Field(field) => {
                uses[*field] += 1;
                Some(*field)
            }
            Content::Link { on, .. } => on.iter().map(|field| field.place).max(),
        };
        fields = fields.max(last_read.map_or(0, |field| field + 1));
    }
    let is_as_served = |(member, place): (&Member, usize)| matches!(member.content, Content::Field(field) if field == place && member.name == member.origin);
    Node {
        source,
        is_list: shape.list.is_some(),
        is_plain: members.len() == shape.served && members.iter().zip(0..).all(is_as_served),
        fields,
        repeats: uses.into_iter().max().unwrap_or(0),
        overhead: members.iter().map(|member| member.joint.len() + "null".len()).sum::<usize>()
            + "},".len(),
        members,
    }
}

fn unknown<'a>(
    owner: &str,
    name: &str,
    is_link: bool,
    known: impl Iterator<Item = &'a String>,
) -> BadSelect {
    let known: Vec<_> = known.map(String::as_str).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    let kind = if is_link { "link" } else { "column or link" };
    BadSelect::Wrong(format!("{owner} has no {kind} {name:.100}; it has {known:.1000}"))
}
