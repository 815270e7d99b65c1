//! Adding, draining, removing and replacing brokers.

use std::collections::BTreeSet;

use cauce_proto::{
    Error, Reason, Result,
    internal::{BrokerRecord, ClusterRecord, ClusterRequest, CommandResult, Join, Replica},
    v1::{AddBrokerRequest, DrainBrokerRequest, ReplaceBrokerRequest},
};
use cauce_replication::BrokerId;

use super::{Edit, authorities, moves};
use crate::{
    address::{Address, check_subnet},
    broker::Broker,
    catalog::{Catalog, Role},
    health::Survey,
    placement,
};

/// Each of them votes on the metadata.
pub const BROKERS_MAX: usize = 32;

pub(super) async fn add(broker: &Broker, edit: &mut Edit<'_>, request: AddBrokerRequest) -> Result<CommandResult> {
    let mut record = BrokerRecord {
        id: edit.cluster.broker_id_next,
        grpc_address: address(&request.address)?,
        peer_address: address(&request.peer_address)?,
        http_address: address(&request.http_address)?,
        kafka_address: address(&request.kafka_address)?,
        ..BrokerRecord::default()
    };
    let same = |other: &&BrokerRecord| **other == BrokerRecord { id: other.id, ..record.clone() };
    if let Some(added) = edit.cluster.brokers.iter().find(same) {
        record.id = added.id;
    } else if edit.cluster.brokers.len() >= BROKERS_MAX {
        return Err(Error::invalid(format_args!("a cluster has at most {BROKERS_MAX} brokers: remove one first")));
    } else {
        check_addresses(&edit.cluster, &record)?;
        edit.cluster.broker_id_next += 1;
        edit.cluster.brokers.push(record.clone());
    }
    outfitted(broker, edit, record, &request.signing_request).await
}

pub(super) fn drain(edit: &mut Edit, DrainBrokerRequest { id, cancel }: DrainBrokerRequest) -> Result<CommandResult> {
    if edit.catalog.broker(id)?.removing {
        return Err(Error::invalid(format_args!("broker {id} is being removed, which cannot be undone: add another")));
    }
    record(edit, id)?.draining = !cancel;
    check_open(edit, id)?;
    moves::replan(edit, true);
    Ok(CommandResult::default())
}

pub(super) fn remove(edit: &mut Edit, id: BrokerId) -> Result<CommandResult> {
    let removed = record(edit, id)?;
    (removed.draining, removed.removing) = (true, true);
    let open = check_open(edit, id)?;
    let needs_it = |role: &&Role| {
        let brokers = placement::brokers(role.placement());
        !matches!(role, Role::Metadata(_) | Role::Coordinator(..)) && brokers.contains(&id) && brokers.len() > open
    };
    if let Some(role) = edit.catalog.roles().find(needs_it) {
        return Err(Error::invalid(format_args!(
            "{role} has {} replicas, and only {open} brokers would be left to take them: add a broker first, or lower \
             the count with `cauce topic alter --replicas`",
            role.placement().replicas.len()
        )));
    }
    moves::replan(edit, true);
    Ok(CommandResult::default())
}

pub(super) async fn replace(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: ReplaceBrokerRequest,
) -> Result<CommandResult> {
    let mut replaced = edit.catalog.broker(request.id)?.clone();
    if is_running(broker, request.id).await {
        let remedy = "stop it first, or add another and remove this one";
        return Err(Error::invalid(format_args!("broker {} is running: {remedy}", request.id)));
    }
    replaced.grpc_address = request.address.as_deref().map_or(Ok(replaced.grpc_address), address)?;
    replaced.peer_address = request.peer_address.as_deref().map_or(Ok(replaced.peer_address), address)?;
    replaced.http_address = request.http_address.as_deref().map_or(Ok(replaced.http_address), address)?;
    replaced.kafka_address = request.kafka_address.as_deref().map_or(Ok(replaced.kafka_address), address)?;
    check_addresses(&edit.cluster, &replaced)?;
    *record(edit, request.id)? = replaced.clone();
    outfitted(broker, edit, replaced, &request.signing_request).await
}

/// All that the old folder was given is given to the new one, under new ids and at first without a vote.
pub(super) async fn join(broker: &Broker, edit: &mut Edit<'_>, join: Join) -> Result<CommandResult> {
    let Join { broker: id, incarnation, replaces } = join;
    match edit.catalog.broker(id)?.incarnation {
        _ if incarnation == 0 => return Err(Error::invalid("no data folder has the incarnation 0")),
        present if present == incarnation => return Ok(CommandResult::default()),
        present if present != replaces => return Err(Error::unavailable("the request is out of date")),
        _ => {}
    }
    if is_running(broker, id).await {
        let remedy = "stop that one, or add this one with `cauce broker add`";
        return Err(Error::new(Reason::AlreadyExists, format_args!("it is running on another data folder: {remedy}")));
    }
    // The old folder may be on a disk that is only not mounted, and disowning it cannot be undone.
    if let Some(role) = find_dependant(broker, &edit.catalog, id).await {
        return Err(Error::unavailable(format_args!(
            "{role} has another replica that is down or lost, and could stop for good without this broker's old data folder: \
             mount that, or bring the other back, or delete what cannot be repaired"
        )));
    }
    record(edit, id)?.incarnation = incarnation;
    edit.deed = Some(broker.own_deed("join", format!("broker {id}, on an empty data folder")));
    moves::replan(edit, replaces == 0);
    Ok(CommandResult::default())
}

/// A group whose majority depends on this broker's present folder. Another broker that is down may have lost its own.
async fn find_dependant<'a>(broker: &Broker, catalog: &'a Catalog, id: BrokerId) -> Option<&'a Role> {
    let is_lost =
        |replica: &Replica| catalog.broker(replica.broker).is_ok_and(|now| now.incarnation != replica.incarnation);
    let survey = Survey::take(broker, catalog).await;
    catalog.roles().find(|role| {
        let placement = role.placement();
        // A smaller group never has one to spare, and must not keep the broker out. Its last copy is kept, though.
        let is_guarded = placement.replicas.len() >= 3 || placement.leaving.iter().any(is_lost);
        // Only the group itself knows which of its replicas ever came to vote.
        let votes = |replica: &Replica| survey.voters(placement).is_none_or(|voters| voters.contains(&replica.id));
        is_guarded
            && placement::all(placement).any(|replica| replica.broker == id && !is_lost(replica) && votes(replica))
            && !survey.can_spare(placement, id)
    })
}

async fn is_running(broker: &Broker, id: BrokerId) -> bool {
    broker.poll(id, ClusterRequest {}).await.is_some()
}

fn record<'a>(edit: &'a mut Edit, id: BrokerId) -> Result<&'a mut BrokerRecord> {
    edit.catalog.broker(id)?;
    Ok(edit.cluster.brokers.iter_mut().find(|broker| broker.id == id).expect("the catalog has it"))
}

async fn outfitted(broker: &Broker, edit: &mut Edit<'_>, record: BrokerRecord, request: &str) -> Result<CommandResult> {
    let broker_access = authorities::outfit(broker, edit, &record, request).await?;
    Ok(CommandResult { broker: Some(record), broker_access, ..CommandResult::default() })
}

/// Returns how many brokers take their share.
fn check_open(edit: &Edit, id: BrokerId) -> Result<usize> {
    match edit.cluster.brokers.iter().filter(|broker| placement::is_open(broker)).count() {
        0 => Err(Error::invalid(format_args!("no broker would be left to take over from {id}: add one, and start it"))),
        open => Ok(open),
    }
}

fn address(text: &str) -> Result<String> {
    text.parse::<Address>().map(|address| address.to_string())
}

pub fn check_addresses(cluster: &ClusterRecord, record: &BrokerRecord) -> Result<()> {
    let of = |broker: &BrokerRecord| {
        [&broker.grpc_address, &broker.peer_address, &broker.http_address, &broker.kafka_address].map(String::clone)
    };
    let own @ [grpc, peer, _, kafka] = &of(record);
    if BTreeSet::from_iter(own).len() < own.len() {
        return Err(Error::invalid(
            "gRPC, the other brokers, the management API and Kafka's protocol have separate listeners: give four ports",
        ));
    }
    if let Some(subnet) = cluster.subnet.as_ref().and_then(|subnet| subnet.parse().ok()) {
        let ips = [grpc, peer, kafka].into_iter().filter_map(|address| address.parse::<Address>().ok()?.ip());
        ips.into_iter().try_for_each(|ip| check_subnet(ip, subnet))?;
    }
    let clashes =
        |other: &&BrokerRecord| other.id != record.id && of(other).iter().any(|address| own.contains(address));
    match cluster.brokers.iter().find(clashes) {
        Some(other) => Err(Error::new(
            Reason::AlreadyExists,
            format_args!("broker {} has one of those addresses: choose others", other.id),
        )),
        None => Ok(()),
    }
}
