//! `cauce apply`: works out every step from a manifest and the cluster, and only then takes any.

mod functions;
mod manifest;
mod schemas;
mod step;
mod topics;
mod users;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use cauce_client::{Client, v1::Topic};

use manifest::Manifest;
use step::Step;

use crate::{
    contexts::Target,
    output::{Output, confirm, counted, note},
};

#[derive(clap::Args)]
#[command(
    after_help = "The file is TOML, with the tables [topics.NAME], [schemas.TOPIC], [users.NAME] and [functions.NAME]. Their keys \
    are the options of `topic create`, `schema register` and `function deploy`. An option that is not given stays as it is."
)]
pub struct Args {
    /// The manifest. Paths in it are taken from its own folder
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the file does not have, of each kind that it has a table for
    #[arg(long)]
    prune: bool,
    /// Allow more partitions, although most keys will move to another one
    #[arg(long)]
    move_keys: bool,
    /// Do not ask before deleting, or before shortening what a topic keeps
    #[arg(long)]
    force: bool,
}

/// What has been worked out so far.
struct Planner<'a> {
    client: &'a Client,
    args: &'a Args,
    topics: Vec<Topic>,
    /// Those that the file declares or uses.
    topics_wanted: BTreeSet<String>,
    steps: Vec<Step<'a>>,
    /// For what the file does not have. They are taken last, and in reverse, so that nothing goes while another thing needs it.
    prunings: Vec<Step<'a>>,
}

pub async fn run(args: Args, target: &Target, out: Output) -> Result<()> {
    let path = args.file.display();
    let unusable = || format!("nothing was changed: {path}");
    let manifest = Manifest::load(&args.file).with_context(unusable)?;
    let client = target.connect().await?;
    let Planner { mut steps, mut prunings, .. } =
        Planner::plan(&client, &args, manifest).await.with_context(unusable)?;
    prunings.reverse();
    if args.prune {
        steps.append(&mut prunings);
    } else if !prunings.is_empty() {
        let kept = losses(&prunings);
        note(format_args!("Not in the file, and kept without --prune: {kept}."));
    }

    let count = counted(steps.len() as u64, "change");
    if steps.is_empty() {
        note(format_args!("The cluster is as {path} says."));
        return Ok(());
    } else if args.dry_run {
        steps.iter().try_for_each(|step| out.show(step, step))?;
        note(format_args!("{count} to make. Nothing was changed."));
        return Ok(());
    }
    let losses = losses(&steps);
    confirm(args.force || losses.is_empty(), losses).context("nothing was changed")?;
    for (done, mut step) in steps.into_iter().enumerate() {
        step.take().await.with_context(|| {
            format!("{done} of {count} made, and applying again goes on from here: {}", step.place(&args.file))
        })?;
        // A reader that has gone is no reason to leave the rest undone.
        let _closed = out.show(&step, &step);
    }
    note(format_args!("{count} made."));
    Ok(())
}

fn losses(steps: &[Step]) -> String {
    Vec::from_iter(steps.iter().flat_map(|step| step.deletes.clone())).join(", ")
}

impl<'a> Planner<'a> {
    async fn plan(client: &'a Client, args: &'a Args, manifest: Manifest) -> Result<Self> {
        let topics = client.list_topics().await?;
        let topics_wanted = manifest.topics.iter().flatten().map(|entry| entry.name.clone()).collect();
        let mut planner = Self { client, args, topics, topics_wanted, steps: Vec::new(), prunings: Vec::new() };
        for entry in manifest.topics.iter().flatten() {
            planner.plan_topic(entry).await?;
        }
        if let Some(entries) = manifest.schemas {
            planner.plan_schemas(entries).await?;
        }
        if let Some(entries) = manifest.users {
            planner.plan_users(entries).await?;
        }
        if let Some(entries) = manifest.functions {
            planner.plan_functions(entries).await?;
        }
        if manifest.topics.is_some() {
            planner.prune_topics();
        }
        Ok(planner)
    }

    fn use_topic(&mut self, name: &str) -> Result<()> {
        let is_known = self.topics_wanted.contains(name) || self.topics.iter().any(|topic| topic.name == name);
        // A function's dead-letter topic comes with the function.
        ensure!(
            is_known || name.starts_with("__"),
            "there is no topic {name:?} in the file or in the cluster: add [topics.{name}]"
        );
        self.topics_wanted.insert(name.to_owned());
        Ok(())
    }
}
