//! Checks a call's arguments, borrows its buffers, and queues it.

use std::ops::Range;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Shape;

use super::batch::Batch;
use super::checks::What;
use super::{Claim, Communicator, Engine};
use crate::backend::Executor;
use crate::call::{Direction, Region, count_on};
use crate::element::Reduction;
use crate::options::{NO_OPTIONS, Options};
use crate::{Backend, Element, Op, Sink, Source};

/// A communicator inside a group, or with options. It has the same [`Calls`](super::Calls).
#[must_use = "it makes no call by itself"]
pub struct Caller<'a, 'buf, B: Backend> {
    communicator: &'a Communicator<B>,
    options: &'a Options,
    tag: u32,
    /// `None` outside any group.
    batch: Option<&'a Batch<'buf, B>>,
}

impl<'a, 'buf, B: Backend> Caller<'a, 'buf, B> {
    pub(crate) fn new(communicator: &'a Communicator<B>) -> Self {
        Self { communicator, options: &NO_OPTIONS, tag: 0, batch: None }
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

    pub(super) fn tagged(self, tag: u32) -> Self {
        Self { tag, ..self }
    }

    /// Runs `calls` in this one's group, or else in a new one, which it then launches.
    pub(super) fn grouped<R>(
        &self,
        calls: impl FnOnce(&Caller<'_, 'buf, B>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let in_group = |batch: &Batch<'buf, B>| {
            // From here on, a call that goes round the group is refused rather than run at once.
            batch.with_engine(&self.communicator.engine, |_| Ok(()))?;
            calls(&Caller { batch: Some(batch), ..*self })
        };
        if let Some(batch) = self.batch {
            return in_group(batch);
        }
        let mut batch = Batch::new();
        let result = in_group(&batch)?;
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

    /// Gives `queue` the engine, and a batch that keeps its loans: the group's, or else one of its own,
    /// which it then launches.
    #[inline(always)]
    fn queue(
        &self,
        queue: impl FnOnce(&Batch<'buf, B>, &mut Engine<B>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Communicator { job, engine: home, .. } = self.communicator;
        job.check()?;
        let Some(batch) = self.batch else {
            let batch = &Batch::new();
            return batch.launch_alone(
                home,
                #[inline(always)]
                |engine| queue(batch, engine),
            );
        };
        batch.with_engine(home, |engine| queue(batch, engine))
    }

    /// The same for a call that all ranks make.
    #[inline(always)]
    fn queue_in_order(
        &self,
        queue: impl FnOnce(&Batch<'buf, B>, &mut Engine<B>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.queue(
            #[inline(always)]
            |batch, engine| {
                engine.in_order(
                    #[inline(always)]
                    |engine| queue(batch, engine),
                )
            },
        )
    }

    pub(crate) fn out_of_place<T: Element>(
        &self,
        what: What<'_>,
        input: Option<&'buf (impl Source<B, T> + ?Sized)>,
        output: Option<&'buf mut (impl Sink<B, T> + ?Sized)>,
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        let rank = self.communicator.job.rank();
        let absent =
            |role: &str| Error::invalid(format!("rank {rank} is the root, so it needs an {role}"));
        self.queue_in_order(
            #[inline(always)]
            |batch, engine| {
                let shape = what.shape(self.communicator.ranks(), false)?;
                let mut regions = [Region::default(); 2];
                if shape.has_input(rank) {
                    regions[0] = self.lend(batch, input.ok_or_else(|| absent("input"))?)?;
                }
                if shape.has_output(rank) {
                    regions[1] = self.lend_mut(batch, output.ok_or_else(|| absent("output"))?)?;
                }
                self.queue_collective::<T>(engine, (what, shape), regions, self.lend_op(batch, op)?)
            },
        )
    }

    pub(crate) fn in_place<T: Element>(
        &self,
        what: What<'_>,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.queue_in_order(
            #[inline(always)]
            |batch, engine| {
                let shape = what.shape(self.communicator.ranks(), true)?;
                let regions = [self.lend_mut(batch, buffer)?; 2];
                self.queue_collective::<T>(engine, (what, shape), regions, self.lend_op(batch, op)?)
            },
        )
    }

    #[inline(always)]
    fn queue_collective<T>(
        &self,
        engine: &mut Engine<B>,
        (what, shape): (What<'_>, Shape),
        [input, output]: [Region; 2],
        reduction: Reduction,
    ) -> Result<(), Error> {
        let lengths = (input.bytes / size_of::<T>(), output.bytes / size_of::<T>());
        let count = count_on(shape, self.communicator.job.rank(), lengths)?;
        let call = what.call((shape, count), [input, output], reduction, self.options)?;
        engine.queue_collective(call)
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

    pub(super) fn queue_send<T: Element>(
        &self,
        buffer: &'buf (impl Source<B, T> + ?Sized),
        peer: usize,
    ) -> Result<(), Error> {
        self.queue(|batch, engine| {
            let region = self.lend(batch, buffer)?;
            engine.queue_transfer(Direction::Send, (peer, self.tag), region, T::DATA_TYPE)
        })
    }

    pub(super) fn queue_receive<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        peer: usize,
    ) -> Result<(), Error> {
        self.queue(|batch, engine| {
            let region = self.lend_mut(batch, buffer)?;
            engine.queue_transfer(Direction::Receive, (peer, self.tag), region, T::DATA_TYPE)
        })
    }

    pub(super) fn queue_all_to_all_v<T: Element>(
        &self,
        (input, input_ranges): (&'buf (impl Source<B, T> + ?Sized), &[Range<usize>]),
        (output, output_ranges): (&'buf mut (impl Sink<B, T> + ?Sized), &[Range<usize>]),
    ) -> Result<(), Error> {
        self.queue_in_order(|batch, engine| {
            let input = (self.lend(batch, input)?, input_ranges);
            let output = (self.lend_mut(batch, output)?, output_ranges);
            engine.queue_all_to_all_v(input, output, T::DATA_TYPE)
        })
    }

    pub(super) fn queue_all_gather_v<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        (output, ranges): (&'buf mut (impl Sink<B, T> + ?Sized), &[Range<usize>]),
    ) -> Result<(), Error> {
        self.queue_in_order(|batch, engine| {
            let (input, output) = (self.lend(batch, input)?, self.lend_mut(batch, output)?);
            engine.queue_all_gather_v(input, (output, ranges), T::DATA_TYPE)
        })
    }

    pub(super) fn queue_reduce_scatter_v<T: Element>(
        &self,
        (input, ranges): (&'buf (impl Source<B, T> + ?Sized), &[Range<usize>]),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.queue_in_order(|batch, engine| {
            let (input, output) = (self.lend(batch, input)?, self.lend_mut(batch, output)?);
            let reduction = self.lend_op(batch, op)?;
            engine.queue_reduce_scatter_v((input, ranges), output, reduction, self.options)
        })
    }

    pub(super) fn queue_barrier(&self) -> Result<(), Error> {
        self.queue_in_order(|_, engine| engine.executor.queue_barrier())
    }
}

impl<B: Backend> Communicator<B> {
    /// Lets `calls` queue a group, and hands its engines to `launch` in place of launching them.
    pub(crate) fn collect<'buf, R>(
        &self,
        calls: impl FnOnce(&Caller<'_, 'buf, B>) -> Result<(), Error>,
        launch: impl FnOnce(&mut [Claim<B>]) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut batch = Batch::new();
        Caller { batch: Some(&batch), ..Caller::new(self) }.grouped(calls)?;
        launch(batch.claims())
    }
}

impl<B: Backend> std::fmt::Debug for Caller<'_, '_, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Caller").field(self.communicator).finish()
    }
}
