//! `ringsmith show`

mod graph;
mod machine;
mod mscclpp;
mod page;
mod prediction;
mod sources;

use std::io::Write;
use std::path::PathBuf;

use clap::ValueHint;
use ringsmith::internal::Outline;
use ringsmith::internal::mscclpp::{Report, is_plan};

use crate::algo::{self, ALGO_HELP, Overrides};
use crate::failure::Failure;
use crate::file::File;
use crate::machine::{Machine, topology_help};
use crate::{size, verify};
use graph::Graph;
use sources::Sources;

/// Past these, a browser takes too long to open the page or to follow a chunk.
const MAX_RANKS: usize = 256;
const MAX_STEPS: usize = 300_000;
const MAX_CHUNK_ACCESSES: usize = 1 << 22;

const EXAMPLES: &str = "\
Examples:
  ringsmith show ring.rs -o ring.html
  ringsmith show allreduce_ring --topology dgx-h100 --bytes 256K -o timed.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[arg(help = ALGO_HELP, value_hint = ValueHint::FilePath)]
    algo: String,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    #[arg(long, value_name = "NAME|FILE", value_hint = ValueHint::FilePath, requires = "bytes")]
    #[arg(help = format!("Draw simulated times instead of rounds, and each link's load.\n{}", topology_help()))]
    topology: Option<String>,
    /// The size of a rank's larger buffer in the simulated call; takes K, M and G
    #[arg(long, value_name = "SIZE", requires = "topology", value_parser = size::parse)]
    bytes: Option<usize>,
    #[command(flatten)]
    overrides: Overrides,
}

pub(crate) fn show(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let Arguments { algo, output, topology, bytes, overrides } = arguments;
    let machine = topology.as_deref().map(Machine::load).transpose()?;
    // Known before the plan is compiled, which at such sizes takes a while.
    at_most("ranks", overrides.ranks.unwrap_or(0), MAX_RANKS)?;
    let file = algo::plan_file(algo)?;
    if let Some(file) = file.as_ref().filter(|file| is_plan(&file.text)) {
        return show_mscclpp(file, arguments, out);
    }
    let verdict = overrides.load_from(algo, file.as_ref());
    let outline = match &verdict {
        Ok(plan) => Some(Outline::of(plan)),
        Err(failure) => Outline::of_rejected(&failure.findings),
    };
    let drawn = outline.map_or(Ok(()), |outline| {
        check_size(&outline)?;
        let graph = Graph::new(&outline);
        let sites = graph.nodes.iter().map(|node| node.step.site);
        let sources = Sources::new(sites, file.as_ref().map_or("", |file| &file.text));
        let (times, links) = match (&verdict, machine.as_ref().zip(*bytes)) {
            (Ok(plan), Some((machine, bytes))) => prediction::times(&graph, plan, machine, bytes)?,
            _ => (graph.rounds(), String::new()),
        };
        let page = page::write(&outline, &graph, &times, &sources, &links);
        crate::output::write(output.as_deref(), &page, out)
    });
    worse(verdict.map(drop), drawn)
}

fn show_mscclpp(file: &File, arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    if arguments.topology.is_some() {
        return Err(Failure::unusable("MSCCL++ plans cannot be simulated").about(&file.name));
    }
    let report = verify::mscclpp::judge(file, &arguments.overrides)?;
    let drawn = check_report_size(&report).and_then(|()| {
        let page = page::document(&mscclpp::data(&report, &file.text), "");
        crate::output::write(arguments.output.as_deref(), &page, out)
    });
    worse(verify::mscclpp::outcome(&report, file), drawn)
}

fn worse(verdict: Result<(), Failure>, drawn: Result<(), Failure>) -> Result<(), Failure> {
    match (verdict, drawn) {
        // A reader that has gone must not turn a faulty plan into a success.
        (Err(faulty), Err(undrawn)) => {
            faulty.report();
            Err(Failure { status: faulty.status.max(undrawn.status), ..undrawn })
        }
        (verdict, drawn) => verdict.and(drawn),
    }
}

fn check_size(outline: &Outline) -> Result<(), Failure> {
    let steps = || outline.blocks.iter().flat_map(|block| &block.steps);
    let longest_buffer = outline.cells.iter().flatten().map(|cells| cells.len()).max().unwrap_or(0);
    // A count past every buffer is a fault, which the page shows without following it.
    let accesses = steps().map(|step| {
        let runs = step.reads.len() + usize::from(step.writes.is_some());
        runs * longest_buffer.min(step.count as usize)
    });
    at_most("ranks", outline.shape.ranks(), MAX_RANKS)?;
    at_most("blocks", outline.blocks.len(), MAX_STEPS)?;
    at_most("steps", steps().count(), MAX_STEPS)?;
    at_most("dependences", steps().map(|step| step.after.len()).sum(), MAX_STEPS)?;
    at_most("chunk reads and writes", accesses.sum(), MAX_CHUNK_ACCESSES)
}

fn check_report_size(report: &Report) -> Result<(), Failure> {
    let moves = report.operations.iter().flat_map(|op| &op.moves);
    let accesses = moves.map(|it| (it.from.len() + it.to.len()) * it.count as usize);
    at_most("ranks", report.cells.len(), MAX_RANKS)?;
    at_most("blocks", report.blocks.len(), MAX_STEPS)?;
    at_most("operations", report.operations.len(), MAX_STEPS)?;
    at_most("dependences", report.operations.iter().map(|op| op.after.len()).sum(), MAX_STEPS)?;
    at_most("chunk reads and writes", accesses.sum(), MAX_CHUNK_ACCESSES)
}

fn at_most(what: &str, found: usize, most: usize) -> Result<(), Failure> {
    if found <= most {
        return Ok(());
    }
    let message = format!("{found} {what} are too many to draw; the limit is {most}");
    Err(Failure::unusable(message))
}
