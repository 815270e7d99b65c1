//! Which topics a function reads, writes and looks things up in, and what its code calls them.

use std::collections::BTreeSet;

use cauce_proto::{
    Error, Reason, Result,
    internal::{Binding, FunctionRecord},
    v1::{DeployFunctionRequest, Right},
};

use super::{check_name, topics};
use crate::{catalog::Catalog, security::Need};

/// Of each kind.
const BINDINGS_MAX: usize = 16;
/// Every task follows each of them.
const TABLE_PARTITIONS_MAX: usize = 256;

/// Each text is `TOPIC` or `NAME=TOPIC`. `what` is an input, output or table.
pub fn parse(catalog: &Catalog, what: &str, texts: &[String]) -> Result<Vec<Binding>> {
    if texts.len() > BINDINGS_MAX {
        return Err(Error::invalid(format_args!("a function has at most {BINDINGS_MAX} {what}s: split it in two")));
    }
    let parse = |text: &String| {
        let (alias, name) = split(text);
        let topic = catalog.topic(name)?.id;
        check_name(&format!("function's {what}"), alias).map(|()| Binding {
            topic,
            name: name.to_owned(),
            alias: alias.to_owned(),
        })
    };
    texts.iter().map(parse).collect()
}

/// For the topics that the request names.
pub fn needs(request: &DeployFunctionRequest) -> Vec<Need> {
    let topic = |text: &String| split(text).1.to_owned();
    let reads = request.inputs.iter().chain(&request.tables).map(topic).map(Need::Records);
    reads.chain(request.outputs.iter().map(|text| Need::Topic(Right::Write, topic(text)))).collect()
}

fn split(text: &str) -> (&str, &str) {
    text.split_once('=').unwrap_or((text, text))
}

/// The inputs of a new function.
pub fn inputs(catalog: &Catalog, request: &DeployFunctionRequest) -> Result<Vec<Binding>> {
    let inputs = parse(catalog, "input", &request.inputs)?;
    let first = inputs.first().ok_or(Error::invalid("a new function needs a topic to read: give it an input"))?;
    let partitions = |input: &Binding| catalog.topics[&input.topic].partitions.len();
    if let Some(other) = inputs.iter().find(|other| partitions(other) != partitions(first)) {
        return Err(Error::invalid(format_args!(
            "inputs must be co-partitioned, and {} has {} partitions while {} has {}: re-key one into a topic like the other",
            first.name,
            partitions(first),
            other.name,
            partitions(other)
        )));
    }
    Ok(inputs)
}

/// Takes over those that are given.
pub fn change(catalog: &Catalog, function: &mut FunctionRecord, request: &DeployFunctionRequest) -> Result<()> {
    let given = parse(catalog, "input", &request.inputs)?;
    let deployed = || function.inputs.iter().map(|input| input.topic);
    if !given.is_empty() && BTreeSet::from_iter(given.iter().map(|input| input.topic)) != deployed().collect() {
        let (name, topics) =
            (&function.name, Vec::from_iter(function.inputs.iter().map(|input| &*input.name)).join(", "));
        return Err(Error::invalid(format_args!(
            "the offsets and state of {name} belong to the topic {topics} that it was deployed on: \
             delete the function first, or deploy under another name"
        )));
    }
    for (renamed, _) in given.into_iter().zip(&request.inputs).filter(|(_, text)| text.contains('=')) {
        function
            .inputs
            .iter_mut()
            .filter(|input| input.topic == renamed.topic)
            .for_each(|input| input.alias = renamed.alias.clone());
    }
    if !request.outputs.is_empty() {
        function.outputs = parse(catalog, "output", &request.outputs)?;
    }
    if !request.tables.is_empty() || request.clear_tables {
        function.tables = parse(catalog, "table", &request.tables)?;
    }
    Ok(())
}

/// The id and name of each topic that it uses.
pub fn topics_of(function: &FunctionRecord) -> impl Iterator<Item = (u64, &str)> {
    let inputs = function.inputs.iter().map(|input| (input.topic, input.name.as_str()));
    inputs.chain(function.outputs.iter().chain(&function.tables).map(|bound| (bound.topic, bound.name.as_str())))
}

pub fn check_exist(catalog: &Catalog, function: &FunctionRecord) -> Result<()> {
    let Some((id, name)) = topics_of(function).find(|(id, _)| !catalog.topics.contains_key(id)) else { return Ok(()) };
    let remedy = match function {
        _ if function.inputs.iter().any(|input| input.topic == id) => "delete the function too",
        _ if function.outputs.iter().any(|output| output.topic == id) => "deploy it again, naming an output",
        _ => "deploy it again, naming a table",
    };
    Err(Error::new(
        Reason::NotFound,
        format_args!("the topic {name} of function {} was deleted: {remedy}", function.name),
    ))
}

pub fn check(catalog: &Catalog, function: &FunctionRecord) -> Result<()> {
    check_exist(catalog, function)?;
    check_distinct("inputs have the topic", function.inputs.iter().map(|input| &input.name))?;
    check_names(function)?;
    function.outputs.iter().try_for_each(|output| topics::check_writable(&catalog.topics[&output.topic]).map(drop))?;
    let tables = || function.tables.iter().map(|table| &catalog.topics[&table.topic]);
    if let Some(topic) = tables().find(|topic| !topic.compact) {
        return Err(Error::invalid(format_args!(
            "a table's topic must keep the latest record of each key, and {0} is not compacted: create it with --compact",
            topic.name
        )));
    } else if tables().map(|topic| topic.partitions.len()).sum::<usize>() > TABLE_PARTITIONS_MAX {
        return Err(Error::invalid(format_args!(
            "a function's tables have at most {TABLE_PARTITIONS_MAX} partitions in all: use topics with fewer"
        )));
    }
    check_cycles(catalog, function)
}

pub fn check_names(function: &FunctionRecord) -> Result<()> {
    check_distinct("inputs have the name", function.inputs.iter().map(|input| &input.alias))?;
    check_distinct("outputs have the name", function.outputs.iter().map(|output| &output.alias))?;
    check_distinct("tables have the name", function.tables.iter().map(|table| &table.alias))
}

fn check_distinct<'a>(what: &str, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    names
        .find(|&name| !seen.insert(name))
        .map_or(Ok(()), |name| Err(Error::invalid(format_args!("two {what} {name}: change one"))))
}

/// A table closes no cycle, since a change to it runs nothing.
fn check_cycles(catalog: &Catalog, function: &FunctionRecord) -> Result<()> {
    let mut reached = BTreeSet::new();
    let written = |function: &FunctionRecord| {
        Vec::from_iter(function.outputs.iter().map(|output| output.topic).chain([function.dead_letter_topic]))
    };
    let mut frontier = written(function);
    while let Some(topic) = frontier.pop() {
        if let Some(input) = function.inputs.iter().find(|input| input.topic == topic) {
            return Err(Error::invalid(format_args!(
                "what {} writes would come back to its input {}, for ever: choose another output",
                function.name, input.name
            )));
        }
        let readers = catalog.functions.values().filter(|other| other.inputs.iter().any(|input| input.topic == topic));
        frontier.extend(readers.flat_map(|reader| written(reader)).filter(|&next| reached.insert(next)));
    }
    Ok(())
}
