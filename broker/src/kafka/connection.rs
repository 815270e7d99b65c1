//! One connection's frames. Requests are answered in order. A produce starts as soon as it has been read, and any other
//! request once those before it have been answered.
//!
//! Whatever cannot be answered closes the connection, which is all that the protocol offers.

use std::{io::ErrorKind, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use cauce_kafka::{AnyRequest, Header, ProduceRequest, Request, encode_response};
use cauce_record::limits::{BATCHES_REMEMBERED, MESSAGE_BYTES_MAX};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf},
    sync::mpsc,
    time::timeout,
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{Client, produce::Started, setbacks::Setbacks};
use crate::lobby::{Claim, Connection};

/// Kafka's default, which some clients fill with a batch for each partition. Other requests have gRPC's limit.
const PRODUCE_BYTES_MAX: usize = 100 << 20;
/// A frame up to this size needs no room, so that heartbeats and commits pass whatever the load.
const SMALL_BYTES: usize = 8 << 10;
const FEW_ELEMENTS: usize = 1024;
/// What an element of a request takes once it is decoded, with its part of the answer.
const ELEMENT_BYTES: usize = 256;
/// How many requests may wait behind the one being answered.
const PIPELINE_MAX: usize = BATCHES_REMEMBERED - 1;
const IDLE_TIME_MAX: Duration = Duration::from_secs(600);
/// For one frame, in either direction.
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(120);

enum Job {
    Produce(Header, Started, Option<Claim>, TaskTrackerToken),
    /// Its frame, which is decoded when its turn has come.
    Other(Bytes, Vec<Claim>),
}

pub async fn converse(client: Client, connection: Connection, brief_calls: TaskTracker, closing: CancellationToken) {
    let ((reader, writer), (jobs, queue)) = (tokio::io::split(connection), mpsc::channel(PIPELINE_MAX));
    // Once the broker is stopping, what has been read is still answered.
    let ended = tokio::select! {
        Some(ended) = closing.run_until_cancelled(read(&client, reader, jobs, brief_calls)) => ended,
        ended = write(&client, writer, queue) => ended,
        () = client.caller.hang_up.cancelled() => Ok(()),
    };
    if let Err(error) = ended {
        let (user, from) = (&client.actor().user, &client.actor().address);
        tracing::debug!(?user, from, error = format!("{error:#}"), "closed the connection of a Kafka client");
    }
}

async fn read(
    client: &Client,
    mut reader: ReadHalf<Connection>,
    jobs: mpsc::Sender<Job>,
    calls: TaskTracker,
) -> Result<()> {
    let (broker, actor) = (&client.broker, client.actor());
    loop {
        let slot = jobs.reserve().await?;
        let size = match timeout(IDLE_TIME_MAX, reader.read_u32()).await.context("it is idle")? {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            size => size? as usize,
        };
        ensure!((size_of::<i16>()..=PRODUCE_BYTES_MAX).contains(&size), "a request claims {size} bytes");
        let key = timeout(TRANSFER_TIME_MAX, reader.read_i16()).await??;
        let is_produce = key == ProduceRequest::API.key;
        ensure!(is_produce || size <= MESSAGE_BYTES_MAX, "a request claims {size} bytes");
        broker.authenticate(actor, || "kafka_request".to_owned()).await?;
        if is_produce {
            broker.await_produce_quota(&actor.user).await;
        }
        let claims = claim_frame(client, size).await?;
        let frame = timeout(TRANSFER_TIME_MAX, read_frame(&mut reader, key, size)).await??;
        claims.iter().for_each(Claim::excuse);
        if !is_produce {
            slot.send(Job::Other(frame, claims));
            continue;
        }

        let (header, AnyRequest::Produce(request), room) = decode(client, frame).await? else {
            bail!("it is no produce")
        };
        let (call, started) = (calls.token(), client.start_produce(&header, request, size).await);
        slot.send(Job::Produce(header, started, room, call));
    }
}

async fn claim_frame(client: &Client, size: usize) -> Result<Vec<Claim>> {
    let (Client { lobby, caller, .. }, most, mut claims) = (client, claim_bytes_max(client), Vec::new());
    if size > most {
        claims.push(lobby.oversize.claim(caller, size).await?);
    }
    if size > SMALL_BYTES {
        claims.push(lobby.requests.claim(caller, size.min(most)).await?);
    }
    Ok(claims)
}

/// So that a frame and its elements fit a user's half of the room, with some left for its other requests.
fn claim_bytes_max(client: &Client) -> usize {
    client.broker.platform.tuning.budget.requests / 6
}

async fn read_frame(reader: &mut ReadHalf<Connection>, key: i16, size: usize) -> Result<Bytes> {
    let mut frame = BytesMut::with_capacity(size).limit(size);
    frame.put_i16(key);
    while frame.has_remaining_mut() {
        ensure!(reader.read_buf(&mut frame).await? > 0, "a request ends early");
    }
    Ok(frame.into_inner().freeze())
}

/// With room for its elements, if they take much more than the frame.
async fn decode(client: &Client, frame: Bytes) -> Result<(Header, AnyRequest, Option<Claim>)> {
    let bytes = match AnyRequest::decode(frame.clone())? {
        (.., elements) if elements > FEW_ELEMENTS && elements * ELEMENT_BYTES > frame.len() => elements * ELEMENT_BYTES,
        (header, request, _) => return Ok((header, request, None)),
    };
    let claim = client.lobby.requests.claim(&client.caller, bytes.min(claim_bytes_max(client))).await?;
    claim.excuse();
    Ok(AnyRequest::decode(frame).map(|(header, request, _)| (header, request, Some(claim)))?)
}

async fn write(client: &Client, mut writer: WriteHalf<Connection>, mut jobs: mpsc::Receiver<Job>) -> Result<()> {
    let mut setbacks = Setbacks::default();
    while let Some(job) = jobs.recv().await {
        let (frame, claim) = match job {
            Job::Produce(header, started, _room, _call) => match client.finish_produce(started, &mut setbacks).await? {
                Some(response) => (encode_response::<ProduceRequest>(&header, &response), None),
                None => continue,
            },
            Job::Other(frame, _claims) => match decode(client, frame).await? {
                (header, AnyRequest::Fetch(request), _room) => client.fetch(&header, request).await?,
                (header, request, _room) => (client.answer(&header, request).await, None),
            },
        };
        let _claim = match claim {
            None if frame.len() > SMALL_BYTES => Some(client.lobby.replies.claim(&client.caller, frame.len()).await?),
            claim => claim,
        };
        timeout(TRANSFER_TIME_MAX, async { writer.write_all(&frame).await.and(writer.flush().await) }).await??;
    }
    Ok(())
}
