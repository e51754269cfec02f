//! The calls that a communicator offers.

use std::ops::Range;

use ringsmith_compiler::{Collective, Error, Plan};

use super::checks::What;
use super::{Caller, Communicator};
use crate::{Backend, Element, Op, Options, ReduceOp, Sink, Source};

trait Calling<'buf, B: Backend> {
    fn caller(&self) -> Caller<'_, 'buf, B>;
}

impl<'buf, B: Backend> Calling<'buf, B> for Communicator<B> {
    fn caller(&self) -> Caller<'_, 'buf, B> {
        Caller::new(self)
    }
}

impl<'buf, B: Backend> Calling<'buf, B> for Caller<'_, 'buf, B> {
    fn caller(&self) -> Caller<'_, 'buf, B> {
        self.reborrow()
    }
}

impl<B: Backend> Calls<'_, B> for Communicator<B> {}
impl<'buf, B: Backend> Calls<'buf, B> for Caller<'_, 'buf, B> {}

/// The calls of a [`Communicator`], also inside a [`group`](Self::group), which borrows its buffers
/// for `'buf`.
///
/// The buffers' lengths give NCCL's `count`. Ranks need not agree on whether a call is in place.
/// The trait is sealed.
///
/// # Errors
///
/// - `InvalidUsage` if the communicator is in use, or was inherited by a fork. Nothing has happened.
/// - `InvalidArgument` if a length, a rank, or a forced algorithm or lowering does not fit. The
///   buffers are as they were. A collective call **still takes its place in the order**: if all ranks
///   refuse it the communicator stays usable, and otherwise the others get a `Mismatch`.
/// - `Mismatch` if ranks make different calls, or are deadlocked; `Remote` if one that is needed has died, left or
///   failed; `Timeout`; `Aborted`; and `Unsupported`, `System`, `Cuda` or `Internal` from the backend.
///   These end the communicator on all ranks, as does any error or panic in a
///   [native algorithm](crate::Native). [`Communicator::check`] tells whether it has ended.
#[expect(private_bounds, reason = "it is sealed")]
pub trait Calls<'buf, B: Backend>: Calling<'buf, B> {
    /// Every rank gets the reduction of all ranks' inputs.
    fn all_reduce<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Unrooted(Collective::AllReduce),
            Some(input),
            Some(output),
            op,
        )
    }

    /// Every rank's buffer becomes the reduction of them all.
    fn all_reduce_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Unrooted(Collective::AllReduce), buffer, op)
    }

    /// Every rank gets all ranks' inputs, in rank order.
    fn all_gather<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Unrooted(Collective::AllGather),
            Some(input),
            Some(output),
            ReduceOp::Sum,
        )
    }

    /// Each rank's input is its own share of `buffer`.
    fn all_gather_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
    ) -> Result<(), Error> {
        self.caller().in_place(What::Unrooted(Collective::AllGather), buffer, ReduceOp::Sum)
    }

    /// Rank `r` gets the reduction of every input's `r`th share.
    fn reduce_scatter<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Unrooted(Collective::ReduceScatter),
            Some(input),
            Some(output),
            op,
        )
    }

    /// Each rank's output is its own share of `buffer`.
    fn reduce_scatter_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Unrooted(Collective::ReduceScatter), buffer, op)
    }

    /// Rank `r` gets every input's `r`th share, in rank order.
    fn all_to_all<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Unrooted(Collective::AllToAll),
            Some(input),
            Some(output),
            ReduceOp::Sum,
        )
    }

    /// Each share of `buffer` is swapped with the rank that it is for.
    fn all_to_all_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
    ) -> Result<(), Error> {
        self.caller().in_place(What::Unrooted(Collective::AllToAll), buffer, ReduceOp::Sum)
    }

    /// Every rank gets the root's input. The others need none.
    fn broadcast<T: Element>(
        &self,
        input: Option<&'buf (impl Source<B, T> + ?Sized)>,
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        root: usize,
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Rooted(Collective::Broadcast, root),
            input,
            Some(output),
            ReduceOp::Sum,
        )
    }

    /// Every rank's buffer becomes the root's.
    fn broadcast_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        root: usize,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Rooted(Collective::Broadcast, root), buffer, ReduceOp::Sum)
    }

    /// The root gets the reduction of all ranks' inputs. The others need no output.
    fn reduce<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: Option<&'buf mut (impl Sink<B, T> + ?Sized)>,
        op: impl Op<'buf, B, T>,
        root: usize,
    ) -> Result<(), Error> {
        self.caller().out_of_place(What::Rooted(Collective::Reduce, root), Some(input), output, op)
    }

    /// The root's buffer becomes the reduction of them all.
    fn reduce_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
        root: usize,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Rooted(Collective::Reduce, root), buffer, op)
    }

    /// The root gets all ranks' inputs, in rank order. The others need no output.
    fn gather<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: Option<&'buf mut (impl Sink<B, T> + ?Sized)>,
        root: usize,
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Rooted(Collective::Gather, root),
            Some(input),
            output,
            ReduceOp::Sum,
        )
    }

    /// Each rank's input is its own share of `buffer`.
    fn gather_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        root: usize,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Rooted(Collective::Gather, root), buffer, ReduceOp::Sum)
    }

    /// Rank `r` gets the `r`th share of the root's input. The others need none.
    fn scatter<T: Element>(
        &self,
        input: Option<&'buf (impl Source<B, T> + ?Sized)>,
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        root: usize,
    ) -> Result<(), Error> {
        self.caller().out_of_place(
            What::Rooted(Collective::Scatter, root),
            input,
            Some(output),
            ReduceOp::Sum,
        )
    }

    /// Each rank's output is its own share of `buffer`.
    fn scatter_in_place<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        root: usize,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Rooted(Collective::Scatter, root), buffer, ReduceOp::Sum)
    }

    /// Sends `input_ranges[r]` of the input to rank `r`, and receives `output_ranges[r]` from it.
    /// The output's ranges must not overlap.
    fn all_to_all_v<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        input_ranges: &[Range<usize>],
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        output_ranges: &[Range<usize>],
    ) -> Result<(), Error> {
        self.caller().queue_all_to_all_v((input, input_ranges), (output, output_ranges))
    }

    /// Every rank gets rank `r`'s input in `output_ranges[r]` of its output. The ranges must not
    /// overlap, and each must be as long as that rank's input.
    fn all_gather_v<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        output_ranges: &[Range<usize>],
    ) -> Result<(), Error> {
        self.caller().queue_all_gather_v(input, (output, output_ranges))
    }

    /// Rank `r` gets the reduction of `input_ranges[r]` of every input. That range must be as long
    /// as rank `r`'s output on all ranks. Selection sees a `reduce` to each rank in turn.
    fn reduce_scatter_v<T: Element>(
        &self,
        input: &'buf (impl Source<B, T> + ?Sized),
        input_ranges: &[Range<usize>],
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().queue_reduce_scatter_v((input, input_ranges), output, op)
    }

    /// Meets `peer`'s next [`recv`](Self::recv) from this rank, which must have the same length
    /// and type. It may wait for that, so ranks that send to each other should do so in a group.
    fn send<T: Element>(
        &self,
        buffer: &'buf (impl Source<B, T> + ?Sized),
        peer: usize,
    ) -> Result<(), Error> {
        self.caller().queue_send(buffer, peer)
    }

    /// Meets `peer`'s next [`send`](Self::send) to this rank.
    fn recv<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        peer: usize,
    ) -> Result<(), Error> {
        self.caller().queue_receive(buffer, peer)
    }

    /// No rank gets past it before all have reached it.
    fn barrier(&self) -> Result<(), Error> {
        self.caller().queue_barrier()
    }

    /// Runs this very out-of-place plan, which may be of a custom collective, with no selection.
    fn run<T: Element>(
        &self,
        plan: &Plan,
        input: &'buf (impl Source<B, T> + ?Sized),
        output: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().out_of_place(What::Plan(plan), Some(input), Some(output), op)
    }

    /// Runs this very in-place plan.
    fn run_in_place<T: Element>(
        &self,
        plan: &Plan,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        op: impl Op<'buf, B, T>,
    ) -> Result<(), Error> {
        self.caller().in_place(What::Plan(plan), buffer, op)
    }

    /// Collects the calls made through the closure's argument, and launches them when the outermost
    /// group ends: first the collectives in order, then all sends and receives together. If that
    /// group's closure fails, nothing is launched, and any collectives that it had made count as refused.
    ///
    /// ```
    /// use ringsmith::prelude::*;
    ///
    /// # let comm = HostCommunicator::for_threads(1)?.remove(0);
    /// let (rank, n, mut received) = (comm.rank(), comm.ranks(), [0]);
    /// comm.group(|g| {
    ///     g.send(&[7], (rank + 1) % n)?;
    ///     g.recv(&mut received, (rank + n - 1) % n)
    /// })?;
    /// assert_eq!(received, [7]);
    /// # Ok::<(), ringsmith::Error>(())
    /// ```
    fn group<R>(
        &self,
        calls: impl FnOnce(&Caller<'_, 'buf, B>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.caller().grouped(calls)
    }

    /// The same calls, with these options in place of any others.
    fn with_options<'a>(&'a self, options: &'a Options) -> Caller<'a, 'buf, B> {
        self.caller().using(options)
    }

    /// The same calls, with a tag for sends and receives in place of 0. A send meets only a receive
    /// of its tag, so messages of different tags can be received in any order. GPUs have no tags.
    fn with_tag(&self, tag: u32) -> Caller<'_, 'buf, B> {
        self.caller().tagged(tag)
    }
}
