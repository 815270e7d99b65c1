//! The examples in `--help`, and completions for shells.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, output::written};

/// One command on each line. It is shown with the subcommand that it begins with.
const EXAMPLES: &str = include_str!("examples.txt");

pub fn command() -> Command {
    Cli::command().mut_subcommands(|command| with_examples(command, "cauce"))
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "cauce", &mut script);
    written(io::stdout().write_all(&script))
}

fn with_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent} {}", command.get_name());
    let own = EXAMPLES
        .lines()
        .filter(|line| line.strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' ')));
    let shown = own.take(if command.has_subcommands() { 4 } else { usize::MAX });
    let examples: String = shown.flat_map(|line| ["\n  ", line]).collect();
    let remarks = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    command.after_help(format!("{remarks}Examples:{examples}")).mut_subcommands(|command| with_examples(command, &path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_accepted() {
        for line in EXAMPLES.lines() {
            // What lies between quotes is one argument.
            let words = (0..)
                .zip(line.split('\''))
                .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
            let parsed = command().try_get_matches_from(words.take_while(|word| !["|", ">"].contains(word)));
            parsed.unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }

    #[test]
    fn every_command_has_an_example() {
        let (root, mut bare) = (command(), Vec::new());
        let mut unseen = Vec::from_iter(root.get_subcommands());
        while let Some(command) = unseen.pop() {
            bare.extend(
                command.get_after_help().unwrap().to_string().ends_with("Examples:").then_some(command.get_name()),
            );
            unseen.extend(command.get_subcommands());
        }
        assert_eq!(bare, [""; 0]);
    }
}
