//! A communicator and a thread for each rank of a job, called as one.

mod team;

use std::time::{Duration, Instant};

use ringsmith_compiler::internal::{Rank, Shape, Tuning, check_ranks};
use ringsmith_compiler::{Error, ErrorKind, Lowering, Operator, Plan};

use self::team::Team;
use super::HostCommunicator;
use super::loan::region;
use crate::call::{Region, count_of};
use crate::element::Reduction;
use crate::policy::{self, Load, Machine};
use crate::sequence::Sequence;
use crate::{AbortHandle, Element, Options, RawCall, RawOp, ReduceOp};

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
    ranks: Vec<Worker>,
    /// They have the lowering that is forced, and nothing else.
    options: Options,
    machine: Machine,
}

/// One rank, and its part of the current call.
struct Worker {
    communicator: HostCommunicator,
    /// In place, both are its one buffer.
    input: Region,
    output: Region,
    outcome: Result<(), Error>,
}

impl HostGroup {
    /// Starts the threads of a group of `ranks` ranks.
    pub fn new(ranks: usize) -> Result<Self, Error> {
        check_ranks(ranks)?;
        let communicators = HostCommunicator::untuned_for_threads(ranks)?;
        let (input, output) = Default::default();
        let worker = |communicator| Worker { communicator, input, output, outcome: Ok(()) };
        Ok(Self {
            team: Team::new(ranks)?,
            machine: communicators[0].machine()?,
            ranks: communicators.into_iter().map(worker).collect(),
            options: Options::new(),
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks.len()
    }

    /// Bounds each wait for another rank. The default is 10 minutes.
    pub fn set_timeout(&mut self, timeout: Duration) {
        for worker in &self.ranks {
            // Only a call that is under way could refuse it.
            let _ = worker.communicator.set_timeout(timeout);
        }
    }

    /// Runs plans this way, or with `None`, as at first, in the way that suits each size. A call that
    /// cannot be run so is an error.
    pub fn set_lowering(&mut self, lowering: Option<Lowering>) {
        self.options = lowering.into_iter().fold(Options::new(), Options::with_lowering);
    }

    /// A handle with which another thread can abort this group.
    pub fn abort_handle(&self) -> AbortHandle {
        self.ranks[0].communicator.abort_handle()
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
        for mut engine in self.ranks.iter().flat_map(|worker| worker.communicator.claim()) {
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
        self.ranks[0].communicator.check_not_failed().map_err(|cause| {
            let message = format!("the group cannot be used again: {cause}");
            Error::new(ErrorKind::Aborted, message)
        })?;
        let operator = Reduction::from(op).operator;
        let shape =
            sequence.check(self.ranks(), inputs.map(<[_]>::len), outputs.len(), operator)?;
        // `as_mut` is the caller's code, so it is asked once and that answer is checked and used.
        for (rank, (worker, output)) in self.ranks.iter_mut().zip(outputs).enumerate() {
            let (input, output) = (inputs.map(|inputs| inputs[rank].as_ref()), output.as_mut());
            worker.output = region(output.as_mut_ptr(), output.len());
            worker.input =
                input.map_or(worker.output, |it| region(it.as_ptr().cast_mut(), it.len()));
        }
        let elements = |worker: &Worker| {
            (worker.input.bytes / size_of::<T>(), worker.output.bytes / size_of::<T>())
        };
        let count = count_of(shape, (0..).map(Rank).zip(self.ranks.iter().map(elements)))?;
        let share_bytes = count * size_of::<T>();
        for plan in sequence.plans {
            self.lowering_for(plan, share_bytes, operator)?;
        }
        let op =
            if let ReduceOp::PreMulSum(by) = op { RawOp::pre_mul_sum(by) } else { operator.into() };

        let (options, started) = (&self.options, Instant::now());
        let ran = self.team.run(&mut self.ranks, |worker| {
            let [input, output] = worker.addresses(shape, share_bytes);
            let mut plans = (0..sequence.repeats).flat_map(|_| sequence.plans);
            worker.outcome = plans.try_for_each(|plan| {
                let call = RawCall::run(plan, input, output, count, T::DATA_TYPE, op);
                // SAFETY: the buffers suit `count`, and are borrowed until all ranks have returned.
                unsafe { worker.communicator.call_raw(&[call.with_options(options)]) }
            });
            // If this rank alone has refused the call, the others would wait for it.
            if worker.outcome.is_err() {
                worker.communicator.abort();
            }
        });
        let elapsed = started.elapsed();
        // The other ranks report only that one has failed.
        let errors = self.ranks.iter().filter_map(|worker| worker.outcome.as_ref().err());
        let cause =
            errors.min_by_key(|it| matches!(it.kind(), ErrorKind::Remote | ErrorKind::Aborted));
        ran.and(cause.cloned().map_or(Ok(elapsed), Err))
    }
}

impl Worker {
    /// As a raw call takes them: in place, the smaller side is this rank's share of the larger.
    fn addresses(&self, shape: Shape, share_bytes: usize) -> [u64; 2] {
        let (inputs, outputs) = (shape.input_shares(), shape.output_shares());
        let own = (self.communicator.rank() * share_bytes) as u64;
        let skipped = |is_smaller| if shape.in_place() && is_smaller { own } else { 0 };
        [
            self.input.address + skipped(inputs < outputs),
            self.output.address + skipped(outputs < inputs),
        ]
    }
}

impl std::fmt::Debug for HostGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostGroup").field("ranks", &self.ranks()).finish_non_exhaustive()
    }
}
