//! The one binary: a broker, and the command line for a cluster of them.

mod apply;
mod args;
mod backtest;
mod backup;
mod commands;
mod contexts;
mod credentials;
mod demo;
mod dev;
mod emitted;
mod export;
mod help;
mod input;
mod logging;
mod memory;
mod output;
mod record_json;
mod values;

use std::{
    env,
    io::{self, Write},
};

use anyhow::Result;
use cauce_broker::{Compiler, serve_compilation};
use clap::{FromArgMatches, Parser, Subcommand};
use commands::{
    audit, bench, broker, cert, cluster, consume, context, dlq, function, group, produce, quota, schema, state, token,
    topic, user,
};
use contexts::Target;
use output::Output;

/// A replicated event log that runs your code.
#[derive(Parser)]
#[command(
    name = "cauce",
    version,
    after_help = "Begin with `cauce demo`, or with `cauce dev up`, which starts three brokers on this machine."
)]
struct Cli {
    /// The cluster to use: a context's name, or the path of its file
    #[arg(long, global = true, env = "CAUCE_CONTEXT", value_name = "NAME|FILE")]
    context: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Why you make this change, for the audit trail
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    logging: logging::Args,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start three brokers, catch card fraud, kill a broker, and check that nothing was lost
    Demo(demo::Args),
    /// Run a cluster on this machine, for development
    #[command(subcommand)]
    Dev(commands::dev::Command),
    /// Create, list, describe, alter and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Write records from a file or standard input to a topic
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Append an event, and print what a function makes of it
    Decide(commands::decide::Args),
    /// Show the input and the deployment behind a function's output
    Explain(commands::explain::Args),
    /// Write a topic's records to files: JSON Lines or Parquet, encrypted if need be
    Export(commands::export::Args),
    /// Register, check, list and show the schemas that topics hold their records to
    #[command(subcommand)]
    Schema(schema::Command),
    /// Write, test, deploy and manage WebAssembly functions
    #[command(subcommand)]
    Function(function::Command),
    /// Look at what a function has stored
    #[command(subcommand)]
    State(state::Command),
    /// Follow, rewind and manage consumer groups: functions, groups of clients, and work queues
    #[command(subcommand)]
    Group(group::Command),
    /// Look at a group's dead letters, and replay or discard them
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Manage users, their permissions and their access
    #[command(subcommand)]
    User(user::Command),
    /// List, renew and revoke certificates, and rotate their authorities
    #[command(subcommand)]
    Cert(cert::Command),
    /// Make, list and revoke tokens for the management API
    #[command(subcommand)]
    Token(token::Command),
    /// Read and verify the record of who did what
    #[command(subcommand)]
    Audit(audit::Command),
    /// Limit how fast each client may produce and fetch
    #[command(subcommand)]
    Quota(quota::Command),
    /// Name the clusters that you use, with your credentials for each
    #[command(subcommand)]
    Context(context::Command),
    /// Print a link that signs you in to the web console
    Console(commands::console::Args),
    /// Bring topics, schemas, users and functions into line with a file
    Apply(apply::Args),
    /// Work out the disk and partitions that a load needs, and whether it fits
    Plan(commands::plan::Args),
    /// Measure throughput and latency on a scratch topic
    Bench(bench::Args),
    /// Create a cluster, or check it as a whole
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Copy the whole cluster while it runs
    #[command(subcommand)]
    Backup(commands::backup::Command),
    /// Run one broker in the foreground, or add, drain, remove or replace one
    Broker(broker::Args),
    /// Print the script that completes this program's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() {
    if env::args_os().nth(1).is_some_and(|first| first == Compiler::ARGUMENT) {
        exit(serve_compilation().unwrap_or(1));
    }
    let cli = Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let logging = cli.logging;
    logging.start(matches!(cli.command, Command::Broker(broker::Args { config: Some(_), .. })));

    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        // The command runs on this thread and not on a worker, so it may block on files and the terminal.
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    let failure = result.err().filter(|error| !error.is::<output::Closed>());
    exit(failure.inspect(|error| logging.report(error)).is_some().into())
}

/// Skips the destructors of C libraries that an ordinary exit runs. They abort the process if another thread is still inside
/// RocksDB or a TLS handshake.
#[allow(unsafe_code)]
fn exit(code: i32) -> ! {
    let _closed = io::stdout().flush();
    // SAFETY: it takes no pointer and does not return.
    unsafe { libc::_exit(code) }
}

async fn run(Cli { context, json, reason, command, .. }: Cli) -> Result<()> {
    let target = Target { context: context.filter(|context| !context.is_empty()), reason: reason.unwrap_or_default() };
    let out = Output { json };
    match command {
        Command::Demo(args) => demo::run(args, out).await,
        Command::Dev(command) => commands::dev::run(command, &target, out).await,
        Command::Topic(command) => topic::run(command, &target.connect().await?, out).await,
        Command::Produce(args) => produce::run(args, &target, out).await,
        Command::Consume(args) => consume::run(args, &target, out).await,
        Command::Decide(args) => commands::decide::run(args, &target, out).await,
        Command::Explain(args) => commands::explain::run(args, &target.connect().await?, out).await,
        Command::Export(args) => commands::export::run(args, &target, out).await,
        Command::Schema(command) => schema::run(command, &target.connect().await?, out).await,
        Command::Function(command) => function::run(command, &target, out).await,
        Command::State(command) => state::run(command, &target.connect().await?, out).await,
        Command::Group(command) => group::run(command, &target, out).await,
        Command::Dlq(command) => dlq::run(command, &target.connect().await?, out).await,
        Command::User(command) => user::run(command, &target.connect().await?, out).await,
        Command::Cert(command) => cert::run(command, &target, out).await,
        Command::Token(command) => token::run(command, &target.connect().await?, out).await,
        Command::Audit(command) => audit::run(command, &target, out).await,
        Command::Quota(command) => quota::run(command, &target.connect().await?, out).await,
        Command::Context(command) => context::run(command, out),
        Command::Console(args) => commands::console::run(args, &target, out).await,
        Command::Apply(args) => apply::run(args, &target, out).await,
        Command::Plan(args) => commands::plan::run(args, &target, out).await,
        Command::Completions { shell } => help::completions(shell),
        Command::Bench(args) => bench::run(args, &target.connect().await?, out).await,
        Command::Cluster(command) => cluster::run(command, &target, out).await,
        Command::Backup(command) => commands::backup::run(command, &target, out).await,
        Command::Broker(args) => broker::run(args, &target, out).await,
    }
}
