//! Avro schemas as JSON. arrow-avro wants each named type defined where it is first used, which
//! neither a registry's references nor a choice of fields leaves true.

use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use arrow_avro::schema::AvroSchema;
use serde_json::{Value, json};

use crate::format::RecordFormat;
use crate::format::registry::Resolved;

const DEEPEST: usize = 32;
const MOST_TYPES: usize = 100_000;
const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

pub struct Schema {
    /// A record, with full names throughout and every named type within it only named.
    root: Value,
    definitions: HashMap<String, Value>,
}

impl Schema {
    /// From the file that the options name, or else from the columns, as Flink does.
    pub fn declared(format: &RecordFormat, columns: &arrow::datatypes::Schema) -> Result<Self> {
        let text = match format.options.text(&format.option("schema"))? {
            Some(path) => std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?,
            None => AvroSchema::try_from(columns)?.json_string,
        };
        Self::parse(&text, [])
    }

    pub fn registered(schema: &Resolved) -> Result<Self> {
        Self::parse(&schema.text, schema.references.values())
    }

    pub fn of_file(bytes: impl Read) -> Result<Self> {
        Ok(super::Container::open(BufReader::new(bytes))?.1)
    }

    pub fn parse<'a>(text: &str, references: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let mut definitions = HashMap::new();
        let mut parse = |text: &str| -> Result<Value> {
            let mut value = serde_json::from_str(text).context("the Avro schema is not JSON")?;
            lift(&mut value, "", &mut definitions);
            Ok(value)
        };
        references.into_iter().try_for_each(|text| parse(text).map(drop))?;
        let name = parse(text)?;
        let root = name.as_str().and_then(|name| definitions.get(name)).filter(|root| root["fields"][0].is_object());
        Ok(Self { root: root.context("the Avro schema is not a record with fields")?.clone(), definitions })
    }

    fn fields(&self) -> &[Value] {
        self.root["fields"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn field_names(&self) -> Vec<String> {
        self.fields().iter().map(|field| field["name"].as_str().unwrap_or_default().to_owned()).collect()
    }

    pub fn whole(&self) -> Result<AvroSchema> {
        self.only(&Vec::from_iter(0..self.fields().len()))
    }

    pub fn only(&self, fields: &[usize]) -> Result<AvroSchema> {
        let mut root = self.root.clone();
        root["fields"] = fields.iter().map(|&index| self.fields()[index].clone()).collect();
        if fields.is_empty() {
            // arrow-avro cannot count the rows of no columns.
            root["fields"] = json!([{"name": "_samestream_nothing", "type": "null", "default": null}]);
        }
        self.check(&root, 0, &mut 0)?;
        self.inline(&mut root, &mut HashSet::new());
        Ok(AvroSchema::new(root.to_string()))
    }

    /// Fields that have no SQL type are left out.
    pub fn columns(&self, zone: &Option<Arc<str>>) -> Result<Fields> {
        let whole = self.whole()?;
        Ok(declarable(super::start(&whole, &whole)?.schema().fields(), zone))
    }

    /// Refuses what would take without bound to decode. Returns whether a value takes any bytes.
    fn check(&self, value: &Value, depth: usize, types: &mut usize) -> Result<bool> {
        *types += 1;
        ensure!(depth <= 2 * DEEPEST, "the Avro schema holds itself, or is nested over {DEEPEST} deep");
        ensure!(*types <= MOST_TYPES, "the Avro schema has over {MOST_TYPES} types once written out");
        if let Some(name) = value.as_str() {
            return match self.definitions.get(name) {
                Some(definition) => self.check(definition, depth, types),
                None if PRIMITIVES.contains(&name) => Ok(name != "null"),
                None => bail!("the Avro schema does not define `{name}`"),
            };
        }
        let mut has_bytes = value["type"] != "record" && value["type"] != "null" && value["size"] != 0;
        for child in children(&mut value.clone()) {
            let own = self.check(child, depth + 1, types)?;
            ensure!(own || value["type"] != "array", "the Avro schema has an array of nothing");
            has_bytes |= own;
        }
        Ok(has_bytes)
    }

    fn inline(&self, value: &mut Value, defined: &mut HashSet<String>) {
        if let Some((name, definition)) = value.as_str().and_then(|name| self.definitions.get_key_value(name))
            && defined.insert(name.clone())
        {
            *value = definition.clone();
        }
        children(value).into_iter().for_each(|child| self.inline(child, defined));
    }
}

/// The types directly within a type.
fn children(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(branches) => branches.iter_mut().collect(),
        Value::Object(object) => {
            Vec::from_iter(object.iter_mut().flat_map(|(key, child)| match (key.as_str(), child) {
                ("fields", Value::Array(fields)) => {
                    fields.iter_mut().filter_map(|field| field.get_mut("type")).collect()
                }
                ("items" | "values", child) => vec![child],
                _ => Vec::new(),
            }))
        }
        _ => Vec::new(),
    }
}

/// Moves named types to `definitions`, and leaves their full names.
fn lift(value: &mut Value, namespace: &str, definitions: &mut HashMap<String, Value>) {
    let full = |name: &str, space: &str| match name.contains('.') || space.is_empty() || PRIMITIVES.contains(&name) {
        true => name.to_owned(),
        false => format!("{space}.{name}"),
    };
    if let Some(name) = value.as_str() {
        return *value = json!(full(name, namespace));
    }
    // As a plain string it stays text, where arrow-avro would make bytes of it.
    if value["logicalType"] == "uuid" && value["type"] == "string" {
        return *value = json!("string");
    }
    let name = value["name"].as_str().map(|name| full(name, value["namespace"].as_str().unwrap_or(namespace)));
    let within = name.as_ref().map_or(namespace, |name| name.rsplit_once('.').map_or("", |(space, _)| space));
    children(value).into_iter().for_each(|child| lift(child, within, definitions));
    if let (Some(name), Some(object)) = (name, value.as_object_mut()) {
        // Defaults matter only between schemas, and writers' own are often ill-formed.
        let fields = object.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
        fields.filter_map(Value::as_object_mut).for_each(|field| drop(field.remove("default")));
        object.extend([("name".into(), json!(name)), ("namespace".into(), json!(""))]);
        definitions.insert(name.clone(), std::mem::replace(value, json!(name)));
    }
}

fn declarable(fields: &Fields, zone: &Option<Arc<str>>) -> Fields {
    fields.iter().filter_map(|field| Some(Field::new(field.name(), sql_type(field.data_type(), zone)?, true))).collect()
}

fn sql_type(found: &DataType, zone: &Option<Arc<str>>) -> Option<DataType> {
    use DataType as T;
    Some(match found {
        T::Boolean | T::Int32 | T::Int64 | T::Float32 | T::Float64 | T::Date32 | T::Decimal128(..) => found.clone(),
        T::Utf8 | T::Utf8View | T::Dictionary(..) | T::Time32(_) | T::Time64(_) => T::Utf8View,
        T::Timestamp(TimeUnit::Second, _) => T::Timestamp(TimeUnit::Millisecond, zone.clone()),
        T::Timestamp(unit, _) => T::Timestamp(*unit, zone.clone()),
        T::Struct(fields) => T::Struct(Some(declarable(fields, zone)).filter(|fields| !fields.is_empty())?),
        T::List(item) => T::new_list(sql_type(item.data_type(), zone)?, true),
        T::Map(entries, _) if let T::Struct(pair) = entries.data_type() => {
            let value = Field::new("value", sql_type(pair[1].data_type(), zone)?, true);
            T::Map(
                Arc::new(Field::new_struct("entries", vec![Field::new("key", T::Utf8View, false), value], false)),
                false,
            )
        }
        _ => return None,
    })
}
