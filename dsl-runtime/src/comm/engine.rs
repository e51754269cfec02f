//! One rank's queue of calls, taken as far as it goes without blocking.
//!
//! Collective calls run in order. Each starts only when all ranks have announced the same one, so a
//! disagreement is found before anything is written. Sends and receives then advance together.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use ringsmith_compiler::internal::{Rank, Shape};
use ringsmith_compiler::{DataType, Error, ErrorKind};
use ringsmith_kernels::abi::Stall;

use super::backend::{Direction, Executor, PlanCall, Progress, Region, Transfer};
use super::native::{NativeCall, Peers};
use super::{Backend, Options};
use crate::element::Reduction;
use crate::failure;
use crate::job::{Member, Operation, Signature};
use crate::selection::{Chooser, Chosen, Request};

pub(super) struct Engine<B: Backend> {
    /// The order is that of dropping: algorithms use the executor, which needs the rank to be there.
    pub(super) chooser: Chooser<B>,
    pub(super) executor: B::Executor,
    pub(super) member: Member,
    queue: VecDeque<Queued>,
    pub(super) transfers: Vec<Transfer>,
    /// Those of every queued all-to-all-v.
    parts: Vec<Transfer>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Agreeing,
    Running,
    Transferring,
}

struct Queued {
    signature: Signature,
    work: Work,
}

#[allow(clippy::large_enum_variant, reason = "a box would allocate for every call")]
enum Work {
    Collective(CollectiveCall),
    Barrier,
    /// Which of the engine's `parts` are its own.
    AllToAllV(Range<usize>),
}

pub(super) struct CollectiveCall {
    /// Its placement is that of the algorithm.
    pub(super) shape: Shape,
    pub(super) count: usize,
    pub(super) reduction: Reduction,
    /// In place, both are the rank's one buffer.
    pub(super) input: Region,
    pub(super) output: Region,
    pub(super) options: Options,
    pub(super) chosen: Chosen,
}

/// What selection sees of a call.
pub(super) fn request(
    shape: Shape,
    count: usize,
    reduction: Reduction,
    options: &Options,
) -> Request<'_> {
    Request {
        collective: shape.collective(),
        count,
        data_type: reduction.data_type,
        operator: reduction.operator,
        root: shape.root().index(),
        in_place: shape.in_place(),
        ranks: shape.ranks(),
        ranks_per_node: shape.ranks(),
        options,
    }
}

impl CollectiveCall {
    fn share_bytes(&self) -> usize {
        self.count * self.reduction.data_type.size()
    }

    fn signature<B: Backend>(&self, chooser: &Chooser<B>) -> Signature {
        let Self { shape, count, reduction: Reduction { data_type, operator, .. }, .. } = *self;
        let (collective, root) = (shape.collective(), shape.root().index());
        let (name, fingerprint) = chooser.identify(&self.chosen);
        Signature::new(
            Operation::Collective { collective, root, data_type, operator },
            count,
            shape.in_place(),
        )
        .with_algorithm(name, fingerprint)
    }

    /// `None` for a native algorithm.
    fn as_plan<'a, B: Backend>(&'a self, chooser: &'a Chooser<B>) -> Option<PlanCall<'a>> {
        let Self { input, output, reduction, .. } = *self;
        let (plan, threads) = (chooser.plan(&self.chosen)?, self.options.threads());
        let (fingerprint, share_bytes) = (chooser.identify(&self.chosen).1, self.share_bytes());
        Some(PlanCall { plan, fingerprint, input, output, share_bytes, reduction, threads })
    }
}

impl<B: Backend> Engine<B> {
    pub(super) fn new(member: Member, executor: B::Executor) -> Self {
        let chooser = Chooser::new(executor.machine());
        Self {
            chooser,
            executor,
            member,
            queue: VecDeque::new(),
            transfers: Vec::new(),
            parts: Vec::new(),
            phase: Phase::Idle,
        }
    }

    pub(super) fn queue_collective(&mut self, call: CollectiveCall) {
        self.queue.push_back(Queued {
            signature: call.signature(&self.chooser),
            work: Work::Collective(call),
        });
    }

    pub(super) fn queue_barrier(&mut self) {
        self.queue.push_back(Queued {
            signature: Signature::new(Operation::Barrier, 0, false),
            work: Work::Barrier,
        });
    }

    pub(super) fn queue_all_to_all_v(
        &mut self,
        data_type: DataType,
        parts: impl Iterator<Item = Transfer>,
    ) {
        let (first, signature) =
            (self.parts.len(), Signature::new(Operation::AllToAllV(data_type), 0, false));
        self.parts.extend(parts.map(|part| Transfer { is_part: true, ..part }));
        self.queue.push_back(Queued { signature, work: Work::AllToAllV(first..self.parts.len()) });
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.queue.is_empty() || !self.transfers.is_empty()
    }

    pub(super) fn has_transfers(&self) -> bool {
        !self.transfers.is_empty() || !self.parts.is_empty()
    }

    pub(super) fn has_native_call(&self) -> bool {
        let is_native = |call: &CollectiveCall| self.chooser.plan(&call.chosen).is_none();
        self.queue
            .iter()
            .any(|queued| matches!(&queued.work, Work::Collective(call) if is_native(call)))
    }

    /// Forgets what is queued. If a call had started, the other ranks could never finish it.
    pub(super) fn discard_calls(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::Idle) != Phase::Idle {
            self.member
                .job()
                .fail(Error::new(ErrorKind::InvalidUsage, "a panic interrupted a call"));
            self.executor.withdraw();
        }
        self.queue.clear();
        self.transfers.clear();
        self.parts.clear();
    }

    /// `idle` is how long nothing has moved, if the thread has just slept. An error ends the job.
    ///
    /// # Safety
    ///
    /// Every queued region must be on loan.
    pub(super) unsafe fn advance(&mut self, idle: Option<Duration>) -> Result<Progress, Error> {
        let is_overdue = idle.is_some_and(|idle| self.member.note_idle(idle));
        // SAFETY: the caller vouches for the regions.
        let progress = unsafe { self.poll() }.and_then(|progress| match progress {
            Progress::Pending { moved: false, stall } => {
                self.member.check_worth_waiting(|rank| self.needs(rank))?;
                if is_overdue {
                    Err(self.member.time_out(&self.describe_wait(stall)))
                } else {
                    Ok(progress)
                }
            }
            _ => Ok(progress),
        });
        progress.map_err(|error| {
            let cause = self.member.job().fail(error);
            self.executor.withdraw();
            self.phase = Phase::Idle;
            self.discard_calls();
            cause
        })
    }

    fn needs(&self, rank: Rank) -> bool {
        match self.phase {
            Phase::Transferring => {
                self.transfers.iter().any(|transfer| transfer.peer == rank && !transfer.is_done)
            }
            _ => self.member.call_needs(rank),
        }
    }

    fn describe_wait(&self, stall: Option<Stall>) -> String {
        let (plan, transfers) = match (self.phase, self.queue.front().map(|queued| &queued.work)) {
            (Phase::Running, Some(Work::Collective(call))) => {
                (self.chooser.plan(&call.chosen), &[][..])
            }
            (Phase::Running, Some(Work::AllToAllV(own))) => (None, &self.parts[own.clone()]),
            (Phase::Transferring, _) => (None, &self.transfers[..]),
            _ => (None, &[][..]),
        };
        let rank = self.member.rank();
        match (stall.zip(plan), transfers.iter().find(|transfer| !transfer.is_done)) {
            (Some((stall, plan)), _) => failure::describe(stall, &[plan]),
            (_, Some(Transfer { direction: Direction::Send, peer, .. })) => {
                format!("rank {rank} waited for rank {peer} to receive")
            }
            (_, Some(Transfer { peer, .. })) => {
                format!("rank {rank} waited for rank {peer} to send")
            }
            _ => self.member.describe_silence(),
        }
    }

    unsafe fn poll(&mut self) -> Result<Progress, Error> {
        let mut has_moved = false;
        loop {
            let Self { chooser, executor, member, queue, transfers, parts, phase } = self;
            let progress = match (*phase, queue.front()) {
                (Phase::Idle, None) if transfers.is_empty() => return Ok(Progress::Done),
                (Phase::Idle, first) => {
                    member.job().check()?;
                    *phase = first.map_or(Phase::Transferring, |_| Phase::Agreeing);
                    first.into_iter().for_each(|call| member.announce(&call.signature));
                    has_moved = true;
                    continue;
                }
                (Phase::Agreeing, _) if member.has_heard_all() => {
                    // SAFETY: here and below, the caller of `advance` vouches for the regions.
                    unsafe { self.start() }?;
                    has_moved = true;
                    continue;
                }
                (Phase::Agreeing, _) => Progress::Pending { moved: false, stall: None },
                (Phase::Running, Some(Queued { work: Work::Collective(call), .. })) => {
                    // SAFETY: as above; `start` started this very call.
                    let poll = |call| unsafe { executor.poll_plan(member, &call) };
                    call.as_plan(chooser).map_or(Ok(Progress::Done), poll)?
                }
                (Phase::Running, Some(Queued { work: Work::Barrier, .. })) => {
                    executor.poll_barrier(member)?
                }
                (Phase::Running, Some(Queued { work: Work::AllToAllV(own), .. })) => {
                    // SAFETY: as above.
                    unsafe { executor.poll_transfers(member, &mut parts[own.clone()]) }?
                }
                (Phase::Running, None) => Progress::Done,
                // SAFETY: as above.
                (Phase::Transferring, _) => unsafe { executor.poll_transfers(member, transfers) }?,
            };
            if let Progress::Pending { moved, stall } = progress {
                return Ok(Progress::Pending { moved: moved | has_moved, stall });
            }
            match queue.pop_front() {
                Some(_) => member.finish_call(),
                None => transfers.clear(),
            }
            (*phase, has_moved) = (Phase::Idle, true);
        }
    }

    /// All ranks have announced the first call.
    unsafe fn start(&mut self) -> Result<(), Error> {
        let Self { chooser, executor, member, queue, phase, .. } = self;
        let Some(Queued { signature, work }) = queue.front_mut() else { return Ok(()) };
        if member.signatures().any(|other| other != *signature) {
            member.check_agreement(Signature::is_same_call)?;
            let is_mixed =
                member.signatures().any(|other| other.is_in_place() != signature.is_in_place());
            match work {
                Work::Collective(call) if is_mixed && call.chosen.was_selected() => {
                    // SAFETY: the caller of `advance` vouches for the regions.
                    unsafe { make_out_of_place(call, member.rank(), chooser, executor) }?;
                    *signature = call.signature(chooser);
                    member.announce(signature);
                    return Ok(());
                }
                _ => member.check_agreement(Signature::eq)?,
            }
        }
        *phase = Phase::Running;
        tracing::trace!(rank = member.rank().0, call = %signature, "starting");
        let Work::Collective(call) = work else { return Ok(()) };
        if let Some(call) = call.as_plan(chooser) {
            // SAFETY: as above; the lengths were checked when it was queued.
            return unsafe { executor.start_plan(member, &call) };
        }
        let request = request(call.shape, call.count, call.reduction, &call.options);
        let native_call = &mut NativeCall::new(request, call.reduction, call.input, call.output);
        chooser.native(&call.chosen)?.call(&mut Peers { member, executor }, native_call)
    }
}

/// One algorithm must serve all ranks, so if only some are in place, those copy their input aside.
unsafe fn make_out_of_place<B: Backend>(
    call: &mut CollectiveCall,
    rank: Rank,
    chooser: &mut Chooser<B>,
    executor: &mut B::Executor,
) -> Result<(), Error> {
    let (shape, share_bytes) = (call.shape, call.share_bytes());
    if !shape.in_place() {
        return Ok(());
    }
    let own = |shares: usize| match shares < shape.input_shares().max(shape.output_shares()) {
        true => call.output.part(rank.index() * share_bytes, share_bytes),
        false => call.output,
    };
    let (input, output) = (own(shape.input_shares()), own(shape.output_shares()));
    call.output = if shape.has_output(rank) { output } else { Region::default() };
    call.input = match (shape.has_input(rank), shape.has_output(rank)) {
        // SAFETY: the caller vouches for the regions.
        (true, true) => unsafe { executor.stage(input) }?,
        (true, false) => input,
        (false, _) => Region::default(),
    };
    call.shape = shape.out_of_place();
    call.chosen =
        chooser.choose(&request(call.shape, call.count, call.reduction, &call.options))?;
    Ok(())
}
