//! For each served name, its reads with its real columns and types, so that clients can be generated.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use utoipa::openapi::path::{HttpMethod, Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::schema::SchemaType;
use utoipa::openapi::{
    ArrayBuilder, Content, ObjectBuilder, OneOfBuilder, OpenApi, Ref, RefOr, Required, Schema, Type,
};

use crate::serve::http::directory::{Directory, JsonType, NamedColumn, Readable, Rows};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// The reads of any name, which each name's are made from.
pub struct Generic<'a> {
    pub single: &'a Operation,
    pub batch: &'a Operation,
    pub posted: &'a Operation,
    /// The GET of the row whose key is `batch`.
    pub named_batch: &'a Operation,
}

pub fn add(api: &mut OpenApi, directory: &Directory, generic: Generic<'_>) {
    let Directory { tables, lists, documents } = directory;
    for (name, Readable { key, rows }) in tables.iter().chain(lists).chain(documents) {
        let path = format!("/v1/{}", utf8_percent_encode(name, ESCAPED));
        let word = identifier(name);
        let component = format!("{word}_row");
        api.components.get_or_insert_default().schemas.insert(component.clone(), object(rows));
        let row = RefOr::from(Ref::from_schema_name(component));

        let whole = if rows.is_list { array(row.clone()) } else { row.clone() };
        let mut single = typed(generic.single, format!("read_{word}"), name, rows, whole.clone());
        single.parameters.get_or_insert_default().extend(key.iter().map(|part| {
            let parameter = ParameterBuilder::new()
                .name(identifier(&part.name))
                .parameter_in(ParameterIn::Path);
            parameter.required(Required::True).schema(Some(value(part))).build().into()
        }));
        let segments: String =
            key.iter().map(|part| format!("/{{{}}}", identifier(&part.name))).collect();
        api.paths.add_path_operation(format!("{path}{segments}"), vec![HttpMethod::Get], single);
        if key.is_empty() {
            continue;
        }
        let many = array(linked(row, rows));
        let batch = typed(generic.batch, format!("read_many_{word}"), name, rows, many.clone());
        api.paths.add_path_operation(&path, vec![HttpMethod::Get], batch);
        let posted = typed(generic.posted, format!("post_batch_{word}"), name, rows, many);
        api.paths.add_path_operation(format!("{path}/batch"), vec![HttpMethod::Post], posted);
        let named =
            typed(generic.named_batch, format!("read_{word}_named_batch"), name, rows, whole);
        api.paths.add_path_operation(format!("{path}/batch"), vec![HttpMethod::Get], named);
    }
}

/// It leaves out the parameters that would give the answer another form.
fn typed(
    generic: &Operation,
    id: String,
    name: &str,
    rows: &Rows,
    body: RefOr<Schema>,
) -> Operation {
    let mut operation = generic.clone();
    operation.operation_id = Some(id);
    operation.summary = operation.summary.map(|summary| format!("{name}: {summary}"));
    operation.parameters.get_or_insert_default().retain(|parameter| match parameter {
        RefOr::T(parameter) if matches!(&*parameter.name, "limit" | "offset") => rows.is_list,
        RefOr::T(parameter) => !matches!(&*parameter.name, "table" | "id" | "select" | "partial"),
        RefOr::Ref(_) => true,
    });
    if let Some(RefOr::T(request)) = &mut operation.request_body {
        request.content.insert(
            "application/json".into(),
            Content::new(Some(super::openapi::batch_body())).into(),
        );
    }
    if let Some(RefOr::T(found)) = operation.responses.responses.get_mut("200") {
        found.content.insert("application/json".into(), Content::new(Some(body)).into());
    }
    operation
}

fn object(rows: &Rows) -> RefOr<Schema> {
    let mut object = ObjectBuilder::new();
    for column in &rows.columns {
        object = object.property(&column.name, value(column)).required(&column.name);
    }
    for (name, rows) in
        rows.links.iter().filter_map(|link| Some((&link.name, link.embedded.as_ref()?)))
    {
        object = object.property(name, linked(self::object(rows), rows)).required(name);
    }
    object.into()
}

/// What a key finds, where no row is no error.
fn linked(row: RefOr<Schema>, rows: &Rows) -> RefOr<Schema> {
    if rows.is_list {
        return array(row);
    }
    OneOfBuilder::new().item(row).item(ObjectBuilder::new().schema_type(Type::Null)).into()
}

fn array(item: RefOr<Schema>) -> RefOr<Schema> {
    ArrayBuilder::new().items(item).into()
}

fn value(column: &NamedColumn) -> RefOr<Schema> {
    let own = match column.json {
        JsonType::Integer => Some(Type::Integer),
        JsonType::Number => Some(Type::Number),
        JsonType::String => Some(Type::String),
        JsonType::Boolean => Some(Type::Boolean),
        JsonType::Any => None,
    };
    let types = match own {
        Some(own) if column.nullable => SchemaType::from_iter([own, Type::Null]),
        Some(own) => SchemaType::Type(own),
        None => SchemaType::AnyValue,
    };
    ObjectBuilder::new().schema_type(types).description(Some(&column.type_name)).into()
}

/// OpenAPI allows few characters in the name of a schema, and generators fewer still.
fn identifier(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string().replace('%', "_")
}
