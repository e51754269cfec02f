//! `ringsmith synth`

use std::io::Write;
use std::time::{Duration, Instant};

use clap::ValueHint;
use ringsmith::Collective;
use ringsmith_plot::size_label;
use ringsmith_topology::{COLLECTIVES, Progress, Synthesised};

use crate::build::Destination;
use crate::failure::{Failure, tell};
use crate::machine::{Machine, topology_help};
use crate::names::one_of;
use crate::size;

/// Between lines of progress, and before the first.
const PAUSE: Duration = Duration::from_secs(1);

/// So many times the bound, a plan's time is mostly that of its steps.
const FAR: f64 = 1.3;

const EXAMPLES: &str = "\
Examples:
  ringsmith synth allgather --topology dgx-h100 --ranks 16 -o allgather.json
  ringsmith synth allreduce --topology mi300x --bytes 64K --dialect rccl -o small.xml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// What the plan must compute
    #[arg(value_parser = one_of(&COLLECTIVES, Collective::name))]
    collective: Collective,
    #[arg(long, value_name = "NAME|FILE", value_hint = ValueHint::FilePath, help = topology_help())]
    topology: String,
    /// Use only the first so many ranks [default: all, or one node's if there is no limit to the nodes]
    #[arg(long, value_name = "N")]
    ranks: Option<usize>,
    /// The size of a rank's larger buffer to be fastest for; takes K, M and G
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size::parse)]
    bytes: usize,
    /// Make a plan whose input and output alias
    #[arg(long)]
    in_place: bool,
    /// The root of a broadcast or a reduce [default: 0]
    #[arg(long, value_name = "RANK")]
    root: Option<usize>,
    /// The most thread blocks that a rank may run [default: 132]
    #[arg(long, value_name = "N")]
    max_blocks: Option<usize>,
    #[command(flatten)]
    destination: Destination,
}

pub(crate) fn synth(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let Arguments { collective, ranks, bytes, in_place, root, max_blocks, ref destination, .. } =
        *arguments;
    destination.check()?;
    let machine = Machine::load(&arguments.topology)?;
    let mut search = machine.topology.synthesis(collective).bytes(bytes).in_place(in_place);
    search = search.ranks(ranks.unwrap_or_else(|| machine.ranks()));
    search = root.into_iter().fold(search, |search, root| search.root(root));
    search = max_blocks.into_iter().fold(search, |search, most| search.max_blocks(most));
    search = destination.limits().into_iter().fold(search, |search, target| search.target(target));

    let found = search.run_with_progress(show_progress())?;
    destination.write(&destination.emit(&found.plan)?, out)?;
    let Synthesised { plan, time_us, load_us, least_load_us, bound_us, .. } = found;
    tell(format_args!("{plan}, {} blocks for each rank", plan.blocks_per_rank()));
    tell(format_args!("{} on {}, through FIFOs:", size_label(bytes), machine.describe(&plan)));
    for (what, us, least_us) in
        [("busiest link", load_us, least_load_us), ("simulated time", time_us, bound_us)]
    {
        if least_us > 0.0 {
            tell(format_args!(
                "  {what:<14} {us:12.2} µs, {:.3}× the bound of {least_us:.2} µs",
                us / least_us
            ));
        }
    }
    if time_us > FAR * bound_us {
        tell(format_args!(
            "note: a built-in may be faster at this size: `ringsmith simulate {collective}` compares them"
        ));
    }
    Ok(())
}

pub(crate) fn show_progress() -> impl FnMut(Progress) {
    let mut shown = Instant::now();
    move |progress| {
        if shown.elapsed() < PAUSE {
            return;
        }
        shown = Instant::now();
        match progress {
            Progress::Routed { chunks, ratio } => tell(format_args!(
                "routing {chunks} chunks a share: the busiest link has {ratio:.3}× the least load"
            )),
            Progress::Simulated { time_us } => {
                tell(format_args!("scheduling: {time_us:.2} µs so far"))
            }
            _ => {}
        }
    }
}
