//! The bodies whose descriptions can't be derived from their types.

use utoipa::openapi::schema::{AdditionalProperties, AnyOfBuilder, SchemaType};
use utoipa::openapi::{AllOfBuilder, ArrayBuilder, ObjectBuilder, Ref, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// A number or a string; for a composite key, an array of them. Null finds no row.
pub struct Id;

impl PartialSchema for Id {
    fn schema() -> RefOr<Schema> {
        let part = || {
            ObjectBuilder::new().schema_type(SchemaType::from_iter([
                Type::Number,
                Type::String,
                Type::Boolean,
                Type::Null,
            ]))
        };
        utoipa::openapi::OneOfBuilder::new()
            .item(part())
            .item(ArrayBuilder::new().items(part()))
            .into()
    }
}

impl ToSchema for Id {}

/// A derived schema would allow other members beside the one, and `"persist": false`.
pub struct Expiry;

impl PartialSchema for Expiry {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .description(Some("Exactly one of the three."))
            .property("ttl_ms", f64::schema())
            .property("expire_at_ms", f64::schema())
            .property(
                "persist",
                ObjectBuilder::new().schema_type(Type::Boolean).enum_values(Some([true])),
            )
            .additional_properties(Some(AdditionalProperties::FreeForm(false)))
            .min_properties(Some(1))
            .max_properties(Some(1))
            .into()
    }
}

impl ToSchema for Expiry {}

/// A warm-up where there are several tables: with ids, it must say whose they are.
pub fn warmup_among_tables() -> RefOr<Schema> {
    let no_ids = ObjectBuilder::new().property("ids", ObjectBuilder::new().schema_type(Type::Null));
    let named = ObjectBuilder::new().property("table", String::schema()).required("table");
    let either = Schema::AnyOf(AnyOfBuilder::new().item(no_ids).item(named).build());
    AllOfBuilder::new().item(Ref::from_schema_name("Warmup")).item(either).into()
}
