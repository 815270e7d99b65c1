//! Whether one JSON Schema allows all that another does.
//!
//! A writer is taken to send only the properties that it declares, and an old reader to skip those that it does not. Without that no
//! field could ever be added. What cannot be reasoned about, such as a pattern, must stay as it is.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Json, bundle::target};
use crate::evolution::Comparison;

const LOWER_BOUNDS: [&str; 6] =
    ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties", "minContains"];
const UPPER_BOUNDS: [&str; 6] =
    ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties", "maxContains"];
const OPAQUE: [&str; 20] = [
    "additionalItems",
    "contains",
    "contentEncoding",
    "contentMediaType",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "format",
    "if",
    "multipleOf",
    "not",
    "pattern",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];
const BRANCHES_MAX: usize = 256;

/// One way to satisfy a schema: all of these parts at once, with their references and choices followed.
#[derive(Clone, Default)]
struct Branch<'a> {
    /// `None` for any.
    of: Option<&'a str>,
    parts: Vec<&'a Value>,
}

#[derive(Clone, Copy)]
struct Pair<'a> {
    reader: &'a Value,
    writer: &'a Value,
}

impl Json {
    pub(crate) fn reads(&self, writer: &Self, comparison: &mut Comparison) {
        Pair { reader: &self.document, writer: &writer.document }.compare(
            &[&self.document],
            &[&writer.document],
            comparison,
        );
    }
}

impl<'a> Pair<'a> {
    /// Each side is all of its schemas at once.
    fn compare(self, reader: &[&'a Value], writer: &[&'a Value], comparison: &mut Comparison) {
        let identity =
            |schemas: &[&Value]| schemas.iter().fold(0_usize, |id, &it| id.rotate_left(17) ^ &raw const *it as usize);
        comparison.once((identity(reader), identity(writer)), |comparison| {
            let (Some(readable), Some(writable)) = (branches(self.reader, reader), branches(self.writer, writer))
            else {
                return comparison.breach("it has too many alternatives to compare");
            };
            for written in &writable {
                let suits = |read: &&Branch| {
                    read.of.is_none() || written.of.is_some_and(|of| narrower(read.of, of) == Some(of))
                };
                if !comparison.any(readable.iter().filter(suits), |it, read| self.compare_branch(read, written, it)) {
                    comparison.changed("its type", describe(&readable), describe(&writable));
                }
            }
        });
    }

    fn compare_branch(self, read: &Branch<'a>, written: &Branch<'a>, comparison: &mut Comparison) {
        match (read.values(), written.values()) {
            (Some(known), Some(values)) => {
                values.iter().filter(|it| !known.contains(it)).for_each(|value| comparison.unknown_symbol(value));
            }
            (Some(known), None) => comparison.changed("its values", json!(known), "any"),
            (None, _) => {}
        }
        for keyword in LOWER_BOUNDS.into_iter().chain(UPPER_BOUNDS).chain(OPAQUE) {
            let implies = |given: &Value, needed: &Value| match given.as_f64().zip(needed.as_f64()) {
                Some((given, needed)) if LOWER_BOUNDS.contains(&keyword) => given >= needed,
                Some((given, needed)) if UPPER_BOUNDS.contains(&keyword) => given <= needed,
                _ => given == needed,
            };
            for needed in read.all(keyword).filter(|needed| !written.all(keyword).any(|given| implies(given, needed))) {
                let given = written.all(keyword).next().map_or("none".to_owned(), Value::to_string);
                comparison.changed(&format!("its {keyword}"), needed, given);
            }
        }
        let tuples = read.all("items").filter(|items| items.is_array()).map(|items| ("items", items));
        for (keyword, needed) in
            OPAQUE.into_iter().flat_map(|it| read.all(it).map(move |needed| (it, needed))).chain(tuples)
        {
            if !self.refers_alike(needed) {
                comparison.breach(format_args!("what its {keyword} refers to has changed"));
            }
        }
        if written.of.is_none_or(|of| of == "array") {
            let [read, written] = [read, written].map(|branch| Vec::from_iter(branch.all("items")));
            match read.iter().chain(&written).any(|items| items.is_array()) {
                true if read != written => comparison.changed("its items", json!(read), json!(written)),
                true => {}
                false => comparison.in_items(|comparison| self.compare(&read, &written, comparison)),
            }
        }
        if written.of.is_none_or(|of| of == "object") {
            self.compare_properties(read, written, comparison);
        }
    }

    /// Whether the references within this lead to the same on both sides.
    fn refers_alike(self, value: &'a Value) -> bool {
        let (mut unread, mut followed) = (vec![value], BTreeSet::new());
        while let Some(value) = unread.pop() {
            unread.extend(value.as_array().into_iter().flatten());
            unread.extend(value.as_object().into_iter().flat_map(|object| object.values()));
            if let Some(read) = target(self.reader, value).filter(|_| followed.insert(value["$ref"].as_str())) {
                if target(self.writer, value) != Some(read) {
                    return false;
                }
                unread.push(read);
            }
        }
        true
    }

    fn compare_properties(self, read: &Branch<'a>, written: &Branch<'a>, comparison: &mut Comparison) {
        let (known, declared, sent) = (read.properties(), written.properties(), written.required());
        let [others_read, others_written] = [read, written].map(|it| Vec::from_iter(it.all("additionalProperties")));
        for name in read.required().difference(&sent) {
            match declared.contains_key(name) {
                true => comparison.in_field(name, |comparison| comparison.changed("it", "required", "optional")),
                false => comparison.lacking(name),
            }
        }
        for (name, schemas) in &declared {
            match known.get(name) {
                Some(known) => comparison.in_field(name, |comparison| self.compare(known, schemas, comparison)),
                // The brokers hold records to the new version, so they would refuse an old producer's.
                None if comparison.is_backward && others_read.iter().any(|it| **it == false) => {
                    comparison.removed(name)
                }
                None if comparison.is_backward && !comparison.is_additive => {
                    comparison.in_field(name, |comparison| self.compare(&others_read, schemas, comparison));
                }
                None => comparison.unknown(name),
            }
        }
        if comparison.is_backward || others_read.iter().any(|others| others.is_object()) {
            comparison.in_field("*", |comparison| self.compare(&others_read, &others_written, comparison));
        }
    }
}

impl<'a> Branch<'a> {
    fn all(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    fn properties(&self) -> BTreeMap<&'a str, Vec<&'a Value>> {
        let mut properties = BTreeMap::<_, Vec<_>>::new();
        for (name, schema) in self.all("properties").filter_map(Value::as_object).flatten() {
            properties.entry(name.as_str()).or_default().push(schema);
        }
        properties
    }

    fn required(&self) -> BTreeSet<&'a str> {
        self.all("required").filter_map(Value::as_array).flatten().filter_map(Value::as_str).collect()
    }

    /// Unless it allows any of its type.
    fn values(&self) -> Option<Vec<&'a Value>> {
        let lists = self.all("enum").filter_map(Value::as_array).map(Vec::from_iter);
        let lists = lists.chain(self.all("const").map(|value| vec![value]));
        lists.reduce(|kept, list| kept.into_iter().filter(|value| list.contains(value)).collect())
    }
}

/// `None` if there are too many.
fn branches<'a>(document: &'a Value, schemas: &[&'a Value]) -> Option<Vec<Branch<'a>>> {
    schemas.iter().try_fold(vec![Branch::default()], |branches, schema| narrow(document, branches, schema))
}

/// The branches that also satisfy `schema`. Bundling has bounded how far this recurses.
fn narrow<'a>(document: &'a Value, mut branches: Vec<Branch<'a>>, schema: &'a Value) -> Option<Vec<Branch<'a>>> {
    if *schema == false {
        return Some(Vec::new());
    }
    branches.iter_mut().for_each(|branch| branch.parts.push(schema));
    if let Some(given) = schema.get("type") {
        let types = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        let typed = |branch: Branch<'a>| {
            let types = types.iter().filter_map(Value::as_str).filter_map(move |of| narrower(branch.of, of));
            types.map(move |of| Branch { of: Some(of), parts: branch.parts.clone() })
        };
        branches = branches.into_iter().flat_map(typed).collect();
    }
    for part in schema["allOf"].as_array().into_iter().flatten().chain(target(document, schema)) {
        branches = narrow(document, branches, part)?;
    }
    for choices in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()) {
        let chosen = choices.iter().map(|choice| narrow(document, branches.clone(), choice));
        branches = chosen.collect::<Option<Vec<_>>>()?.concat();
    }
    (branches.len() <= BRANCHES_MAX).then_some(branches)
}

/// The type that is both, if there is one.
fn narrower<'a>(one: Option<&str>, other: &'a str) -> Option<&'a str> {
    match (one.unwrap_or(other), other) {
        ("number", "integer") | ("integer", "number") => Some("integer"),
        (one, other) => (one == other).then_some(other),
    }
}

fn describe(branches: &[Branch]) -> String {
    let types = BTreeSet::from_iter(branches.iter().map(|branch| branch.of.unwrap_or("any")));
    if types.is_empty() { "nothing".to_owned() } else { Vec::from_iter(types).join(" or ") }
}
