//! Every operation, once, with its validation. Listeners only translate to and from these.
//!
//! A method whose name ends in `_here` uses this broker's own replica, and is what a peer's forwarded call runs.

mod cluster;
mod fetch;
mod functions;
mod groups;
mod inspect;
mod produce;
mod read;
mod status;
mod topics;
mod verify;
