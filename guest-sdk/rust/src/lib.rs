//! Write Cauce functions in Rust.
//!
//! A function is a type that implements [`Function`], and one line that [`export!`]s it. `cauce function new` makes
//! a crate for one, and `cauce function build` compiles it. Test it natively with a [`Harness`].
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
mod host;
mod map;
mod memory;
mod message;
mod settings;
mod sliding;
mod time;
mod timers;
mod windows;

use serde::{Serialize, de::DeserializeOwned};

pub use cauce_abi::{Headers, effects::Verdict as ErrorKind};
pub use codec::{ByInput, Decode, Encode, Raw, Stored};
pub use context::Context;
pub use error::{Error, Result};
pub use harness::Harness;
pub use map::{Map, MapKey};
pub use message::Message;
pub use sliding::{Sliding, Span};
pub use time::Timestamp;
pub use windows::{Window, Windows};

/// All that most functions need. The derives also need `serde` among the crate's dependencies.
pub mod prelude {
    pub use std::time::Duration;

    pub use serde::{Deserialize, Serialize};

    pub use crate::{
        ByInput, Context, Error, Function, Harness, Map, Message, Raw, Result, Sliding, Stored, Timestamp, Window,
        Windows, export,
    };
}

/// Code that the brokers run on every record of a topic.
///
/// The type's own fields are its settings. Each `--set name=value` fills the field of that name: a number, `true` or
/// `false`, text, an enum's variant, a [`Duration`](std::time::Duration) such as `90s`, or a list of those separated by
/// commas. A missing, malformed or unknown setting refuses the deployment.
pub trait Function: DeserializeOwned + 'static {
    /// A record's value. Any `Deserialize` type is read from JSON, or from Avro or Protobuf by its schema; [`Raw`] takes the bytes as they are, and [`ByInput`]
    /// has a type for each of several inputs.
    type Input: Decode;

    /// What is remembered for each key; `()` if nothing is. A key begins with the default, and is forgotten whenever it
    /// returns to it. Stored as MessagePack with field names, so a later version may add a `#[serde(default)]` field.
    /// At most 1 MiB: keep more in a [`Map`].
    type State: Default + Serialize + DeserializeOwned;

    /// The value of a record that it emits. Any `Serialize` type is written as JSON, which the broker encodes for a topic of Avro or Protobuf.
    type Output: Encode;

    /// The names of the inputs, further outputs and lookup tables that it needs. A deployment that lacks one is refused.
    const INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &[];
    const TABLES: &[&str] = &[];

    /// Raise it when `State` changes so that what is stored would not fit.
    const STATE_VERSION: u32 = 1;
    /// The oldest version that [`migrate`](Self::migrate) can read. An upgrade is refused if there may be older state.
    const STATE_VERSION_MIN: u32 = Self::STATE_VERSION;

    /// Handles one record, with the state of that record's key. Records of one partition come in order.
    ///
    /// If it returns an error or panics, its changes to the state and all that it emitted are discarded. It may be
    /// called more than once for a record, but takes effect exactly once.
    fn on_record(&self, input: Self::Input, state: &mut Self::State, cx: &mut Context<Self>) -> Result<()>;

    /// Likewise for a timer, with the state of the key that set it. [`Context::timer`] has its name.
    fn on_timer(&self, _state: &mut Self::State, _cx: &mut Context<Self>) -> Result<()> {
        Err(Error::reject("a timer has fired, and the function has no `on_timer`"))
    }

    /// Converts the state of an earlier version, when its key is next used.
    fn migrate(stored: Stored) -> Result<Self::State> {
        stored.decode()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
