//! The Cauce broker. [`bootstrap`] creates a cluster, and [`run`] serves as one of its brokers.
//!
//! `ARCHITECTURE.md` has the map of the modules.

pub mod bootstrap;
mod broker;
mod budget;
mod catalog;
mod clock;
mod config;
mod controller;
mod folder;
mod grpc;
mod modules;
mod node;
mod ops;
mod partition;
mod peer;
mod pki;
mod route;
mod server;
mod store;
mod task;
mod tls;

pub use config::Config;
pub use server::run;
