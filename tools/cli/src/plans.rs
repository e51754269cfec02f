//! What the Python package takes from the command, so that both read the same files with the same messages.

use std::path::Path;

use clap::Parser;
use ringsmith::{Lowering, Plan};

use crate::algo::Overrides;
use crate::failure::{Failure, Status};
use crate::output;

/// Why there is no plan or prediction.
#[derive(Debug)]
pub struct Problem {
    /// Whether the algorithm is at fault, and not the arguments or the reading of a file.
    pub is_fault: bool,
    /// Each with its position, where there is one.
    pub messages: Vec<String>,
}

impl From<Failure> for Problem {
    fn from(Failure { status, messages, .. }: Failure) -> Self {
        Self { is_fault: status == Status::Failed, messages }
    }
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    overrides: Overrides,
}

/// The verified plan of an `ALGO`, with the `flags` that override its attribute.
pub fn load(algo: &str, flags: &[String]) -> Result<Plan, Problem> {
    let flags = Flags::try_parse_from(flags).map_err(|error| {
        let message = error.to_string();
        Failure::unusable(message.trim_start_matches("error: ").lines().next().unwrap_or_default())
    })?;
    Ok(flags.overrides.load(algo)?)
}

/// What is wrong with an `ALGO`, which is nothing if it is sound.
pub fn faults(algo: &str) -> Result<Vec<String>, Problem> {
    match load(algo, &[]) {
        Ok(_) => Ok(Vec::new()),
        Err(Problem { is_fault: true, messages }) => Ok(messages),
        Err(unusable) => Err(unusable),
    }
}

/// Writes the plan as JSON. A failure leaves the file as it was.
pub fn save(plan: &Plan, file: &Path) -> Result<(), Problem> {
    Ok(output::write(Some(file), &plan.to_json(), &mut std::io::sink())?)
}

/// The line that `ringsmith simulate --json` would print.
pub fn simulate(
    plan: &Plan,
    topology: &str,
    lowering: &str,
    bytes: usize,
) -> Result<String, Problem> {
    let known = Lowering::ALL.iter().find(|known| known.name().eq_ignore_ascii_case(lowering));
    let unknown = || {
        let names = Vec::from_iter(Lowering::ALL.iter().map(|it| it.name())).join(", ");
        Failure::unusable(format!("unknown lowering {lowering:?}: use one of {names}"))
    };
    Ok(crate::simulate::json(plan, topology, *known.ok_or_else(unknown)?, bytes)?)
}
