//! The loop that runs the calls of a group.

use std::ops::DerefMut;
use std::time::Duration;

use ringsmith_compiler::{DataType, Error, ErrorKind};

use super::collective::CollectiveCall;
use super::queue::{Queue, Queued, Work};
use super::{Phase, Progress, Stepper, Stepping};
use crate::backend::{Algorithms, Engine, Executor, sealed};
use crate::call::{Call, Transfer};
use crate::candidate::Facts;
use crate::job::{LONGEST_NAP, Member, Operation, Signature};
use crate::policy::Machine;

/// A thread that drives several ranks can sleep on only one's bell.
const NAP_AMONG_SEVERAL: Duration = Duration::from_micros(200);

impl<B: sealed::Backend<Executor = Self, Place = P>, P, S: Stepper<P>> Executor<B>
    for Stepping<S, P>
{
    fn open(member: &mut Member, place: &B::Place) -> Result<Self, Error> {
        S::open(member, place).map(Self::new)
    }

    fn machine(&self) -> Machine {
        self.inner.machine()
    }

    #[inline(always)]
    fn queue_collective(
        &mut self,
        call: Call,
        member: &Member,
        algorithms: &mut impl Algorithms<B>,
    ) -> Result<(), Error> {
        let tokens = self.expose(member, [call.input, call.output]);
        let is_repeatable = algorithms.repeats(&call);
        if is_repeatable && self.queue.repeat(|earlier| earlier.adapt(&call, tokens)) {
            return Ok(());
        }
        let facts = Facts { in_place: Some(call.shape.in_place()), registered: tokens.is_some() };
        let candidate = algorithms.choose(&call, facts)?;
        let call = CollectiveCall { arguments: call, tokens, candidate, is_repeatable };
        self.queue.push(Queued { signature: call.signature(), work: Work::Collective(call) });
        Ok(())
    }

    fn unqueue_collectives(&mut self, count: usize) {
        self.queue.drop_last(count);
    }

    fn queue_barrier(&mut self) -> Result<(), Error> {
        self.queue.push(Queued::barrier());
        Ok(())
    }

    fn queue_all_to_all_v(
        &mut self,
        data_type: DataType,
        parts: impl Iterator<Item = Transfer>,
    ) -> Result<(), Error> {
        let (first, signature) =
            (self.parts.len(), Signature::new(Operation::AllToAllV(data_type), 0, false));
        self.parts.extend(parts);
        self.queue.push(Queued { signature, work: Work::AllToAllV(first..self.parts.len()) });
        Ok(())
    }

    fn queue_transfer(&mut self, transfer: Transfer) -> Result<(), Error> {
        self.transfers.push(transfer);
        Ok(())
    }

    unsafe fn launch<A: Algorithms<B>>(
        claims: &mut [impl DerefMut<Target = Engine<B, A>> + Send],
    ) -> Result<(), Error> {
        if claims.len() > 1 && claims.iter().any(|engine| engine.executor.has_native_call()) {
            let message =
                "a native algorithm blocks, so it cannot be in a group of several communicators";
            return Err(Error::new(ErrorKind::InvalidUsage, message));
        }
        let ordered = || {
            claims.iter().filter(|engine| {
                engine.executor.inner.waits_for_processes() && engine.executor.has_calls()
            })
        };
        if ordered().count() > 1 && ordered().any(|engine| engine.executor.has_transfers()) {
            let message = "between processes on GPUs, a group with sends or receives must keep to one communicator";
            return Err(Error::new(ErrorKind::InvalidUsage, message));
        }
        let nap = if claims.len() > 1 { NAP_AMONG_SEVERAL } else { LONGEST_NAP };
        let (mut outcome, mut idle) = (Ok(()), None);
        loop {
            let (mut is_pending, mut has_moved) = (false, false);
            let mut is_turn_taken = false;
            for engine in claims.iter_mut() {
                let takes_turns =
                    engine.executor.inner.waits_for_processes() && engine.executor.has_calls();
                if takes_turns && is_turn_taken {
                    continue;
                }
                let Engine { algorithms, executor, member } = &mut **engine;
                // SAFETY: the caller vouches for the regions.
                match unsafe { executor.advance(member, algorithms, idle) } {
                    Ok(Progress::Done) => {}
                    Ok(Progress::Pending { moved, .. }) => {
                        is_turn_taken |= takes_turns;
                        (is_pending, has_moved) = (true, has_moved | moved)
                    }
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
            let Some(first) = claims.first_mut().map(|engine| &mut engine.member) else {
                return outcome;
            };
            idle = None;
            if is_pending && !has_moved {
                idle = first.pause(nap);
                continue;
            }
            first.sleeper.reset();
            if !is_pending {
                return outcome;
            }
        }
    }

    #[inline]
    fn discard_calls(&mut self, member: &Member) {
        self.discard(member);
    }

    fn forget_choices(&mut self) {
        self.queue.forget_finished();
    }

    fn is_idle(&mut self, member: &mut Member) -> Result<bool, Error> {
        self.inner.is_idle(member)
    }
}

impl<S: Stepper<P>, P> Stepping<S, P> {
    pub(crate) fn new(inner: S) -> Self {
        Self {
            inner,
            queue: Queue::new(),
            transfers: Vec::new(),
            parts: Vec::new(),
            peers: Vec::new(),
            phase: Phase::Idle,
            place: std::marker::PhantomData,
        }
    }
}
