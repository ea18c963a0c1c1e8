//! The file's JSON Schema. `file.rs` gives its maps, and this the values in them.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::file::{File, Pair};
use super::rate::{Amount, Part, Speed, Time, WrittenFrequency, WrittenWatermark};
use super::scalar::{Between, List, OrShort, Scalar};

/// In draft 7, which most editors know.
pub fn schema() -> String {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>();
    schema.insert("title".into(), "kafka-enforcer's configuration".into());
    format!("{:#}\n", schema.to_value())
}

macro_rules! inline_schema {
    ([$($generics:tt)*] $kind:ty, $generator:pat => $($schema:tt)*) => {
        impl<$($generics)*> JsonSchema for $kind {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($($schema)*)
            }
        }
    };
}

fn number_with(units: &str) -> String {
    format!(r"^\s*[0-9.][0-9._e+]*\s*({units})?\s*$")
}

const RATE_UNITS: &str = r"([kKmMgG]i?)?(B|[bB][iI][tT])\s*/\s*s|([kKMG]i?)?bps";

inline_schema!([] Scalar<String>, _ => { "type": ["string", "number", "boolean"] });
inline_schema!([] Scalar<bool>, _ => { "enum": [true, false, "true", "false"] });
inline_schema!([const MIN: i32, const MAX: i32] Scalar<Between<MIN, MAX>>, _ => {
    "type": ["integer", "string"], "minimum": MIN, "maximum": MAX, "pattern": "^-?[0-9]+$"
});
inline_schema!([] Scalar<Speed>, _ => {
    "type": ["string", "number"], "pattern": number_with(RATE_UNITS) + "|^auto$", "examples": ["10 Gbit/s", "auto"]
});
inline_schema!([] Scalar<Part>, _ => {
    "type": ["string", "number"], "pattern": number_with(&format!("{RATE_UNITS}|%")), "examples": ["10 MB/s", "20%"]
});
inline_schema!([] Scalar<Amount>, _ => {
    "type": ["string", "number"], "pattern": number_with("([kKmMgG]i?)?B"), "examples": ["10 MB"]
});
inline_schema!([] Scalar<WrittenFrequency>, _ => {
    "type": ["string", "number"], "pattern": number_with(r"/\s*(s|sec|min|h)"), "examples": ["500/s"]
});
inline_schema!([] Scalar<WrittenWatermark>, _ => {
    "type": "string", "pattern": number_with("%|([kKmMgG]i?)?B"), "examples": ["15%", "50 GB"]
});
inline_schema!([] Scalar<Time>, _ => { "type": "string", "examples": ["20ms", "30s"] });
inline_schema!([T: JsonSchema] List<T>, all => {
    "anyOf": [all.subschema_for::<T>(), { "type": ["array", "null"], "items": all.subschema_for::<T>() }]
});
inline_schema!([T: JsonSchema, S: JsonSchema] OrShort<T, S>, all => {
    "anyOf": [all.subschema_for::<S>(), all.subschema_for::<T>()]
});
// The derived one would lack the aliases.
inline_schema!([T: JsonSchema] Pair<T>, all => {
    "type": "object",
    "properties": { "produce": {}, "fetch": {}, "in": {}, "out": {} },
    "propertyNames": { "enum": ["produce", "fetch", "in", "out"] },
    "patternProperties": { ".": all.subschema_for::<T>() }
});
