//! A communicator and a thread for each rank of a job, called as one.

use std::time::{Duration, Instant};

use ringsmith_compiler::internal::{Rank, Tuning, check_ranks};
use ringsmith_compiler::{Error, ErrorKind, Lowering, Operator, Plan};

use super::HostCommunicator;
use crate::call::count_of;
use crate::element::{Erased, Reduction};
use crate::policy::{self, Load, Machine};
use crate::sequence::Sequence;
use crate::sync::Team;
use crate::{AbortHandle, Calls, Element, Options, ReduceOp};

/// Ranks that are threads of this process, with their buffers in ordinary memory.
///
/// The calling thread is rank 0. After a plan's first call at its largest size, calls allocate
/// nothing. There may be more ranks than cores: one that waits spins briefly, then sleeps.
///
/// ```
/// use ringsmith::algorithms::allreduce_ring;
/// use ringsmith::prelude::*;
///
/// let plan = allreduce_ring::with(4).in_place(true).compile()?;
/// let mut buffers = vec![vec![1.0_f32; 1000]; 4];
/// HostGroup::new(4)?.run_in_place(&plan, &mut buffers, ReduceOp::Sum)?;
/// assert_eq!(buffers[3][999], 4.0);
/// # Ok::<(), ringsmith::Error>(())
/// ```
///
/// # Errors
///
/// A call fails with `InvalidArgument`, having written nothing, if the plan, buffers and operator do not
/// suit each other or the group. `Timeout` and `Aborted` leave the group unusable. So does `System`, which
/// means that memory or a thread could not be had.
pub struct HostGroup {
    team: Team,
    ranks: Vec<HostCommunicator>,
    /// Empty between calls, and kept so that they allocate nothing.
    parts: Vec<Part<'static>>,
    /// They have the lowering that is forced, and nothing else.
    options: Options,
    machine: Machine,
}

/// One rank's part of a call.
struct Part<'a> {
    communicator: &'a HostCommunicator,
    /// `None` in place, where the output is its one buffer.
    input: Option<&'a [u8]>,
    output: Erased<'a>,
    outcome: Result<(), Error>,
}

/// An empty list for other borrows. Collecting from a `Vec` keeps its memory.
fn emptied<'b>(parts: Vec<Part<'_>>) -> Vec<Part<'b>> {
    parts.into_iter().map_while(|_| None).collect()
}

impl HostGroup {
    /// Starts the threads of a group of `ranks` ranks.
    pub fn new(ranks: usize) -> Result<Self, Error> {
        check_ranks(ranks)?;
        let communicators = HostCommunicator::untuned_for_threads(ranks)?;
        Ok(Self {
            team: Team::new(ranks)?,
            machine: communicators[0].machine()?,
            ranks: communicators,
            parts: Vec::with_capacity(ranks),
            options: Options::new(),
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks.len()
    }

    /// Bounds each wait for another rank. The default is 10 minutes.
    pub fn set_timeout(&mut self, timeout: Duration) {
        for communicator in &self.ranks {
            // Only a call that is under way could refuse it.
            let _ = communicator.set_timeout(timeout);
        }
    }

    /// Runs plans this way, or with `None`, as at first, in the way that suits each size. A call that
    /// cannot be run so is an error.
    pub fn set_lowering(&mut self, lowering: Option<Lowering>) {
        self.options = lowering.into_iter().fold(Options::new(), Options::with_lowering);
    }

    /// A handle with which another thread can abort this group.
    pub fn abort_handle(&self) -> AbortHandle {
        self.ranks[0].abort_handle()
    }

    /// Runs an out-of-place plan on each rank's input and output.
    pub fn run<T: Element>(
        &mut self,
        plan: &Plan,
        inputs: &[impl AsRef<[T]>],
        outputs: &mut [impl AsMut<[T]>],
        op: ReduceOp<T>,
    ) -> Result<(), Error> {
        self.run_sequence(Sequence::once(&plan), Some(inputs), outputs, op).map(drop)
    }

    /// Runs an in-place plan on each rank's one buffer: the larger of its input and output.
    pub fn run_in_place<T: Element>(
        &mut self,
        plan: &Plan,
        buffers: &mut [impl AsMut<[T]>],
        op: ReduceOp<T>,
    ) -> Result<(), Error> {
        self.run_sequence(Sequence::once(&plan), None::<&[&[T]]>, buffers, op).map(drop)
    }

    /// Runs plans through FIFOs of these sizes, unless they have run already.
    #[doc(hidden)]
    pub fn set_tuning(&mut self, tuning: Tuning) {
        for mut engine in self.ranks.iter().flat_map(HostCommunicator::claim) {
            engine.executor.plans.fifos.tuning = Some(tuning);
        }
        self.set_lowering(Some(Lowering::Fifo));
    }

    /// How it would run `plan`.
    #[doc(hidden)]
    pub fn lowering_for(
        &self,
        plan: &Plan,
        share_bytes: usize,
        operator: Operator,
    ) -> Result<Lowering, Error> {
        let load = Load::new(share_bytes, true, operator);
        policy::lowering(self.machine, plan, load, self.options.lowering())
    }

    /// Returns the time from starting the ranks until the last has finished.
    #[doc(hidden)]
    pub fn run_sequence<T: Element>(
        &mut self,
        sequence: Sequence<'_>,
        inputs: Option<&[impl AsRef<[T]>]>,
        outputs: &mut [impl AsMut<[T]>],
        op: ReduceOp<T>,
    ) -> Result<Duration, Error> {
        self.ranks[0].check_not_failed().map_err(|cause| {
            let message = format!("the group cannot be used again: {cause}");
            Error::new(ErrorKind::Aborted, message)
        })?;
        let reduction @ Reduction { operator, .. } = op.into();
        let shape =
            sequence.check(self.ranks(), inputs.map(<[_]>::len), outputs.len(), reduction)?;
        let mut parts = emptied(std::mem::take(&mut self.parts));
        // `as_mut` is the caller's code, so it is asked once and that answer is checked and used.
        parts.extend(self.ranks.iter().zip(outputs).enumerate().map(
            |(rank, (communicator, output))| Part {
                communicator,
                input: inputs.map(|inputs| bytemuck::cast_slice(inputs[rank].as_ref())),
                output: T::erase(output.as_mut()),
                outcome: Ok(()),
            },
        ));
        let elements = |Part { input, output, .. }: &Part<'_>| {
            (
                input.map_or(output.bytes(), <[u8]>::len) / size_of::<T>(),
                output.bytes() / size_of::<T>(),
            )
        };
        let checked =
            count_of(shape, (0..).map(Rank).zip(parts.iter().map(elements))).and_then(|count| {
                let suits = |plan: &&Plan| {
                    let plan = plan.specialised(T::DATA_TYPE, operator, None);
                    self.lowering_for(plan, count * size_of::<T>(), operator).map(drop)
                };
                sequence.plans.iter().try_for_each(suits)
            });
        let outcome = checked.and_then(|()| {
            let (options, started) = (&self.options, Instant::now());
            let ran = self.team.run(&mut parts, |part| part.run(sequence, options, op));
            let elapsed = started.elapsed();
            // The other ranks report only that one has failed.
            let errors = parts.iter().filter_map(|part| part.outcome.as_ref().err());
            let cause =
                errors.min_by_key(|it| matches!(it.kind(), ErrorKind::Remote | ErrorKind::Aborted));
            ran.and(cause.cloned().map_or(Ok(elapsed), Err))
        });
        self.parts = emptied(parts);
        outcome
    }
}

impl Part<'_> {
    fn run<T: Element>(&mut self, sequence: Sequence<'_>, options: &Options, op: ReduceOp<T>) {
        let input = self.input.map(bytemuck::checked::cast_slice::<u8, T>);
        let output = T::restore(&mut self.output);
        let mut plans = (0..sequence.repeats).flat_map(|_| sequence.plans);
        self.outcome = plans.try_for_each(|plan| {
            let caller = self.communicator.with_options(options);
            match input {
                Some(input) => caller.run(plan, input, output, op),
                None => caller.run_in_place(plan, output, op),
            }
        });
        // If this rank alone has refused the call, the others would wait for it.
        if self.outcome.is_err() {
            self.communicator.abort();
        }
    }
}

impl std::fmt::Debug for HostGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostGroup").field("ranks", &self.ranks()).finish_non_exhaustive()
    }
}
