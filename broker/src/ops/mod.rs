//! Every operation, once, with its validation. Listeners reach them only through `Broker::perform`.
//!
//! A method whose name ends in `_here` uses this broker's own replica, and is what a peer's forwarded call runs.

mod audit;
mod certificates;
mod cluster;
mod consumers;
mod fetch;
mod functions;
mod groups;
mod hot_keys;
mod inspect;
mod intake;
mod lag;
mod letters;
mod logs;
mod orders;
mod produce;
mod queues;
mod quotas;
mod read;
mod reset;
mod state;
mod status;
mod topics;
mod users;
mod verify;
