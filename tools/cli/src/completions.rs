//! `ringsmith completions`

use std::io::Write;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use clap_complete::Shell;
use ringsmith::algorithms;
use ringsmith_topology::Topology;

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  ringsmith completions bash > ~/.local/share/bash-completion/completions/ringsmith
  ringsmith completions zsh > ~/.zfunc/_ringsmith
  ringsmith completions fish > ~/.config/fish/completions/ringsmith.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The shell that will read it
    shell: Shell,
}

pub(crate) fn write(
    arguments: &Arguments,
    mut command: Command,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    // Only bash's script goes on to files where no name fits.
    if arguments.shell == Shell::Bash {
        command = command.mut_subcommands(|command| command.mut_args(with_known_names));
    }
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "ringsmith", &mut script);
    Ok(out.write_all(&script)?)
}

/// Offers the names that an argument takes besides files.
fn with_known_names(argument: Arg) -> Arg {
    let names = match argument.get_id().as_str() {
        "algo" | "algos" => Vec::from_iter(algorithms::ALL.iter().map(|known| known.name())),
        "topology" => Vec::from_iter(Topology::preset_names()),
        _ => return argument,
    };
    argument.value_parser(PossibleValuesParser::new(names)).value_hint(clap::ValueHint::Unknown)
}
