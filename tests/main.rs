//! Tests of the whole product: real broker processes, driven through the command line and over gRPC.
//! They are modules of one binary, so that it links once. Run them with `scripts/test`, which builds the guests first.

mod authoring;
mod client;
mod cluster;
mod command_line;
mod dead_letters;
mod failover;
mod faults;
mod functions;
mod groups;
mod grpc;
mod history;
mod ids;
mod joins;
mod members;
mod nexmark;
mod operations;
mod other_clients;
mod outside_data;
mod overload;
mod payments;
mod queues;
mod recovery;
mod retention;
mod retries;
mod sandbox;
mod script;
mod startup;
mod state;
mod switchboard;
mod time;
mod versions;
