//! `ringsmith bench`: the table of nccl-tests.

mod table;

use std::io::Write;

use clap::ValueHint;
use ringsmith::internal::{Choices, Shape};
use ringsmith::{
    Collective, Communicator, CudaCommunicator, Error, HostCommunicator, Lowering, Options, Plan,
};
use ringsmith_measure::{Buffers, Group, Measurement, Problem, Trial};
use ringsmith_runtime::with_element_type;

use crate::algo::{self, ALGO_HELP, Overrides};
use crate::backend::{self, Arithmetic, Backend};
use crate::failure::{Failure, Status, tell};
use crate::names::one_of;
use crate::size::{self, Sizes};

const EXAMPLES: &str = "\
Examples:
  ringsmith bench allreduce --ranks 2 -b 1K -e 16M -f 4
  mpirun -n 2 ringsmith bench allreduce --algo ring.rs --json

Without --algo, each size runs what a communicator chooses, by RINGSMITH_TUNING if that is set.
`ringsmith --help` lists the environment of a launched job.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = size::defaults("8", "128M", "2"))]
#[command(mut_arg("ranks", |ranks| ranks.help(backend::RANKS_HELP).help_heading(None)))]
pub(crate) struct Arguments {
    /// What to time; custom needs --algo
    #[arg(value_parser = one_of(Collective::ALL, Collective::name))]
    collective: Collective,
    #[arg(long, value_hint = ValueHint::FilePath)]
    #[arg(help = format!("{ALGO_HELP}\n[default: chosen for each size]"))]
    algo: Option<String>,
    #[command(flatten)]
    sizes: Sizes,
    /// Calls in each of the five timings [default: enough for 20 ms]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    /// Use buffers that peers can address, as any are if all ranks are in this process
    #[arg(long)]
    registered: bool,
    /// How the data moves [default: chosen for each size]
    #[arg(long, value_parser = one_of(Lowering::ALL, Lowering::name))]
    lowering: Option<Lowering>,
    /// Where the ranks run
    #[arg(long, default_value = "host")]
    backend: Backend,
    /// Print one JSON line for each size
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    arithmetic: Arithmetic,
    #[command(flatten)]
    overrides: Overrides,
}

pub(crate) fn bench(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    arguments.sizes.all()?;
    if arguments.collective == Collective::Custom && arguments.algo.is_none() {
        return Err(Failure::unusable("a custom collective needs `--algo`"));
    }
    if let Some(ranks) = arguments.overrides.ranks {
        backend::warn_if_launched();
        return in_this_process(arguments, ranks, out);
    }
    let invitation = backend::invitation()?;
    let forced = arguments.forced_plan(invitation.ranks())?;
    match arguments.backend {
        Backend::Host => as_one_rank(
            arguments,
            forced,
            &HostCommunicator::join(&invitation)?,
            "host processes",
            out,
        ),
        Backend::Cuda => {
            let communicator = CudaCommunicator::from_env()?;
            // Only for the heading: a GPU that cannot be named fails the first call.
            let gpu = communicator.stream().context().name().unwrap_or_default();
            as_one_rank(arguments, forced, &communicator, &format!("{gpu}, a process each"), out)
        }
    }
}

impl Arguments {
    fn forced_plan(&self, ranks: usize) -> Result<Option<Plan>, Failure> {
        let Some(algo) = &self.algo else { return Ok(None) };
        let mut overrides = self.overrides.clone();
        overrides.ranks = Some(ranks);
        let plan = overrides.load(algo)?;
        if plan.collective() == self.collective {
            return Ok(Some(plan));
        }
        let message =
            format!("`{}` implements {}, not {}", plan.name(), plan.collective(), self.collective);
        Err(Failure::unusable(message))
    }

    fn announce(&self, ranks: usize, place: &str) {
        let Self { collective, arithmetic: Arithmetic { dtype, op }, .. } = self;
        tell(format_args!("{collective}, {dtype} {op}, {ranks} ranks on {place}"));
    }

    /// Whether the chosen plan runs as it is, so that the calls can be ordinary ones.
    fn is_by_selection(&self) -> bool {
        let choices = Choices { in_place: None, root: None, ..self.overrides.choices() };
        self.algo.is_none() && choices == Choices::default()
    }

    /// What `communicator` chooses for the call that these arguments describe, with the overrides
    /// applied.
    fn select<B: Buffers>(
        &self,
        communicator: &Communicator<B>,
        count: usize,
        registered: bool,
    ) -> Result<(Plan, Lowering), Error> {
        let (choices, in_place) = (self.overrides.choices(), self.overrides.in_place);
        let options = self.lowering.into_iter().fold(Options::new(), Options::with_lowering);
        let options = choices.max_blocks.into_iter().fold(options, Options::with_blocks);
        let options = B::declaring(options, in_place, registered);
        let mut request = communicator.request::<u8>(self.collective, count);
        (request.data_type, request.options) = (self.arithmetic.dtype, &options);
        request.registered |= registered;
        (request.in_place, request.root) = (in_place, choices.root.unwrap_or(0));
        if self.collective.reduces() {
            request.operator = self.arithmetic.op;
        }
        let candidate = communicator.candidate(&request, None)?;
        let plan = candidate.plan().ok_or_else(|| Error::invalid("a built-in has no plan"))?;
        let Some(built_in) = algo::built_in(plan.name()).filter(|_| !self.is_by_selection()) else {
            return Ok((plan.clone(), candidate.lowering()));
        };
        let instances = choices.instances.or(Some(plan.instances()));
        let protocol = choices.protocol.or(Some(plan.protocol()));
        let ranks_per_node = choices.ranks_per_node.or(plan.ranks_per_node());
        let choices = Choices { instances, protocol, ranks_per_node, ..choices };
        Ok((built_in.with(request.ranks).choose(choices).compile()?, candidate.lowering()))
    }

    fn calls(&self) -> Option<usize> {
        self.iterations.map(|calls| calls as usize)
    }
}

fn in_this_process(
    arguments: &Arguments,
    ranks: usize,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    let Arithmetic { dtype, op } = arguments.arithmetic;
    let forced = arguments.forced_plan(ranks)?;
    let mut group = arguments.backend.open(ranks)?;
    arguments.announce(ranks, &backend::describe(&group));
    forced.iter().for_each(|plan| backend::note_substitutions(&group, plan));
    let choose = match (&forced, &group) {
        (Some(plan), _) => Box::new(|_| Ok((plan.clone(), arguments.lowering))),
        (None, Group::Host(_)) => chosen_by(arguments, HostCommunicator::for_threads(ranks)?),
        (None, Group::Cuda(group)) => {
            chosen_by(arguments, CudaCommunicator::from_streams(group.streams())?)
        }
    };
    sweep(arguments, forced.as_ref(), ranks, out, |count| {
        let (plan, lowering) = choose(count)?;
        group.set_lowering(lowering);
        let measurement = with_element_type!(dtype, T => {
            group.measure(&plan, &Problem::<T>::new(&plan, count, op, 0)?, arguments.calls())
        });
        Ok((plan, measurement?))
    })
}

/// Gives NCCL's `count` a plan, and a lowering unless that is left to the group.
type Choose<'a> = Box<dyn Fn(usize) -> Result<(Plan, Option<Lowering>), Error> + 'a>;

/// A group has no selection, so it runs what a communicator of its ranks chooses.
fn chosen_by<B: Buffers>(arguments: &Arguments, ranks: Vec<Communicator<B>>) -> Choose<'_> {
    Box::new(move |count| {
        let (plan, lowering) = arguments.select(&ranks[0], count, true)?;
        Ok((plan, arguments.is_by_selection().then_some(lowering).or(arguments.lowering)))
    })
}

/// Only rank 0 prints.
fn as_one_rank<B: Buffers>(
    arguments: &Arguments,
    forced: Option<Plan>,
    communicator: &Communicator<B>,
    place: &str,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    let (Arithmetic { dtype, op: operator }, ranks) = (arguments.arithmetic, communicator.ranks());
    let mut out = out;
    let mut silence = std::io::sink();
    match communicator.rank() {
        0 => arguments.announce(ranks, place),
        _ => out = &mut silence,
    }
    let Arguments { registered, lowering, .. } = *arguments;
    let by_selection = arguments.is_by_selection();
    sweep(arguments, forced.as_ref(), ranks, out, |count| {
        let selected = || arguments.select(communicator, count, registered).map(|(plan, _)| plan);
        let plan = &forced.clone().map_or_else(selected, Ok)?;
        let trial = Trial {
            plan,
            by_selection,
            count,
            operator,
            registered,
            lowering,
            calls: arguments.calls(),
        };
        Ok((plan.clone(), with_element_type!(dtype, T => trial.run::<B, T>(communicator))?))
    })
}

/// Prints a row for each size. `measure` is given NCCL's `count`, and says which plan it ran.
fn sweep(
    arguments: &Arguments,
    forced: Option<&Plan>,
    ranks: usize,
    out: &mut dyn Write,
    mut measure: impl FnMut(usize) -> Result<(Plan, Measurement), Error>,
) -> Result<(), Failure> {
    let Arguments { collective, arithmetic: Arithmetic { dtype, .. }, .. } = *arguments;
    let shares = match forced {
        Some(plan) => plan.input_shares().max(plan.output_shares()),
        None => Shape::new(collective, ranks, 1, false)?.buffer_chunks(),
    };
    let bytes_per_count = shares * dtype.size();
    let sizes = arguments.sizes.all()?.into_iter();
    let mut counts = Vec::from_iter(sizes.map(|bytes| (bytes / bytes_per_count).max(1)));
    counts.dedup();
    let mut wrong = 0;
    let written = counts.into_iter().enumerate().try_for_each(|(row, count)| {
        let (plan, measurement) = measure(count)?;
        wrong += measurement.wrong;
        if row == 0 && !arguments.json {
            table::write_heading(out)?;
        }
        Ok(table::write_row(&plan, count * bytes_per_count, measurement, arguments.json, out)?)
    });
    if wrong == 0 {
        return written;
    }
    // A reader that has gone must not turn wrong results into a success.
    let _ = written.map_err(|failure: Failure| failure.report());
    Err(Failure::new(Status::Failed, format!("{wrong} elements were wrong")))
}
