//! Log messages, which go to standard error.

use std::io::{self, IsTerminal};

use tracing::Level;

use crate::output;

#[derive(Clone, Copy, clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// The least severe log messages to print [default: info for a broker, else warn]
    #[arg(long, global = true, env = "CAUCE_LOG", value_name = "LEVEL")]
    log: Option<Level>,
    /// With json, each log message is one object on a line
    #[arg(long, global = true, env = "CAUCE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub fn start(self, is_broker: bool) {
        let level = self.log.unwrap_or(if is_broker { Level::INFO } else { Level::WARN });
        let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).with_max_level(level);
        // Its own complaint about a closed pipe would be a panic.
        let logs = logs.log_internal_errors(false);
        match self.log_format {
            Format::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
    }

    /// The one with which the program ends.
    pub fn report(self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => output::note(format_args!("error: {error:#}")),
            Format::Json => tracing::error!("{error:#}"),
        }
    }
}
