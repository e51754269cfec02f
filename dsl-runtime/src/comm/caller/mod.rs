//! Checks a call's arguments, borrows its buffers, and queues it.

mod transfers;

use ringsmith_compiler::internal::Shape;
use ringsmith_compiler::{Collective, Error, Plan};

use super::Communicator;
use super::Engine;
use super::batch::Batch;
use crate::backend::Executor;
use crate::call::{Call, Region, count_of, shape_of};
use crate::element::Reduction;
use crate::options::{NO_OPTIONS, Options};
use crate::{Backend, Element, Op, Sink, Source};

/// A communicator inside a group, or with options. It has the same [`Calls`](super::Calls).
#[must_use = "it makes no call by itself"]
pub struct Caller<'a, 'buf, B: Backend> {
    communicator: &'a Communicator<B>,
    options: &'a Options,
    /// `None` outside any group.
    batch: Option<&'a Batch<'buf, B>>,
}

/// What a collective call runs.
#[derive(Clone, Copy)]
pub(crate) enum What<'a> {
    Unrooted(Collective),
    Rooted(Collective, usize),
    Plan(&'a Plan),
}

impl<'a, 'buf, B: Backend> Caller<'a, 'buf, B> {
    pub(crate) fn new(communicator: &'a Communicator<B>) -> Self {
        Self { communicator, options: &NO_OPTIONS, batch: None }
    }

    /// Makes calls on another communicator, in the same group and with the same options, as when
    /// one thread drives several ranks.
    pub fn on<'b>(&'b self, communicator: &'b Communicator<B>) -> Caller<'b, 'buf, B> {
        Caller { communicator, ..*self }
    }

    pub(super) fn reborrow(&self) -> Caller<'_, 'buf, B> {
        Caller { ..*self }
    }

    pub(super) fn using(self, options: &'a Options) -> Self {
        Self { options, ..self }
    }

    /// Runs `calls` in this one's group, or else in a new one, which it then launches.
    pub(super) fn grouped<R>(
        &self,
        calls: impl FnOnce(&Caller<'_, 'buf, B>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.in_batch(|batch| {
            // From here on, a call that goes round the group is refused rather than run at once.
            batch.with_engine(&self.communicator.engine, |_| Ok(()))?;
            calls(&Caller { batch: Some(batch), ..*self })
        })
    }

    #[inline(always)]
    fn in_batch<R>(
        &self,
        calls: impl FnOnce(&Batch<'buf, B>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        if let Some(batch) = self.batch {
            return calls(batch);
        }
        let mut batch = Batch::new();
        let result = calls(&batch)?;
        batch.launch().map(|()| result)
    }

    fn lend<T>(
        &self,
        batch: &Batch<'buf, B>,
        buffer: &'buf (impl Source<B, T> + ?Sized),
    ) -> Result<Region, Error> {
        let (region, loan) = buffer.lend(&self.communicator.place)?;
        batch.keep(loan);
        Ok(region)
    }

    fn lend_mut<T>(
        &self,
        batch: &Batch<'buf, B>,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
    ) -> Result<Region, Error> {
        let (region, loan) = buffer.lend_mut(&self.communicator.place)?;
        batch.keep(loan);
        Ok(region)
    }

    #[inline(always)]
    fn queue(
        &self,
        batch: &Batch<'buf, B>,
        queue: impl FnOnce(&mut Engine<B>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.communicator.job.check()?;
        batch.with_engine(&self.communicator.engine, queue)
    }

    pub(crate) fn out_of_place<T: Element>(
        &self,
        what: What<'_>,
        input: Option<&'buf (impl Source<B, T> + ?Sized)>,
        output: Option<&'buf mut (impl Sink<B, T> + ?Sized)>,
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        let (shape, rank) = (self.shape(what, false)?, self.communicator.job.rank());
        let absent =
            |role: &str| Error::invalid(format!("rank {rank} is the root, so it needs an {role}"));
        self.in_batch(
            #[inline(always)]
            |batch| {
                let mut regions = [Region::default(); 2];
                if shape.has_input(rank) {
                    regions[0] = self.lend(batch, input.ok_or_else(|| absent("input"))?)?;
                }
                if shape.has_output(rank) {
                    regions[1] = self.lend_mut(batch, output.ok_or_else(|| absent("output"))?)?;
                }
                self.queue_collective(batch, what, shape, regions, self.lend_op(batch, op)?)
            },
        )
    }

    pub(crate) fn in_place<T: Element>(
        &self,
        what: What<'_>,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        let shape = self.shape(what, true)?;
        self.in_batch(
            #[inline(always)]
            |batch| {
                self.queue_collective(
                    batch,
                    what,
                    shape,
                    [self.lend_mut(batch, buffer)?; 2],
                    self.lend_op(batch, op)?,
                )
            },
        )
    }

    #[inline(always)]
    fn shape(&self, what: What<'_>, in_place: bool) -> Result<Shape, Error> {
        let ranks = self.communicator.ranks();
        match what {
            What::Unrooted(collective) => Shape::new(collective, ranks, 1, in_place),
            What::Rooted(collective, root) => {
                Shape::new(collective, ranks, 1, in_place)?.with_root(root)
            }
            What::Plan(plan) => shape_of(plan, ranks, in_place),
        }
    }

    #[inline(always)]
    fn queue_collective(
        &self,
        batch: &Batch<'buf, B>,
        what: What<'_>,
        shape: Shape,
        [input, output]: [Region; 2],
        reduction: Reduction,
    ) -> Result<(), Error> {
        let size = reduction.data_type.size();
        let lengths = (input.bytes / size, output.bytes / size);
        let count = count_of(shape, [(self.communicator.job.rank(), lengths)])?;
        let (plan, reduction) = match what {
            What::Plan(plan) => (Some(plan.clone()), reduction.as_applied_by(plan)?),
            What::Unrooted(_) | What::Rooted(..) => (None, reduction),
        };
        let options = self.options.clone();
        let call = Call { shape, count, reduction, input, output, plan, options };
        self.queue(
            batch,
            #[inline(always)]
            |Engine { algorithms, executor, member }| {
                executor.queue_collective(call, member, algorithms)
            },
        )
    }

    #[inline(always)]
    fn lend_op<T>(
        &self,
        batch: &Batch<'buf, B>,
        op: impl Op<'buf, B, T>,
    ) -> Result<Reduction, Error> {
        let (reduction, loan) = op.lend(&self.communicator.place)?;
        loan.into_iter().for_each(|loan| batch.keep(loan));
        Ok(reduction)
    }

    pub(super) fn queue_barrier(&self) -> Result<(), Error> {
        self.in_batch(|batch| self.queue(batch, |engine| engine.executor.queue_barrier()))
    }
}

impl<B: Backend> std::fmt::Debug for Caller<'_, '_, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Caller").field(self.communicator).finish()
    }
}
