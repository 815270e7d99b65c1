//! Write Cauce functions in Rust.
//!
//! A function is a type that implements [`Function`], and one line that [`export!`]s it. Build the crate as a `cdylib`
//! with `cargo build --release --target wasm32-unknown-unknown`, and deploy the `.wasm` file as it is. Test it natively
//! with a [`Harness`].
//!
//! ```
//! use cauce_guest::prelude::*;
//!
//! #[derive(Deserialize)] // Filled from the deployment's settings: --set limit=100
//! struct OverLimit {
//!     limit: u64,
//! }
//!
//! impl Function for OverLimit {
//!     type Input = u64;
//!     type State = u64;
//!     type Output = String;
//!
//!     fn on_record(&self, cents: u64, spent: &mut u64, cx: &mut Context<Self>) -> Result<()> {
//!         *spent += cents;
//!         if *spent > self.limit {
//!             cx.emit(format!("{spent} spent"));
//!         }
//!         Ok(())
//!     }
//! }
//! export!(OverLimit);
//!
//! let mut rule = Harness::new(OverLimit { limit: 100 });
//! for card in ["ann", "bob", "ann"] {
//!     rule.send(card, 60)?;
//! }
//! assert_eq!(rule.take_output("ann"), ["120 spent"]);
//! assert_eq!(rule.state("bob"), Some(60));
//! # Ok::<(), Error>(())
//! ```

mod batch;
mod codec;
#[doc(hidden)]
pub mod component;
mod context;
mod error;
mod harness;
mod message;
mod settings;
mod time;

use serde::{Serialize, de::DeserializeOwned};

pub use cauce_abi::{Headers, effects::Verdict};
pub use codec::{Decode, Encode, Raw};
pub use context::Context;
pub use error::{Error, Result};
pub use harness::Harness;
pub use message::Message;
pub use time::Timestamp;

/// All that most functions need. The derives also need `serde` among the crate's dependencies.
pub mod prelude {
    pub use std::time::Duration;

    pub use serde::{Deserialize, Serialize};

    pub use crate::{Context, Error, Function, Harness, Message, Raw, Result, Timestamp, export};
}

/// Code that the brokers run on every record of a topic.
///
/// The type's own fields are its settings. Each `--set name=value` fills the field of that name: a number, `true` or
/// `false`, text, an enum's variant, a [`Duration`](std::time::Duration) such as `90s`, or a list of those separated by
/// commas. A missing, malformed or unknown setting refuses the deployment.
pub trait Function: DeserializeOwned + 'static {
    /// A record's value. Any `Deserialize` type is read from JSON; [`Raw`] takes the bytes as they are.
    type Input: Decode;

    /// What is remembered for each key; `()` if nothing is. A key begins with the default, and is forgotten whenever it
    /// returns to it. Stored as MessagePack with field names, so a later version may add a `#[serde(default)]` field.
    /// At most 1 MiB.
    type State: Default + Serialize + DeserializeOwned;

    /// The value of a record that it emits. Any `Serialize` type is written as JSON.
    type Output: Encode;

    /// Handles one record, with the state of that record's key. Records of one partition come in order.
    ///
    /// If it returns an error or panics, its changes to the state and all that it emitted are discarded. It may be
    /// called more than once for a record, but takes effect exactly once.
    fn on_record(&self, input: Self::Input, state: &mut Self::State, cx: &mut Context<Self>) -> Result<()>;
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
