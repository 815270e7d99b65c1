//! The Cauce broker. [`bootstrap`] creates a cluster, and [`run`] serves as one of its brokers.
//!
//! `ARCHITECTURE.md` has the map of the modules.

mod activity;
mod address;
mod archive;
mod backup;
pub mod bootstrap;
mod broker;
mod budget;
mod capacity;
mod catalog;
mod clock;
mod config;
mod controller;
mod coordinator;
mod evidence;
mod folder;
mod grpc;
mod guest;
mod health;
mod ids;
mod kafka;
mod kind;
mod ledger;
mod lobby;
mod metrics;
mod modules;
mod node;
mod objects;
mod ops;
mod partition;
mod peer;
mod pki;
mod placement;
mod platform;
mod pledges;
mod pools;
mod producer_id;
mod quota;
mod records;
mod recover;
mod reserve;
mod rest;
mod retry;
mod route;
mod schemas;
mod security;
mod server;
#[cfg(test)]
mod sim;
mod startup;
mod store;
mod task;
mod tls;
mod upkeep;

pub use address::Address;
pub use capacity::plan_capacity;
pub use cauce_runtime::{Compiler, Registry, serve_compilation};
pub use config::Config;
pub use pki::{Application, files::write_private, is_pair};
pub use recover::recover_access;
pub use server::{Ended, run};
pub use task::{Candidate, Happening, Matcher, Side, Trial, note_difference};
