//! The API's description. The admin routes describe themselves; the reads have no router to.

use utoipa::openapi::path::{
    HttpMethod, Operation, OperationBuilder, Parameter, ParameterBuilder, ParameterIn,
    ParameterStyle,
};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::schema::{AdditionalProperties, SchemaType};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    ArrayBuilder, Content, HeaderBuilder, Object, ObjectBuilder, Ref, RefOr, Required,
    ResponseBuilder, Schema, Server, Type,
};
use utoipa::{OpenApi, PartialSchema};

use super::schemas::Id;
use crate::config::{Address, Settings};
use crate::read::MAX_IDS;
use crate::serve::Problem;

#[derive(OpenApi)]
#[openapi(
    info(title = "Seawall", description = "Rows by id, from a cache that follows its database."),
    tags((name = "reads", description = "On the read listener."), (name = "admin", description = "On the admin listener.")),
    components(schemas(Problem, Id)),
)]
struct Api;

const PROBLEMS: [(&str, &str); 7] = [
    ("400", "A malformed key, parameter or body."),
    ("401", "The bearer token is missing or wrong."),
    ("403", "A listener with no token was sent a foreign Host or Origin."),
    ("404", "No such row, table, entry or job; `type` says which."),
    ("408", "The body came too slowly."),
    ("413", "Past a limit."),
    ("503", "No answer can be given now; see Retry-After."),
];

/// What the admin routes add their own descriptions to.
pub fn base() -> utoipa::openapi::OpenApi {
    Api::openapi()
}

/// Adds the reads, and all that depends on the settings.
pub fn complete(
    mut api: utoipa::openapi::OpenApi,
    settings: &Settings,
) -> utoipa::openapi::OpenApi {
    // The router marks a parameter that takes several segments with a star, which OpenAPI lacks.
    let paths = std::mem::take(&mut api.paths.paths).into_iter();
    api.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    for (path, method, operation) in reads(settings) {
        api.paths.add_path_operation(path, vec![method], operation);
    }
    for (path, summary) in [
        ("/healthz", "Whether the process is alive."),
        ("/readyz", "Whether start-up warm-up has ended."),
    ] {
        let ok = ResponseBuilder::new()
            .description("It is.")
            .content("text/plain", Content::new(Some(String::schema())));
        let operation = OperationBuilder::new()
            .tag("admin")
            .operation_id(Some(&path[1..]))
            .summary(Some(summary))
            .response("200", ok);
        api.paths.add_path_operation(path, vec![HttpMethod::Get], operation);
    }
    api.components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));

    for (path, item) in &mut api.paths.paths {
        let listener = if path.starts_with("/v1/") { &settings.reads } else { &settings.admin };
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete]
                .into_iter()
                .flatten()
        {
            for parameter in operation.parameters.iter_mut().flatten() {
                if matches!(parameter, RefOr::T(named) if named.name == "table") {
                    *parameter = table(settings).into();
                }
            }
            if let Some(RefOr::T(body)) = &mut operation.request_body
                && path == "/admin/warmup"
            {
                body.required = Some(Required::False);
            }
            for (status, description) in PROBLEMS {
                let content = Content::new(Some(Ref::from_schema_name("Problem")));
                let response = ResponseBuilder::new()
                    .description(description)
                    .content("application/problem+json", content);
                operation.responses.responses.insert(status.into(), response.into());
            }
            if listener.token.is_some() && !path.ends_with('z') {
                operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
            }
        }
    }
    api
}

fn table(settings: &Settings) -> Parameter {
    let names = settings.tables.keys().cloned();
    ParameterBuilder::new()
        .name("table")
        .parameter_in(ParameterIn::Path)
        .required(Required::True)
        .description(Some("A table's name in the settings."))
        .schema(Some(ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names))))
        .build()
}

fn reads(settings: &Settings) -> [(&'static str, HttpMethod, Operation); 4] {
    let parameter = |name, place, about: &str, schema: RefOr<Schema>| {
        let required = if place == ParameterIn::Path || name == "ids" {
            Required::True
        } else {
            Required::False
        };
        ParameterBuilder::new()
            .name(name)
            .parameter_in(place)
            .required(required)
            .description(Some(about))
            .schema(Some(schema))
    };
    let strict =
        "`no-cache` or `max-age=0` asks for every commit that finished before the request.";
    let read = |id, summary: &str, about: &str, body: RefOr<Schema>| {
        let header = |about| {
            HeaderBuilder::new().schema(Some(String::schema())).description(Some(about)).build()
        };
        let found = ResponseBuilder::new()
            .description(about)
            .content("application/json", Content::new(Some(body)))
            .header("ETag", header("Of the body."))
            .header("Cache-Status", header("Where the answer came from (RFC 9211)."));
        let server = if let Address::Tcp(address) = settings.reads.listen {
            Some([Server::new(format!("http://{address}"))])
        } else {
            None
        };
        OperationBuilder::new()
            .tag("reads")
            .operation_id(Some(id))
            .summary(Some(summary))
            .servers(server)
            .parameter(table(settings))
            .parameter(parameter("Cache-Control", ParameterIn::Header, strict, String::schema()))
            .response("200", found)
    };
    let conditional = |operation: OperationBuilder| {
        operation
            .parameter(parameter(
                "If-None-Match",
                ParameterIn::Header,
                "An earlier answer's ETag.",
                String::schema(),
            ))
            .response("304", ResponseBuilder::new().description("It is as it was."))
    };
    let batch = |id, summary| {
        let item =
            ObjectBuilder::new().schema_type(SchemaType::from_iter([Type::Object, Type::Null]));
        read(
            id,
            summary,
            "Rows in the order asked, with null for an absent one.",
            ArrayBuilder::new().items(item).into(),
        )
        .parameter(parameter(
            "partial",
            ParameterIn::Query,
            "Give each id a `status` and a `row` of its own.",
            bool::schema(),
        ))
    };
    let list = |item: RefOr<Schema>| ArrayBuilder::new().items(item).max_items(Some(MAX_IDS));
    let id = parameter(
        "id",
        ParameterIn::Path,
        "The key; a composite one takes a path segment a column.",
        String::schema(),
    )
    .example(Some("42".into()));
    let ids = parameter(
        "ids",
        ParameterIn::Query,
        "Keys, separated by commas.",
        list(String::schema()).min_items(Some(1)).into(),
    )
    .example(Some(["1", "2", "3"].into()));
    let body = ObjectBuilder::new()
        .property("ids", list(Ref::from_schema_name("Id").into()))
        .property("partial", bool::schema())
        .required("ids")
        .additional_properties(Some(AdditionalProperties::FreeForm(false)))
        .examples([serde_json::json!({ "ids": [1, 2, 3] })]);
    let body = RequestBodyBuilder::new()
        .required(Some(Required::True))
        .content("application/json", Content::new(Some(body)));
    [
        (
            "/v1/{table}/{id}",
            HttpMethod::Get,
            conditional(
                read("get_row", "One row.", "The row.", Object::new().into()).parameter(id),
            )
            .build(),
        ),
        (
            "/v1/{table}",
            HttpMethod::Get,
            conditional(
                batch("get_rows", "Many rows.")
                    .parameter(ids.style(Some(ParameterStyle::Form)).explode(Some(false))),
            )
            .build(),
        ),
        (
            "/v1/{table}/batch",
            HttpMethod::Get,
            conditional(read(
                "get_row_named_batch",
                "The row whose key is `batch`: the word is not reserved.",
                "The row.",
                Object::new().into(),
            ))
            .build(),
        ),
        (
            "/v1/{table}/batch",
            HttpMethod::Post,
            batch("post_batch", "Many rows, with their ids in the body.")
                .request_body(Some(body.build()))
                .build(),
        ),
    ]
}
