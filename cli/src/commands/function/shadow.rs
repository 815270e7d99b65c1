//! `cauce function shadow` and `diff`

use std::path::PathBuf;

use anyhow::Result;
use cauce_client::{
    Client, Deployment,
    v1::{Shadow, ShadowTask},
};
use serde_json::{Value, json};

use super::{
    deploy::{Options, read_module},
    describe,
};
use crate::{
    emitted,
    output::{Output, confirm_on_terminal, counted, inert, note},
};

#[derive(clap::Args)]
#[group(id = "shadow")]
#[command(
    after_help = "It takes the place of any other shadow. Deploying, rolling back or resetting the function drops it."
)]
pub struct Args {
    name: String,
    /// The candidate's .wasm file [default: the function's own, to try other settings]
    module: Option<PathBuf>,
    /// Remove a setting
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Drop the shadow with its state instead
    #[arg(long, conflicts_with_all = ["module", "unset", "Options"])]
    drop: bool,
    /// Do not ask before dropping it
    #[arg(long, requires = "drop")]
    force: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(Args { name, module, unset, drop, force, options }: Args, client: &Client, out: Output) -> Result<()> {
    if drop {
        confirm_on_terminal(force, format_args!("the shadow of {name} with its state"))?;
        client.drop_shadow(&name).await?;
        return out.show(&json!({"name": name}), format_args!("Dropped the shadow of {name}."));
    }
    let deployment =
        Deployment::new(&name).module(module.map(|path| read_module(&path)).transpose()?.unwrap_or_default());
    let shadow = client.deploy_shadow(options.apply(unset.into_iter().fold(deployment, Deployment::unset))).await?;
    let offsets = Vec::from_iter(shadow.tasks.iter().flat_map(|task| &task.fork_offsets).map(u64::to_string)).join(",");
    let text = format!("A shadow follows {name} from the offsets {offsets:.200}. See `cauce function diff {name}`.");
    out.show(&survey(&shadow, json!({})), text)
}

pub async fn diff(name: &str, client: &Client, out: Output) -> Result<()> {
    let mut shadow = client.diff_shadow(name).await?;
    let (value, text) = emitted::comparison(client, shadow.comparison.take().unwrap_or_default()).await?;
    out.show(&survey(&shadow, value), text)
}

/// Adds what is known of the shadow itself, and warns of tasks that the comparison does not cover.
fn survey(Shadow { function, tasks, .. }: &Shadow, mut value: Value) -> Value {
    for ShadowTask { partition, fork_offsets, stopped, .. } in tasks {
        match stopped {
            Some(why) => note(format_args!("warning: the shadow of partition {partition} has stopped: {}", inert(why))),
            None if fork_offsets.is_empty() => {
                note(format_args!("note: the state of partition {partition} is still being copied"))
            }
            None => {}
        }
    }
    if let behind @ 1.. = tasks.iter().map(|task| task.behind).sum() {
        note(format_args!("note: the shadow is {} behind", counted(behind, "record")));
    }
    let task = |it: &ShadowTask| json!({"partition": it.partition, "fork_offsets": it.fork_offsets, "behind": it.behind, "stopped": it.stopped});
    (value["shadow"], value["tasks"]) =
        (json!(function.as_ref().map(describe::to_json)), tasks.iter().map(task).collect());
    value
}
