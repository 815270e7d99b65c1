//! The async Rust client for Cauce.
//!
//! ```no_run
//! use cauce_client::{Client, Context, NewTopic, ProducerOptions, Record, Start};
//!
//! # async fn example() -> cauce_client::Result<()> {
//! let client = Client::connect(&Context::load("context.toml")?).await?;
//! client.create_topic(NewTopic::new("payments").partitions(6)).await?;
//!
//! let producer = client.producer("payments", ProducerOptions::default()).await?;
//! let receipt = producer.send(Record::new(r#"{"cents": 500}"#).with_key("card-7")).await?;
//! let stored = receipt.await?; // Or send many, and flush.
//!
//! let mut consumer = client.consumer("payments").await?;
//! consumer.seek(stored.partition, Start::Offset(stored.offset)).await?;
//! while let Some(received) = consumer.next().await? {
//!     println!("{:?}", received.record.value);
//! }
//! # Ok(())
//! # }
//! ```

mod admin;
mod backoff;
mod client;
mod consumer;
mod context;
mod functions;
mod groups;
mod member;
mod payloads;
mod producer;
mod queue;
mod schemas;
mod security;
mod tls;
mod unsent;
mod verdicts;

pub use admin::{NewTopic, TopicChange};
pub use cauce_objects::Location;
pub use cauce_proto::{Error, Reason, Result, subjects, v1};
pub use cauce_record::{Compression, Header, Record, limits, partitioner};
pub use client::Client;
pub use consumer::{Consumer, Received, Start};
pub use context::Context;
pub use functions::Deployment;
pub use groups::{GroupChange, NewGroup, Reset, Retries, to_message, to_record};
pub use member::{Member, MemberOptions};
pub use payloads::Payloads;
pub use producer::{Producer, ProducerOptions, Receipt, Stored};
pub use queue::{Job, Queue};
pub use security::AuditChain;
pub use verdicts::Decider;
