//! The API's description. The admin routes describe themselves; the reads have no router to.

use utoipa::openapi::path::{
    HttpMethod, Operation, OperationBuilder, Parameter, ParameterBuilder, ParameterIn,
    ParameterStyle,
};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::schema::AdditionalProperties;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    ArrayBuilder, Content, HeaderBuilder, ObjectBuilder, OneOfBuilder, Ref, RefOr, Required,
    ResponseBuilder, Schema, Server, Type,
};
use utoipa::{OpenApi, PartialSchema};

use super::schemas::Id;
use super::typed_reads::{self, Generic};
use crate::config::{Address, Settings};
use crate::read::MAX_IDS;
use crate::serve::Problem;
use crate::serve::http::directory::Directory;

#[derive(OpenApi)]
#[openapi(
    info(title = "Seawall", description = "Rows, lists and documents by id, from a cache that follows its database."),
    tags((name = "reads", description = "On the read listener."), (name = "admin", description = "On the admin listener.")),
    components(schemas(Problem, Id, Directory)),
)]
struct Api;

const PROBLEMS: [(&str, &str); 7] = [
    ("400", "A malformed key, parameter or body."),
    ("401", "The bearer token is missing or wrong."),
    (
        "403",
        "The client may not read this name, or a listener with no token was sent a foreign Host or Origin.",
    ),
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
    directory: &Directory,
) -> utoipa::openapi::OpenApi {
    // The router marks a parameter that takes several segments with a star, which OpenAPI lacks.
    let paths = std::mem::take(&mut api.paths.paths).into_iter();
    api.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    let reads = reads(settings);
    let [(.., single), (.., batch), (.., named_batch), (.., posted), _] = &reads;
    typed_reads::add(&mut api, directory, Generic { single, batch, posted, named_batch });
    for (path, method, mut operation) in reads {
        // Only a list takes these, so only each list's own reads describe them.
        operation.parameters.get_or_insert_default().retain(
            |parameter| !matches!(parameter, RefOr::T(it) if matches!(&*it.name, "limit" | "offset")),
        );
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
        let needs_token = match path.starts_with("/v1") {
            true => settings.reads_need_token(),
            false => !settings.admin.tokens.is_empty(),
        };
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete]
                .into_iter()
                .flatten()
        {
            for parameter in operation.parameters.iter_mut().flatten() {
                if path.starts_with("/admin")
                    && matches!(parameter, RefOr::T(named) if named.name == "table" && named.parameter_in == ParameterIn::Path)
                {
                    *parameter = table(settings.tables.keys()).into();
                } else if let RefOr::T(named) = parameter
                    && path == "/admin/top"
                    && named.name == "table"
                {
                    named.schema = table(settings.tables.keys()).schema;
                }
            }
            if let Some(RefOr::T(body)) = &mut operation.request_body
                && path == "/admin/warmup"
            {
                body.required = Some(Required::False);
                if settings.tables.len() > 1 {
                    let content = Content::new(Some(super::schemas::warmup_among_tables()));
                    body.content.insert("application/json".into(), content.into());
                }
            }
            let too_long =
                ResponseBuilder::new().description("The URL is too long. There is no body.");
            operation.responses.responses.insert("414".into(), too_long.into());
            for (status, description) in PROBLEMS {
                let content = Content::new(Some(Ref::from_schema_name("Problem")));
                let response = ResponseBuilder::new()
                    .description(description)
                    .content("application/problem+json", content);
                operation.responses.responses.insert(status.into(), response.into());
            }
            if needs_token && !matches!(&**path, "/healthz" | "/readyz") {
                operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
            }
        }
    }
    api
}

fn table<'a>(names: impl Iterator<Item = &'a String>) -> Parameter {
    ParameterBuilder::new()
        .name("table")
        .parameter_in(ParameterIn::Path)
        .required(Required::True)
        .description(Some("A name in the settings."))
        .schema(Some(
            ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names.cloned())),
        ))
        .build()
}

fn reads(settings: &Settings) -> [(&'static str, HttpMethod, Operation); 5] {
    let server = match settings.reads.listen {
        Address::Tcp(address) => Some([Server::new(format!("http://{address}"))]),
        Address::Unix(_) => None,
    };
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
        let count = || ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(0)).into();
        let select = "The columns and links to give, as in `title,cast(name)`.";
        OperationBuilder::new()
            .tag("reads")
            .operation_id(Some(id))
            .summary(Some(summary))
            .servers(server.clone())
            .parameter(table(settings.tables.keys().chain(settings.documents.keys())))
            .parameter(
                parameter("select", ParameterIn::Query, select, String::schema())
                    .example(Some("*".into())),
            )
            .parameter(parameter(
                "limit",
                ParameterIn::Query,
                "The most rows of a list to give.",
                count(),
            ))
            .parameter(parameter(
                "offset",
                ParameterIn::Query,
                "How many rows of a list to pass over.",
                count(),
            ))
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
    let one = || {
        OneOfBuilder::new()
            .item(ObjectBuilder::new())
            .item(ArrayBuilder::new().items(ObjectBuilder::new()))
    };
    let batch = |id, summary| {
        let item = one().item(ObjectBuilder::new().schema_type(Type::Null));
        read(
            id,
            summary,
            "Answers in the order asked, with null for an absent row.",
            ArrayBuilder::new().items(item).into(),
        )
        .parameter(parameter(
            "partial",
            ParameterIn::Query,
            "Give each id a `status` and a `row` of its own.",
            bool::schema(),
        ))
    };
    let names = ResponseBuilder::new()
        .description("The names.")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Directory"))));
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
    let body = batch_body().property("partial", bool::schema());
    let body = RequestBodyBuilder::new()
        .required(Some(Required::True))
        .content("application/json", Content::new(Some(body)));
    [
        (
            "/v1/{table}/{id}",
            HttpMethod::Get,
            conditional(
                read("get_row", "One row, list or document.", "It is there.", one().into())
                    .parameter(id),
            )
            .build(),
        ),
        (
            "/v1/{table}",
            HttpMethod::Get,
            conditional(
                batch("get_rows", "Many of them.")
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
                "It is there.",
                one().into(),
            ))
            .build(),
        ),
        (
            "/v1/{table}/batch",
            HttpMethod::Post,
            batch("post_batch", "Many of them, with their ids in the body.")
                .request_body(Some(body.build()))
                .build(),
        ),
        (
            "/v1",
            HttpMethod::Get,
            OperationBuilder::new()
                .tag("reads")
                .operation_id(Some("get_directory"))
                .summary(Some("What may be read: names, keys, columns and links."))
                .servers(server.clone())
                .response("200", names)
                .build(),
        ),
    ]
}

fn list(item: RefOr<Schema>) -> ArrayBuilder {
    ArrayBuilder::new().items(item).max_items(Some(MAX_IDS))
}

pub(super) fn batch_body() -> ObjectBuilder {
    ObjectBuilder::new()
        .property("ids", list(Ref::from_schema_name("Id").into()))
        .required("ids")
        .additional_properties(Some(AdditionalProperties::FreeForm(false)))
        .examples([serde_json::json!({ "ids": [1, 2, 3] })])
}
