//! Kafka's protocol: with real clients and tools, with bare requests, and beside a real Kafka broker.

mod clients;
mod differential;
mod groups;
mod limits;
mod log;
pub mod programs;
mod tools;
mod wire;
