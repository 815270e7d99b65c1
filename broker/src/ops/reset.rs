//! Moving a group's offsets.

use std::collections::BTreeMap;

use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, Deed, Origin, Rewind, command::Kind},
    v1::{
        FetchRequest, ResetGroupRequest, ResetGroupResponse, ResetPartition, StateChoice, fetch_request::From,
        reset_group_request::To,
    },
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::lag;
use crate::{
    broker::Broker,
    catalog::{Catalog, Group},
    ledger::{Place, origin, place_of},
};

const SEEKS_AT_ONCE_MAX: usize = 8;

impl Broker {
    pub async fn reset_group(&self, deed: &Deed, request: ResetGroupRequest) -> Result<ResetGroupResponse> {
        let (catalog, name) = (self.catalog_confirmed().await?, &request.name);
        let group = catalog.group(name)?;
        let from = match request
            .to
            .ok_or(Error::invalid("a reset needs a place to go to: set an offset, a time or an edge"))?
        {
            To::Offset(offset) => From::Offset(offset),
            To::Timestamp(time) => From::Timestamp(time),
            To::Edge(edge) => From::Edge(edge),
        };
        if request.state() == StateChoice::Clear && request.topic.is_some() && group.inputs().len() > 1 {
            return Err(Error::invalid(format_args!(
                "the inputs of {name} share its state, so clearing that resets all: leave out --topic"
            )));
        }
        let seeks = stream::iter(choose(group, &request)?).map(|place| self.seek(&catalog, place, from));
        let to: Vec<_> = seeks.buffered(SEEKS_AT_ONCE_MAX).try_collect().await?;

        let stateful = match group {
            Group::Function(function) => {
                let tasks = Vec::from_iter(to.iter().map(|origin| function.tasks[origin.partition as usize].clone()));
                self.inspect(&tasks)
                    .await?
                    .iter()
                    .flat_map(|task| &task.progress)
                    .any(|progress| !progress.state_versions.is_empty())
            }
            Group::Outside(_) if request.state() == StateChoice::Unspecified => false,
            Group::Outside(_) => {
                return Err(Error::invalid(format_args!("{name} is no function, and has no state to keep or clear")));
            }
        };
        let standings = self.standings(group).await?;
        let before = BTreeMap::from_iter(lag::places(&standings));
        let describe = |&to: &Origin| {
            Some(ResetPartition {
                topic: catalog.topics.get(&to.topic)?.name.clone(),
                partition: to.partition,
                before: before.get(&place_of(to)).map_or(0, |progress| progress.offset),
                after: to.offset,
            })
        };
        let offsets = BTreeMap::from_iter(to.iter().map(|&to| (place_of(to), to.offset)));
        let is_superseded =
            |letter: Origin| offsets.get(&place_of(letter)).is_some_and(|&offset| letter.offset >= offset);
        let dead_letters_superseded = self.count_dead_letters(name, is_superseded).await?;
        let response = ResetGroupResponse {
            partitions: to.iter().filter_map(describe).collect(),
            stateful,
            dead_letters_superseded,
        };
        if request.dry_run {
            return Ok(response);
        } else if stateful && request.state() == StateChoice::Unspecified {
            return Err(Error::invalid(format_args!(
                "function {name} has state, in which records that it reads again would count twice: add --clear-state to \
                 begin with none, or --keep-state"
            )));
        }

        let rewind = Rewind { group: group.id(), to, clear_state: request.state() == StateChoice::Clear };
        let CommandResult { functions, group, .. } = self.command(deed, Kind::Rewind(rewind)).await?;
        for function in &functions {
            self.await_adoption(function).await?;
        }
        if let Some(group) = group {
            let late = |error| {
                Error::new(Reason::TimedOut, format_args!("the reset is recorded, but not yet acted on: {error}"))
            };
            self.standings(&Group::Outside(group.into())).await.map_err(late)?;
        }
        Ok(response)
    }

    async fn seek(&self, catalog: &Catalog, place: Place, from: From) -> Result<Origin> {
        let request = FetchRequest { from: Some(from), bytes_max: 1, encoded: true, ..FetchRequest::default() };
        Ok(origin(place, self.fetch_from(catalog.partition(place)?.group, &request).await?.offset))
    }
}

fn choose(group: &Group, request: &ResetGroupRequest) -> Result<Vec<Place>> {
    let inputs = group.inputs().iter().filter(|input| request.topic.as_ref().is_none_or(|name| *name == input.name));
    let places =
        inputs.flat_map(|input| (0..input.offsets_start.len() as u32).map(|partition| (input.topic, partition)));
    let chosen =
        Vec::from_iter(places.filter(|&(_, partition)| request.partition.is_none_or(|wanted| wanted == partition)));
    let none = || format!("group {0} reads no such topic or partition: see `cauce group describe {0}`", group.name());
    if chosen.is_empty() { Err(Error::new(Reason::NotFound, none())) } else { Ok(chosen) }
}
