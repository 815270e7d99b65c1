//! `cauce function`

mod backtest;
pub mod deploy;
pub mod describe;
mod logs;
mod project;
mod shadow;
mod trial;

use anyhow::Result;
use cauce_client::v1::Function;
use serde_json::json;

use super::group;
use crate::{
    contexts::Target,
    output::{Output, cell, confirm, note},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a folder with a function to start from, its tests and the SDK
    New(project::New),
    /// Compile the function in a folder to a .wasm file
    Build(project::Build),
    /// Run a module over files of records, with production's limits and no cluster
    Test(Box<trial::Args>),
    /// Run a module over topics' history, touching nothing that is live
    Backtest(Box<backtest::Args>),
    /// Create a function, or upgrade it keeping its offsets, its state and the options not given
    Deploy(Box<deploy::Args>),
    /// Run a candidate beside a function, on a fork of its state and with its outputs kept apart
    Shadow(Box<shadow::Args>),
    /// Compare a function with its shadow, record by record
    Diff { name: String },
    /// Make the shadow, with its state, the function's next version
    Promote {
        name: String,
        /// Even if it has failed on some events, which its state then lacks
        #[arg(long)]
        force: bool,
    },
    /// List the functions
    List,
    /// Show a function's deployment and progress
    Describe { name: String },
    /// Print what a function has printed lately
    Logs(logs::Args),
    /// List a function's latest versions, and where each took over
    History { name: String },
    /// Deploy an earlier version's module, settings and options again. Offsets and state stay as they are
    Rollback {
        name: String,
        /// One that `history` lists [default: the one before the present]
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
    },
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

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    let client = target.connect();
    match command {
        Command::New(new) => project::new(new, out),
        Command::Build(build) => project::build(build, out),
        Command::Test(args) => trial::run(*args, out),
        Command::Deploy(args) => deployed(&client.await?.deploy_function(args.into_deployment()?).await?, out),
        Command::Backtest(args) => backtest::run(*args, &client.await?, out).await,
        Command::Shadow(args) => shadow::run(*args, &client.await?, out).await,
        Command::Diff { name } => shadow::diff(&name, &client.await?, out).await,
        Command::Promote { name, force } => deployed(&client.await?.promote_shadow(&name, force).await?, out),
        Command::Rollback { name, to } => deployed(&client.await?.roll_back_function(&name, to).await?, out),
        Command::List => {
            let (client, mut functions) = (client.await?, Vec::new());
            for function in client.list_functions().await? {
                let mut value = describe::to_json(&function);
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
            let client = client.await?;
            let (function, group) = (client.describe_function(&name).await?, client.describe_group(&name).await?);
            let mut value = describe::to_json(&function);
            (value["state"], value["group"]) = (group::state(&group).into(), group::to_json(&group));
            out.show(&value, format_args!("{}\n{}", describe::to_text(&function), group::to_text(&group)))
        }
        Command::Logs(args) => logs::run(args, &client.await?, out).await,
        Command::History { name } => describe::history(client.await?.function_versions(&name).await?, out),
        Command::Pause { name } => {
            client.await?.pause_function(&name).await?;
            out.show(&json!({"name": name}), format_args!("Paused function {name}."))
        }
        Command::Resume { name } => {
            client.await?.resume_function(&name).await?;
            out.show(&json!({"name": name}), format_args!("Resumed function {name}."))
        }
        Command::Delete { name, force } => {
            let client = client.await?;
            confirm(force, format_args!("function {name} with its offsets, state and dead letters"))?;
            client.delete_function(&name).await?;
            out.show(&json!({"name": name}), format_args!("Deleted function {name}."))
        }
    }
}

fn deployed(function @ Function { name, version, tasks, restores, .. }: &Function, out: Output) -> Result<()> {
    if function.paused.is_some() {
        note(format_args!("warning: it is still paused: run `cauce function resume {name}`"));
    }
    let like = restores.map(|earlier| format!(" (as version {earlier} was)")).unwrap_or_default();
    out.show(
        &describe::to_json(function),
        format_args!("Deployed function {name}: version {version}{like}, tasks {tasks}."),
    )
}
