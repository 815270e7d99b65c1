//! `cauce function`

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use cauce_client::{
    Client, Deployment,
    v1::{Function, Hold},
};
use serde_json::{Value, json};

use super::group;
use crate::{
    args,
    output::{Output, cell, confirm, inert, note},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a function, or upgrade it keeping its offsets, its state and the options not given
    Deploy(Box<Deploy>),
    /// List the functions
    List,
    /// Show a function's deployment and progress
    Describe { name: String },
    /// Stop a function from taking input
    Pause { name: String },
    /// Let a function take input again
    Resume { name: String },
    /// Delete a function with its offsets, state and dead letters
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Deploy {
    /// Also the name of its group
    name: String,
    /// A .wasm file, as `cargo build --target wasm32-unknown-unknown` makes it. An upgrade may leave it out
    module: Option<PathBuf>,
    /// The topic to read
    #[arg(long, value_name = "TOPIC")]
    input: Option<String>,
    /// The topic to write
    #[arg(long, value_name = "TOPIC")]
    output: Option<String>,
    /// Where a new function begins
    #[arg(long, value_enum, default_value = "earliest")]
    from: args::Beginning,
    /// A setting for the function's own code; repeat it for each
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// Remove a setting
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// The most memory for each task [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    max_memory: Option<u64>,
    /// The most processor time for one record [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_record_time: Option<Duration>,
    #[command(flatten)]
    retries: args::Retries,
    /// What waits while a record is retried [default: partition]
    #[arg(long, value_enum, value_name = "WHAT")]
    hold: Option<Held>,
    /// With --hold key, the most records that each task holds back [default: 10000]
    #[arg(long, value_name = "N")]
    max_held: Option<u32>,
    /// Pause after this many dead letters in a row on one task, or never with 0 [default: 100]
    #[arg(long, value_name = "N")]
    pause_after: Option<u32>,
}

#[derive(Clone, clap::ValueEnum)]
enum Held {
    /// All later records of its partition
    Partition,
    /// Only the later records with its key
    Key,
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Deploy(deploy) => {
            let function = client.deploy_function(deploy.into_deployment()?).await?;
            let Function { name, version, tasks, .. } = &function;
            if function.paused.is_some() {
                note(format_args!("warning: it is still paused: run `cauce function resume {name}`"));
            }
            out.show(&to_json(&function), format_args!("Deployed function {name}: version {version}, tasks {tasks}."))
        }
        Command::List => {
            let mut functions = Vec::new();
            for function in client.list_functions().await? {
                let mut value = to_json(&function);
                // One whose tasks have no majority is still listed.
                let group = client.describe_group(&function.name).await.ok();
                (value["state"], value["lag"]) =
                    (group.as_ref().map_or("unavailable", group::state).into(), group.map(|group| group.lag).into());
                functions.push(value);
            }
            let titles = ["NAME", "VERSION", "INPUTS", "OUTPUTS", "STATE", "LAG"];
            out.list(&functions, titles, |function| titles.map(|title| cell(&function[title.to_lowercase()])))
        }
        Command::Describe { name } => {
            let (function, group) = (client.describe_function(&name).await?, client.describe_group(&name).await?);
            let mut value = to_json(&function);
            (value["state"], value["group"]) = (group::state(&group).into(), group::to_json(&group));
            out.show(&value, format_args!("{}\n{}", to_text(&function), group::to_text(&group)))
        }
        Command::Pause { name } => {
            client.pause_function(&name).await?;
            out.show(&json!({"name": name}), format_args!("Paused function {name}."))
        }
        Command::Resume { name } => {
            client.resume_function(&name).await?;
            out.show(&json!({"name": name}), format_args!("Resumed function {name}."))
        }
        Command::Delete { name, force } => {
            confirm(force, format_args!("function {name} with its offsets, state and dead letters"))?;
            client.delete_function(&name).await?;
            out.show(&json!({"name": name}), format_args!("Deleted function {name}."))
        }
    }
}

impl Deploy {
    fn into_deployment(self) -> Result<Deployment> {
        let mut deployment =
            Deployment::new(self.name).memory_bytes_max(self.max_memory).record_time_max(self.max_record_time);
        if let Some(path) = self.module {
            let wasm = fs::read(&path).with_context(|| format!("cannot read the module {}", path.display()))?;
            ensure!(!wasm.is_empty(), "{} is empty, and so not WebAssembly: build it again", path.display());
            deployment = deployment.module(wasm);
        }
        deployment = self.input.into_iter().fold(deployment, Deployment::input);
        deployment = self.output.into_iter().fold(deployment, Deployment::output);
        deployment = self.unset.into_iter().fold(deployment, Deployment::unset);
        deployment = self.set.into_iter().fold(deployment, |deployment, (name, value)| deployment.set(name, value));
        let hold = self
            .hold
            .map_or(Hold::Unspecified, |held| if matches!(held, Held::Key) { Hold::Key } else { Hold::Partition });
        deployment = deployment.retries(self.retries.into()).hold(hold).held_max(self.max_held);
        Ok(deployment.dead_letter_run_max(self.pause_after).from(self.from.into()))
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

fn to_json(function: &Function) -> Value {
    json!({
        "name": function.name,
        "id": function.id,
        "version": function.version,
        "module_sha256": function.module_sha256,
        "inputs": function.inputs,
        "outputs": function.outputs,
        "settings": function.settings,
        "memory_bytes_max": function.memory_bytes_max,
        "record_ms_max": function.record_ms_max,
        "retries": function.retries.map(group::retries_to_json),
        "hold": if function.hold() == Hold::Key { "key" } else { "partition" },
        "held_max": function.held_max,
        "dead_letter_run_max": function.dead_letter_run_max,
        "tasks": function.tasks,
        "paused": function.paused,
    })
}

fn to_text(function: &Function) -> String {
    let Function { name, version, module_sha256, record_ms_max, .. } = function;
    let (inputs, outputs, memory) =
        (function.inputs.join(", "), function.outputs.join(", "), ByteSize(function.memory_bytes_max));
    let settings: Vec<_> = function.settings.iter().map(|(name, value)| inert(&format!("{name}={value}"))).collect();
    let retries = group::retries_to_text(function.retries.unwrap_or_default());
    let hold = if function.hold() == Hold::Key {
        format!("the key, up to {} records", function.held_max)
    } else {
        "the partition".into()
    };
    let pause = match function.dead_letter_run_max {
        0 => String::new(),
        count => format!("; it pauses after {count} dead letters in a row"),
    };
    format!(
        "Function  {name}, version {version}\nModule    sha256 {module_sha256}\nInput     {inputs}\nOutput    {outputs}\n\
         Settings  {}\nLimits    {memory} for each task, {record_ms_max} ms for each record\n\
         Retries   {retries}, holding back {hold}{pause}\n",
        settings.join(" ")
    )
}
