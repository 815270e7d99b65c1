//! `cauce context`

use std::path::{PathBuf, absolute};

use anyhow::Result;
use cauce_client::Context;
use serde::Serialize;
use serde_json::json;

use crate::{
    contexts::Shelf,
    output::{Output, confirm_on_terminal},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Name a cluster, from a context file or from its addresses and your credentials
    Create {
        name: String,
        /// A context file, such as the one that `cauce dev up` writes
        #[arg(long, value_name = "FILE", required_unless_present = "brokers", conflicts_with = "brokers")]
        from: Option<PathBuf>,
        /// A broker's gRPC address; repeat it, or separate several with commas
        #[arg(long = "broker", value_name = "HOST:PORT", value_delimiter = ',', requires_all = ["ca", "cert", "key"])]
        brokers: Vec<String>,
        /// The certificate of the authority that signs the brokers'
        #[arg(long, value_name = "FILE", conflicts_with = "from")]
        ca: Option<PathBuf>,
        /// Your certificate
        #[arg(long, value_name = "FILE", conflicts_with = "from")]
        cert: Option<PathBuf>,
        /// Your private key
        #[arg(long, value_name = "FILE", conflicts_with = "from")]
        key: Option<PathBuf>,
    },
    /// List the named contexts
    List,
    /// Show a context's addresses and files
    Describe { name: String },
    /// Make a context the one that commands use when none is given
    Use { name: String },
    /// Forget a context. Its certificate files stay
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(Serialize)]
struct Named {
    name: String,
    current: bool,
    #[serde(flatten)]
    context: Context,
}

pub fn run(command: Command, out: Output) -> Result<()> {
    let shelf = Shelf::open()?;
    let named = |name: String| {
        anyhow::Ok(Named {
            context: Context::load(shelf.find(&name)?)?,
            current: shelf.current()?.as_ref() == Some(&name),
            name,
        })
    };
    match command {
        Command::Create { name, from, brokers, ca, cert, key } => {
            let context = match from {
                Some(file) => Context::load(absolute(file)?)?,
                None => {
                    let [ca, cert, key] = [ca, cert, key].map(|path| absolute(path.unwrap_or_default()));
                    Context::new(brokers, ca?, cert?, key?)
                }
            };
            context.check()?;
            shelf.create(&name, &context)?;
            out.show(
                &named(name.clone())?,
                format_args!("Created context {name}. To make it current: cauce context use {name}"),
            )
        }
        Command::List => {
            let contexts = shelf.names()?.into_iter().map(named).collect::<Result<Vec<_>>>()?;
            out.list(&contexts, ["NAME", "CURRENT", "BROKERS"], |named| {
                [named.name.clone(), if named.current { "yes" } else { "" }.to_owned(), named.context.brokers.join(",")]
            })
        }
        Command::Describe { name } => {
            let named = named(name)?;
            out.show(&named, toml::to_string(&named.context)?)
        }
        Command::Use { name } => {
            shelf.set_current(&name)?;
            out.show(&named(name.clone())?, format_args!("Commands now use context {name}."))
        }
        Command::Delete { name, force } => {
            confirm_on_terminal(force, format_args!("context {name}"))?;
            shelf.delete(&name)?;
            out.show(&json!({"name": name}), format_args!("Deleted context {name}."))
        }
    }
}
