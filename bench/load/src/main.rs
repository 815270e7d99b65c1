//! The driver for Cauce's own client. `bench/compare/driver.py` describes its commands. Its arguments are a
//! context file and the codec of its payments.

use std::{
    env, fs, io, thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail};
use bytes::{Buf, BufMut, Bytes};
use cauce_client::{Client, Compression, Consumer, Context, Decider, NewTopic, ProducerOptions, Record, Start};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::timeout};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const POOL_BYTES: usize = 16 << 20;
const OUTPUT_BYTES_MAX: usize = 400;
const SILENCE_MAX: Duration = Duration::from_secs(120);
const SURPLUS_WAIT: Duration = Duration::from_millis(500);

/// The main thread is none of the runtime's workers, so it may block.
#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&Context::load(env::args().nth(1).context("name a context file")?)?).await?;
    let codec: Compression = env::args().nth(2).context("name a codec")?.parse().map_err(anyhow::Error::msg)?;
    for line in io::stdin().lines() {
        let answer = match Vec::from_iter(line?.split('\t'))[..] {
            ["create", topic, partitions] => {
                client.create_topic(NewTopic::new(topic).partitions(partitions.parse::<u32>()?)).await?;
                json!({})
            }
            ["delete", topic] => {
                client.delete_topic(topic).await?;
                json!({})
            }
            ["produce", topic, records, size, keys, rate] => {
                produce(&client, topic, records.parse()?, size.parse()?, keys.parse()?, rate.parse()?).await?
            }
            ["repeat", topic, value, records] => {
                repeat(&client, topic, fs::read(value)?.into(), records.parse()?).await?
            }
            ["decide", topic, function, calls, cards, rate, ids] => {
                decide(
                    client.decider(topic, function).await?,
                    calls.parse()?,
                    cards.parse()?,
                    rate.parse()?,
                    ids == "1",
                )
                .await?
            }
            ["read", topic] => read(&client, topic).await?,
            ["pay", input, output, payments, shift, rate, expected, outputs] => {
                let (payments, shift) = (fs::read(payments)?.into(), shift.parse()?);
                let (seconds, read) =
                    pay(&client, (input, output), codec, payments, shift, rate.parse()?, expected.parse()?).await?;
                fs::write(outputs, read)?;
                json!({ "seconds": seconds })
            }
            ref command => bail!("no such command: {command:?}"),
        };
        println!("{answer}");
    }
    Ok(())
}

/// Waits until a record is due, and returns when that was. Tokio's timers are too coarse for it.
fn pace(began: Instant, number: usize, rate: u32) -> Option<Instant> {
    let due = began + Duration::from_secs(number as u64).checked_div(rate)?;
    thread::sleep(due.saturating_duration_since(Instant::now()));
    Some(due)
}

async fn produce(client: &Client, topic: &str, records: usize, size: usize, keys: usize, rate: u32) -> Result<Value> {
    let mut pool = vec![0; POOL_BYTES];
    fastrand::fill(&mut pool);
    let (pool, keys) = (Bytes::from(pool), Vec::from_iter((0..keys).map(|key| Bytes::from(key.to_string()))));
    let producer = client.producer(topic, ProducerOptions::default()).await?;
    let (began, mut timed) = (Instant::now(), JoinSet::new());
    for number in 0..records {
        let (due, start) = (pace(began, number, rate), number * size % (POOL_BYTES - size));
        let key = number.checked_rem(keys.len()).map(|at| keys[at].clone());
        let receipt = producer.send(Record { key, ..Record::new(pool.slice(start..start + size)) }).await?;
        if let Some(due) = due.filter(|_| number >= records / 5) {
            timed.spawn(async move { receipt.await.map(|_| due.elapsed().as_secs_f64()) });
        }
    }
    producer.flush().await?;
    let seconds = began.elapsed().as_secs_f64();
    Ok(json!({ "seconds": seconds, "p99": p99(timed.join_all().await)? }))
}

async fn decide(decider: Decider, calls: usize, cards: usize, rate: u32, has_ids: bool) -> Result<Value> {
    let (value, began, mut timed) =
        (Bytes::from(format!(r#"{{"cents":100,"note":"{:177}"}}"#, "")), Instant::now(), JoinSet::new());
    for number in 0..calls {
        let due = pace(began, number, rate).context("it needs a rate")?;
        let (decider, record) =
            (decider.clone(), Record::new(value.clone()).with_key(fastrand::usize(..cards).to_string()));
        timed.spawn(async move {
            let decided = match has_ids {
                true => decider.decide_once(fastrand::u128(..).to_string(), record).await,
                false => decider.decide(record).await,
            };
            decided.map(|_| (number >= calls / 5).then(|| due.elapsed().as_secs_f64())).transpose()
        });
    }
    Ok(json!({ "p99": p99(timed.join_all().await.into_iter().flatten().collect())? }))
}

fn p99(latencies: Vec<cauce_client::Result<f64>>) -> Result<Option<f64>> {
    let mut latencies = latencies.into_iter().collect::<Result<Vec<_>, _>>()?;
    latencies.sort_by(f64::total_cmp);
    Ok(latencies.get(latencies.len() * 99 / 100).copied())
}

async fn repeat(client: &Client, topic: &str, value: Bytes, records: usize) -> Result<Value> {
    let (producer, began) = (client.producer(topic, ProducerOptions::default()).await?, Instant::now());
    for _ in 0..records {
        drop(producer.send(Record::new(value.clone())).await?);
    }
    producer.flush().await?;
    Ok(json!({ "seconds": began.elapsed().as_secs_f64() }))
}

async fn read(client: &Client, topic: &str) -> Result<Value> {
    let mut consumer = client.consumer(topic).await?;
    consumer.stop_at_end().await?;
    let (began, mut records, mut bytes) = (Instant::now(), 0, 0);
    consumer.seek_all(Start::Earliest).await?;
    while let Some(received) = consumer.next().await? {
        (records, bytes) = (records + 1, bytes + received.record.value.map_or(0, |value| value.len()));
    }
    Ok(json!({ "seconds": began.elapsed().as_secs_f64(), "records": records, "bytes": bytes }))
}

async fn pay(
    client: &Client,
    (input, output): (&str, &str),
    codec: Compression,
    mut payments: Bytes,
    shift: i64,
    rate: u32,
    expected: usize,
) -> Result<(f64, Vec<u8>)> {
    let producer = client.producer(input, ProducerOptions::default().compression(codec)).await?;
    let mut consumer = client.consumer(output).await?;
    consumer.seek_all(Start::Latest).await?;
    // Filled, so that its pages are not faulted in on the clock.
    let mut outputs = vec![1; expected * OUTPUT_BYTES_MAX];
    outputs.clear();
    println!("{{}}");

    let (began, mut number) = (Instant::now(), 0);
    let reader = tokio::spawn(gather(consumer, outputs, expected, began, shift));
    while payments.has_remaining() {
        let (_, timestamp) = (payments.get_i64(), payments.get_i64());
        let [key, value] = [payments.get_u16(), payments.get_u16()].map(|size| payments.split_to(size.into()));
        pace(began, number, rate);
        producer.send(Record::new(value).with_key(key).with_timestamp(timestamp + shift)).await?;
        number += 1;
    }
    producer.flush().await?;
    reader.await?
}

/// Returns when the last expected output came, and all that did.
async fn gather(
    mut consumer: Consumer,
    mut outputs: Vec<u8>,
    expected: usize,
    began: Instant,
    shift: i64,
) -> Result<(f64, Vec<u8>)> {
    let (mut count, mut arrival) = (0, Duration::ZERO);
    loop {
        let patience = if count < expected { SILENCE_MAX } else { SURPLUS_WAIT };
        let Ok(first) = timeout(patience, consumer.next()).await else { return Ok((arrival.as_secs_f64(), outputs)) };
        let mut next = first?;
        arrival = began.elapsed();
        while let Some(received) = next {
            let Record { key, value, timestamp, .. } = received.record;
            let parts = [key, value].map(Option::unwrap_or_default);
            outputs.put_i64(arrival.as_micros() as i64);
            outputs.put_i64(timestamp.unwrap_or_default() - shift);
            parts.iter().for_each(|part| outputs.put_u16(part.len() as u16));
            parts.iter().for_each(|part| outputs.put_slice(part));
            (count, next) = (count + 1, consumer.next_buffered()?);
        }
    }
}
