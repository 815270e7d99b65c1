//! Tests of the whole product: real broker processes, driven through the command line and over gRPC.
//! They are modules of one binary, so that it links once. Run them with `scripts/test`, which builds the guests first.

mod client;
mod cluster;
mod command_line;
mod failover;
mod faults;
mod functions;
mod grpc;
mod history;
mod operations;
mod other_clients;
mod outside_data;
mod payments;
mod recovery;
mod retention;
mod startup;
mod switchboard;
