//! One module for each noun of the command line.

pub mod audit;
pub mod backup;
pub mod bench;
pub mod broker;
pub mod cert;
pub mod cluster;
pub mod consume;
pub mod context;
pub mod decide;
pub mod dev;
pub mod dlq;
pub mod evidence;
pub mod explain;
pub mod export;
pub mod found;
pub mod function;
pub mod group;
pub mod produce;
pub mod quota;
pub mod schema;
pub mod serve;
pub mod state;
pub mod token;
pub mod topic;
pub mod user;
