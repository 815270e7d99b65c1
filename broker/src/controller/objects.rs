//! What the metadata knows of the archive and of the chains of evidence.

use cauce_proto::{
    Error, Result,
    internal::{ChainRecord, CommandResult, MarkerRequest, command::Kind},
    v1::{AlterTopicRequest, CreateTopicRequest},
};
use futures_util::future::try_join_all;

use super::Edit;
use crate::{broker::Broker, catalog};

/// If the command needs the archive for the first time, this shows that the brokers which are up all have one store. Each attempt has a
/// marker of its own, or one in each of three folders would pass for that.
pub(super) async fn open_archive(broker: &Broker, command: &Kind) -> Result<()> {
    let is_needed = match command {
        Kind::CreateTopic(CreateTopicRequest { settings, dry_run, .. })
        | Kind::AlterTopic(AlterTopicRequest { settings, dry_run, .. }) => {
            !dry_run && settings.is_some_and(|it| it.archive())
        }
        other => matches!(other, Kind::OpenArchive(_)),
    };
    let _turn = if is_needed { broker.archive.opening.lock().await } else { return Ok(()) };
    let (catalog, marker) = (broker.catalog_confirmed().await?, fastrand::u64(1..));
    if catalog.cluster.archive_marker != 0 {
        return Ok(());
    }
    broker.archive.put_marker(marker).await?;
    let ask = |id| async move {
        let asked = broker.ask(id, MarkerRequest { marker }).await;
        asked.map_err(|error| {
            let refusal = if error.is_transient() { Error::unavailable } else { Error::invalid };
            refusal(format!("broker {id} cannot archive: {error}"))
        })
    };
    let up = Vec::from_iter(catalog.cluster.brokers.iter().map(|it| it.id).filter(|&id| broker.reaches(id)));
    if let Err(error) = try_join_all(up.into_iter().map(ask)).await {
        let _harmless_if_left = broker.archive.delete_marker(marker).await;
        return Err(error);
    }
    let mut edit = Edit::open(broker).await?;
    if edit.cluster.archive_marker == 0 {
        edit.cluster.archive_marker = marker;
    }
    edit.commit().await
}

pub(super) fn extend_chain(edit: &mut Edit, chain: ChainRecord) -> CommandResult {
    if chain.links == edit.catalog.chains.get(&chain.id).map_or(0, |known| known.links) + 1 {
        edit.changes.extend([catalog::put_chain(&chain)]);
    }
    CommandResult::default()
}

/// Fails if the changes would delete dead letters that have yet to become evidence.
pub(super) async fn check_drained(broker: &Broker, edit: &mut Edit<'_>) -> Result<()> {
    let catalog = edit.catalog.clone();
    for group in catalog.all_groups().filter(|_| broker.keeps_evidence(&catalog)) {
        let (key, deletion) = catalog::delete_topic(group.dead_letter_topic());
        if edit.changes.get(&key) == Some(&deletion) && broker.count_undrained(&catalog, group).await? > 0 {
            return Err(Error::unavailable(format_args!(
                "some dead letters of {} are not in the bucket for evidence yet: see `cauce cluster status`",
                group.name()
            )));
        }
    }
    Ok(())
}
