//! `GET /v1`: each name that may be read, with its key, columns and links.

use std::collections::BTreeMap;

use http::{HeaderValue, Method, header};
use http_body_util::Full;
use serde::Serialize;
use utoipa::ToSchema;

use crate::catalog::{BoundForm, Catalog, Content, Node};
use crate::config::{Engine, LinkSettings};
use crate::db::{Column, Plan, ValueKind};
use crate::model::key::KeyKind;
use crate::model::sorting::Sorting;
use crate::serve::Response;

/// A name that can't be served for now is left out.
#[derive(Default, Serialize, ToSchema)]
pub struct Directory {
    pub tables: BTreeMap<String, Readable>,
    pub lists: BTreeMap<String, Readable>,
    pub documents: BTreeMap<String, Readable>,
}

#[derive(Serialize, ToSchema)]
pub struct Readable {
    /// What it is asked by, in the order of the path's segments.
    pub key: Vec<NamedColumn>,
    #[serde(flatten)]
    pub rows: Rows,
}

#[derive(Serialize, ToSchema)]
pub struct Rows {
    /// Whether it is an array of rows.
    pub is_list: bool,
    pub columns: Vec<NamedColumn>,
    /// A table's or a list's are embedded if `select` names them. A document's always are.
    pub links: Vec<NamedLink>,
}

#[derive(Serialize, ToSchema)]
pub struct NamedColumn {
    pub name: String,
    /// In the database's own words.
    #[serde(rename = "type")]
    pub type_name: String,
    pub json: JsonType,
    pub nullable: bool,
}

#[derive(Serialize, ToSchema)]
pub struct NamedLink {
    pub name: String,
    /// A table or a list.
    pub to: String,
    /// What a document embeds of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(no_recursion)]
    pub embedded: Option<Rows>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JsonType {
    Integer,
    Number,
    String,
    Boolean,
    Any,
}

pub fn response(directory: &Directory, method: &Method) -> Response {
    let body = serde_json::to_vec(directory).expect("strings and lists serialise");
    let length = HeaderValue::from(body.len());
    let mut response =
        Response::new(if method == Method::HEAD { Full::default() } else { body.into() });
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        (header::CONTENT_LENGTH, length),
    ]);
    response
}

impl Directory {
    pub fn of(catalog: &Catalog, may_read: impl Fn(&str) -> bool) -> Directory {
        let mut directory = Directory::default();
        for listing in catalog.listings().into_iter().filter(|listing| may_read(&listing.name)) {
            let Some(mut readable) = Readable::of(catalog, &listing.name) else { continue };
            let link = |LinkSettings { name, to, .. }: &LinkSettings| NamedLink {
                name: name.clone(),
                to: to.clone(),
                embedded: None,
            };
            readable.rows.links =
                listing.settings.links.iter().filter(|link| may_read(&link.to)).map(link).collect();
            let kind =
                if readable.rows.is_list { &mut directory.lists } else { &mut directory.tables };
            kind.insert(listing.name.to_string(), readable);
        }
        for name in catalog.documents().keys().filter(|name| may_read(name)) {
            directory.documents.extend(Readable::of(catalog, name).map(|it| (name.clone(), it)));
        }
        directory
    }
}

impl Readable {
    fn of(catalog: &Catalog, name: &str) -> Option<Readable> {
        let form = catalog.form(name, None)?.ok()?;
        let plan = form.tables[0].plan()?;
        let part = |column: &Column| NamedColumn {
            nullable: false,
            ..NamedColumn::of(&column.name, column, &plan)
        };
        Some(Readable {
            key: plan.key.iter().map(part).collect(),
            rows: Rows::of(&form, &form.form.top)?,
        })
    }
}

impl Rows {
    fn of(form: &BoundForm, node: &Node) -> Option<Rows> {
        let plan = form.tables[node.source].plan()?;
        let mut rows = Rows { is_list: node.is_list, columns: Vec::new(), links: Vec::new() };
        for member in &node.members {
            match &member.content {
                Content::Field(place) => {
                    rows.columns.push(NamedColumn::of(&member.name, &plan.stored[*place], &plan))
                }
                Content::Link { node, .. } => rows.links.push(NamedLink {
                    name: member.name.clone(),
                    to: form.form.names[node.source].clone(),
                    embedded: Some(Rows::of(form, node)?),
                }),
            }
        }
        Some(rows)
    }
}

impl NamedColumn {
    fn of(name: &str, column: &Column, plan: &Plan) -> NamedColumn {
        let is_integer = matches!(column.key, Some(KeyKind::Integer { .. }));
        let json = match column.value {
            ValueKind::Number { big: true } if plan.big_as_text => JsonType::String,
            ValueKind::Number { .. } if is_integer => JsonType::Integer,
            // SQLite's other columns hold whatever they are given.
            _ if plan.engine == Engine::Sqlite && column.sorting == Sorting::Alphabetic => {
                JsonType::String
            }
            _ if plan.engine == Engine::Sqlite => JsonType::Any,
            ValueKind::Number { .. } | ValueKind::Float => JsonType::Number,
            ValueKind::Bits => JsonType::Integer,
            ValueKind::Boolean => JsonType::Boolean,
            ValueKind::Json | ValueKind::UncheckedJson => JsonType::Any,
            ValueKind::Text | ValueKind::Time | ValueKind::Timestamp { .. } | ValueKind::Binary => {
                JsonType::String
            }
        };
        NamedColumn {
            name: name.into(),
            type_name: column.type_name.clone(),
            json,
            nullable: column.may_be_null,
        }
    }
}
