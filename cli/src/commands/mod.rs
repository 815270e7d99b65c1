//! One module for each noun of the command line.

pub mod bench;
pub mod broker;
pub mod cluster;
pub mod consume;
pub mod context;
pub mod dev;
pub mod dlq;
pub mod function;
pub mod group;
pub mod produce;
pub mod quota;
pub mod serve;
pub mod state;
pub mod topic;
