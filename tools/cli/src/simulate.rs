//! `ringsmith simulate`

mod candidates;
mod comparison;
mod report;

use std::io::Write;
use std::path::PathBuf;

use clap::ValueHint;
use ringsmith::{Lowering, Plan};

use crate::algo::{ALGO_HELP, Overrides};
use crate::failure::Failure;
use crate::machine::{Machine, topology_help};
use crate::names::one_of;
use crate::output;
use crate::size::{self, Sizes};
use candidates::Candidate;
use comparison::Comparison;

const EXAMPLES: &str = "\
Examples:
  ringsmith simulate ring.rs --topology dgx-h100 --bytes 1M
  ringsmith simulate allreduce --topology dgx-h100 --ranks 16
  ringsmith simulate allreduce_ring allreduce_allpairs --topology mi300x -e 1M --plot sizes.svg

The GPU presets are unvalidated: no prediction has been compared with a run on several GPUs.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = size::defaults("1K", "1G", "4"))]
pub(crate) struct Arguments {
    #[arg(required = true, value_name = "ALGO", value_hint = ValueHint::FilePath)]
    #[arg(help = format!("{ALGO_HELP}.\nSeveral are compared, and a collective's name stands for all its built-ins and a synthesised plan"))]
    algos: Vec<String>,
    #[arg(long, value_name = "NAME|FILE", value_hint = ValueHint::FilePath, help = topology_help())]
    topology: String,
    /// The size of a rank's larger buffer; takes K, M and G [default: the range from -b to -e]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    #[arg(conflicts_with_all = ["min_bytes", "max_bytes", "factor", "step_bytes"])]
    bytes: Option<usize>,
    #[command(flatten)]
    sizes: Sizes,
    /// How the data moves; several, with commas between them, are compared
    #[arg(long, default_value = "fifo", value_delimiter = ',')]
    #[arg(value_parser = one_of(Lowering::ALL, Lowering::name))]
    lowering: Vec<Lowering>,
    /// Also draw time against size, as SVG
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    plot: Option<PathBuf>,
    /// Print one JSON line for each algorithm, lowering and size
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
}

pub(crate) fn simulate(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let machine = Machine::load(&arguments.topology)?;
    let Arguments { algos, lowering, overrides, .. } = arguments;
    let sizes = arguments.sizes()?;
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let candidates = candidates::find(algos, (lowering, overrides), &machine, largest)?;
    let is_table = !arguments.json && sizes.len() * candidates.len() > 1;
    let mut comparison = Comparison::new(&candidates, &machine);
    for bytes in sizes {
        for candidate in &candidates {
            let candidate = &candidate.launched(&machine, bytes, overrides)?;
            let simulation = machine
                .simulate(&candidate.plan, candidate.lowering, bytes)
                .map_err(|failure| failure.about(&candidate.name))?;
            comparison.add(bytes, &simulation);
            if arguments.json {
                writeln!(out, "{}", report::json(candidate, bytes, &simulation))?;
            } else if !is_table {
                report::write(out, candidate, &machine, bytes, &simulation)?;
            }
        }
    }
    if let Some(file) = &arguments.plot {
        output::write(Some(file), &comparison.plot(), out)?;
    }
    if is_table {
        comparison.write_table(out)?;
    }
    Ok(())
}

/// What `--json` prints for one plan, lowering and size.
pub(crate) fn json(
    plan: &Plan,
    topology: &str,
    lowering: Lowering,
    bytes: usize,
) -> Result<String, Failure> {
    let simulation = Machine::load(topology)?.simulate(plan, lowering, bytes)?;
    let candidate = Candidate {
        name: plan.name().to_owned(),
        plan: plan.clone(),
        lowering,
        is_built_in: false,
    };
    Ok(report::json(&candidate, bytes, &simulation).to_string())
}

impl Arguments {
    fn sizes(&self) -> Result<Vec<usize>, Failure> {
        self.bytes.map_or_else(|| self.sizes.all(), |bytes| Ok(vec![bytes]))
    }
}
