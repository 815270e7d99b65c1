//! Makes one document of a schema and its imports, in which every reference is a pointer into that document.
//!
//! So nothing is left to fetch, and what a reference can cost is known before any record meets it.

use std::collections::BTreeMap;

use cauce_record::text::quote;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::parse;
use crate::{Flaw, Import, Result};

/// The keywords that hold schemas by name, and those that hold no schema.
const BY_NAME: [&str; 6] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];
const DATA: [&str; 4] = ["const", "enum", "default", "examples"];
/// Those whose schemas apply to the same value as their own.
const IN_PLACE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
/// How many schemas may apply to one value, through how many others.
const APPLIED_MAX: usize = 1024;
const CHAIN_MAX: usize = 12;
/// The pointers to all its parts together.
const POINTER_BYTES_MAX: usize = 16 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'$').remove(b'~').remove(b'-').remove(b'_');

/// All by pointer.
#[derive(Default)]
struct Survey {
    /// Each schema, with the one that its references start from.
    bases: BTreeMap<String, String>,
    /// By `$id`, or the name of an import.
    resources: BTreeMap<String, String>,
    /// By base and name.
    anchors: BTreeMap<(String, String), String>,
    bytes: usize,
}

/// Also returns the pointer to each schema in it.
pub fn bundle(mut document: Value, imports: &[Import]) -> Result<(Value, Vec<String>)> {
    let mut survey = Survey::default();
    if document.is_object() {
        for (number, Import { name, text }) in imports.iter().enumerate() {
            let key = format!("cauce-import-{number}");
            let definitions = document.as_object_mut().map(|root| root.entry("$defs").or_insert(json!({})));
            let definitions = definitions.and_then(Value::as_object_mut).ok_or(Flaw::new("$defs is not an object"))?;
            survey.resources.insert((*name).to_owned(), format!("/$defs/{key}"));
            definitions.insert(key, parse(text.as_bytes())?);
        }
    }
    survey.visit(&document, String::new(), "")?;
    for (pointer, base) in &survey.bases {
        if let Some(Value::Object(schema)) = document.pointer_mut(pointer) {
            survey.rewrite(schema, pointer, base)?;
        }
    }
    for schema in survey.bases.keys().filter_map(|pointer| document.pointer(pointer)) {
        count_applied(&document, schema, 0, &mut 0)?;
    }
    Ok((document, survey.bases.into_keys().collect()))
}

/// What a schema of a bundle refers to.
pub fn target<'a>(document: &'a Value, schema: &Value) -> Option<&'a Value> {
    document.pointer(&percent_decode_str(schema.get("$ref")?.as_str()?.strip_prefix('#')?).decode_utf8().ok()?)
}

impl Survey {
    fn visit(&mut self, value: &Value, pointer: String, base: &str) -> Result<()> {
        self.bytes += pointer.len() + base.len();
        if self.bytes > POINTER_BYTES_MAX {
            return Err(Flaw::new("it has too many parts under long names: shorten those"));
        }
        let below = |pointer: &str, key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let (id, anchor) = (value["$id"].as_str().unwrap_or(""), value["$anchor"].as_str());
        let is_named = !id.is_empty() && !id.starts_with('#');
        let base =
            if is_named || self.resources.values().any(|it| *it == pointer) { &pointer } else { base }.to_owned();
        if is_named {
            self.resources.insert(id.trim_end_matches('#').to_owned(), pointer.clone());
        }
        if let Some(name) = anchor.or(id.strip_prefix('#')) {
            self.anchors.insert((base.clone(), name.to_owned()), pointer.clone());
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.visit(item, format!("{pointer}/{index}"), &base)?;
        }
        for (key, child) in value.as_object().into_iter().flatten().filter(|(key, _)| !DATA.contains(&key.as_str())) {
            match child.as_object().filter(|_| BY_NAME.contains(&key.as_str())) {
                Some(named) => {
                    named.iter().try_for_each(|(name, it)| self.visit(it, below(&below(&pointer, key), name), &base))?
                }
                None => self.visit(child, below(&pointer, key), &base)?,
            }
        }
        if value.is_object() || value.is_boolean() {
            self.bases.insert(pointer, base);
        }
        Ok(())
    }

    fn rewrite(&self, schema: &mut Map<String, Value>, pointer: &str, base: &str) -> Result<()> {
        if let Some(keyword) = ["$dynamicRef", "$recursiveRef"].into_iter().find(|&it| schema.contains_key(it)) {
            return Err(Flaw::new(format_args!("it uses {keyword}, which Cauce does not take: use $ref")));
        }
        if let Some(Value::String(reference)) = schema.get_mut("$ref") {
            let pointer = self.resolve(reference, base).ok_or_else(|| {
                let remedy = "remote references are never fetched, so register it and add it as a reference";
                Flaw::new(format_args!("it refers to {}, which is not in it: {remedy}", quote(reference)))
            })?;
            *reference = format!("#{}", utf8_percent_encode(&pointer, ESCAPED));
        }
        schema.retain(|key, _| !["$id", "$anchor"].contains(&key.as_str()) && (key != "$schema" || pointer.is_empty()));
        // Or adding such a field, which evolution allows, would refuse every producer that does not have it yet.
        let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let defaulted =
            Vec::from_iter(properties.filter(|(_, it)| it.get("default").is_some()).map(|(name, _)| json!(name)));
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|name| !defaulted.contains(name));
            if required.is_empty() {
                schema.remove("required");
            }
        }
        Ok(())
    }

    fn resolve(&self, reference: &str, base: &str) -> Option<String> {
        let (resource, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let base = if resource.is_empty() { base } else { self.resources.get(resource)? };
        let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
        match fragment.is_empty() || fragment.starts_with('/') {
            true => Some(format!("{base}{fragment}")).filter(|pointer| self.bases.contains_key(pointer)),
            false => self.anchors.get(&(base.to_owned(), fragment.into())).cloned(),
        }
    }
}

fn count_applied(document: &Value, schema: &Value, chain: usize, count: &mut usize) -> Result<()> {
    *count += 1;
    if chain > CHAIN_MAX || *count > APPLIED_MAX {
        return Err(Flaw::new(format_args!(
            "it applies over {APPLIED_MAX} schemas to one value, or a chain of over {CHAIN_MAX}: look for a circle of references"
        )));
    }
    let lists = IN_PLACE.iter().filter_map(|keyword| schema.get(keyword));
    let listed = lists.flat_map(|list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
    let dependent =
        ["dependentSchemas", "dependencies"].into_iter().filter_map(|keyword| schema.get(keyword)?.as_object());
    let mut applied = listed.chain(dependent.flat_map(Map::values)).chain(target(document, schema));
    applied.try_for_each(|schema| count_applied(document, schema, chain + 1, count))
}
