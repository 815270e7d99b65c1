//! `cauce explain`

use anyhow::Result;
use cauce_client::{Client, Record, to_record, v1};
use serde_json::json;

use super::function::describe;
use crate::{
    output::{Output, inert, time},
    record_json::{RecordJson, readable},
    values::Decoder,
};

#[derive(clap::Args)]
#[command(after_help = "The function must have been deployed with --lineage.")]
pub struct Args {
    /// The topic that has the output
    topic: String,
    #[arg(long, value_name = "N")]
    partition: u32,
    #[arg(long, value_name = "N")]
    offset: u64,
}

pub async fn run(args: Args, client: &Client, out: Output) -> Result<()> {
    let v1::ExplainResponse { output, function, partition, topic, offset, input } =
        client.explain(&args.topic, args.partition, args.offset).await?;
    let decode = async |topic: &str, record: v1::Record| Decoder::new(client, topic).decode(to_record(record).1).await;
    let (function, output) = (function.unwrap_or_default(), decode(&args.topic, output.unwrap_or_default()).await?);
    let input = match input.zip(topic.as_ref()) {
        Some((input, topic)) => Some(decode(topic, input).await?),
        None => None,
    };
    let cause = match topic.as_ref().zip(offset) {
        Some((topic, offset)) => {
            format!("{topic} {partition}:{offset} {}", input.as_ref().map_or("is no longer kept".into(), line))
        }
        None => format!("a timer of partition {partition}"),
    };
    let text = format!(
        "Record    {} {}:{} {}\nCause     {cause}\nDeployed  {} by {}\n{}",
        args.topic,
        args.partition,
        args.offset,
        line(&output),
        time(function.deployed_at),
        inert(&function.owner),
        describe::to_text(&function).trim_end()
    );
    let record = input.zip(offset).map(|(input, offset)| RecordJson::new(partition, offset, input));
    let input = topic.map(|topic| json!({"topic": topic, "partition": partition, "offset": offset, "record": record}));
    let output = RecordJson::new(args.partition, args.offset, output);
    out.show(&json!({"output": output, "input": input, "function": describe::to_json(&function)}), text)
}

fn line(Record { key, value, timestamp, .. }: &Record) -> String {
    format!("{} {} {}", time(timestamp.unwrap_or_default()), readable(key.as_deref()), readable(value.as_deref()))
}
