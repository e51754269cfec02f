//! `ringsmith run`

use std::io::Write;

use clap::ValueHint;
use ringsmith::Lowering;
use ringsmith_measure::Problem;
use ringsmith_runtime::with_element_type;

use crate::algo::{ALGO_HELP, Overrides};
use crate::backend::{self, Arithmetic, Backend};
use crate::failure::{Failure, Status};
use crate::names::one_of;

const EXAMPLES: &str = "\
Examples:
  ringsmith run ring.rs --ranks 4 --count 1000 --dtype bf16
  ringsmith run allgather_ring --count 1M --backend cuda";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[arg(help = ALGO_HELP, value_hint = ValueHint::FilePath)]
    algo: String,
    /// NCCL's count, in elements; takes K, M and G
    #[arg(long, value_name = "N", value_parser = crate::size::parse)]
    count: usize,
    /// Where the ranks run
    #[arg(long, default_value = "host")]
    backend: Backend,
    /// How the data moves [default: chosen for the size]
    #[arg(long, value_parser = one_of(Lowering::ALL, Lowering::name))]
    lowering: Option<Lowering>,
    /// Seeds the random data
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    arithmetic: Arithmetic,
    #[command(flatten)]
    overrides: Overrides,
}

pub(crate) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let Arguments { count, seed, arithmetic: Arithmetic { dtype, op }, .. } = *arguments;
    let plan = arguments.overrides.load(&arguments.algo)?;
    let mut group = arguments.backend.open(plan.ranks())?;
    group.set_lowering(arguments.lowering);
    backend::note_substitutions(&group, &plan);
    let wrong = with_element_type!(dtype, T => {
        group.check(&plan, &Problem::<T>::new(&plan, count, op, seed)?)
    })?;
    let what = format!("{plan}, count {count}, {dtype} {op}, on {}", backend::describe(&group));
    if wrong > 0 {
        return Err(Failure::new(Status::Failed, format!("{wrong} wrong elements from {what}")));
    }
    Ok(writeln!(out, "ok: {what}")?)
}
