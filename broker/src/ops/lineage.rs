//! Tracing an output to the input and the deployment behind it.

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, FunctionRecord},
    v1::{self, ExplainRequest, ExplainResponse, FetchRequest, Right, fetch_request::From},
};
use cauce_replication::GroupId;
use cauce_runtime::LINEAGE_HEADER;
use serde::Deserialize;

use super::functions::describe;
use crate::{
    broker::Broker,
    catalog::{METADATA_GROUP, version_key},
    ledger::decode,
    pools::blocking,
    records,
    security::{Need, Rights},
};

/// The header's value.
#[derive(Deserialize)]
struct Mark {
    function: String,
    version: u64,
    partition: u32,
    topic: Option<String>,
    offset: Option<u64>,
}

impl Broker {
    pub async fn explain(&self, actor: &Actor, request: ExplainRequest) -> Result<ExplainResponse> {
        let topic = self.resolve_topic(&request.topic, 0, Some(request.partition)).await?;
        let missing = || Error::new(Reason::NotFound, format_args!("there is no record at offset {}", request.offset));
        let group = topic.partitions[request.partition as usize].group;
        let (output, writer) = self.record_at(group, request.offset).await?.ok_or_else(missing)?;

        // Anyone can write such a header, but only the brokers can say which function wrote the batch.
        let header =
            output.headers.iter().find(|header| header.name == LINEAGE_HEADER).and_then(|it| it.value.as_ref());
        let mark = header.and_then(|value| serde_json::from_slice::<Mark>(value).ok());
        let function = self.version(writer, mark.as_ref().map_or(0, |mark| mark.version)).await?;
        let Some((Mark { partition, topic, offset, .. }, function)) =
            mark.zip(function).filter(|(mark, it)| mark.function == it.name)
        else {
            return Err(Error::new(
                Reason::NotFound,
                "no function that was deployed with --lineage has written that record",
            ));
        };
        let (catalog, input) =
            (self.catalog(), function.inputs.iter().find(|input| Some(&input.name) == topic.as_ref()));
        let input = input.filter(|input| catalog.topics.contains_key(&input.topic));
        let needs = input.map(|input| Need::Records(input.name.clone())).into_iter();
        let needs = Vec::from_iter(needs.chain([Need::Function(Right::Read, function.name.clone())]));
        Rights::of(&catalog, actor, self.platform.clock.now())?.check_all(&needs)?;

        let input = match input.and_then(|input| catalog.partition((input.topic, partition)).ok()).zip(offset) {
            Some((placement, offset)) => self.record_at(placement.group, offset).await?.map(|(record, _)| record),
            None => None,
        };
        Ok(ExplainResponse {
            output: Some(output),
            function: Some(describe(&function)),
            partition,
            topic,
            offset,
            input,
        })
    }

    /// With the id of the function that wrote it, or 0.
    async fn record_at(&self, group: GroupId, offset: u64) -> Result<Option<(v1::Record, u64)>> {
        let from = Some(From::Offset(offset));
        let request = FetchRequest { from, bytes_max: 1, encoded: true, skip_expired: true, ..FetchRequest::default() };
        let fetched = self.fetch_stamped(group, &request, false).await?;
        let first = fetched.response.unwrap_or_default().batches.into_iter().zip(fetched.stamps).next();
        let Some((batch, stamp)) = first else { return Ok(None) };
        let find =
            move || records::of_batch(batch)?.find(|it| it.as_ref().map_or(true, |(at, _)| *at == offset)).transpose();
        Ok(self.decoding(find).await?.map(|(_, record)| (records::to_message(offset, record), stamp.writer)))
    }

    async fn version(&self, function: u64, version: u64) -> Result<Option<FunctionRecord>> {
        self.catalog_confirmed().await?;
        let store = self.directory().sound_replica(METADATA_GROUP)?.store.clone().expect("the metadata is a Store");
        blocking(move || store.get(&version_key(function, version)).map_err(Error::internal)?.map(decode).transpose())
            .await
    }
}
