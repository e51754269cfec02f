//! Borrows a call's buffers, makes it on every rank, and waits.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaEvent, CudaStream};
use ringsmith_compiler::internal::{Rank, Shape};
use ringsmith_compiler::{Error, ErrorKind, Plan};

use super::buffer::sealed::{Input, Lent};
use super::{CudaBuffer, CudaBufferMut, CudaGroup, CudaOp};
use crate::backend::Executor;
use crate::call::{Call, Region, count_of};
use crate::cuda::comm::OpenGroup;
use crate::cuda::driver::{Outcome, Stream, quiet};
use crate::cuda::gpu::Gpu;
use crate::cuda::lock;
use crate::cuda::site::Site;
use crate::element::Reduction;
use crate::policy::Load;
use crate::sequence::Sequence;
use crate::{Element, Options};

/// Held through a call on several GPUs. Two that each got one GPU to themselves would wait for each
/// other, and streams start their grids in any order.
static ON_SEVERAL_GPUS: Mutex<()> = Mutex::new(());

/// What is the same for every call of a sequence.
struct Operands {
    count: usize,
    /// By rank.
    parts: Vec<([Region; 2], Reduction)>,
}

impl CudaGroup {
    pub(super) fn lend_and_run<T: Element>(
        &mut self,
        sequence: Sequence<'_>,
        inputs: Option<&[impl CudaBuffer<T>]>,
        outputs: &mut [impl CudaBufferMut<T>],
        op: &impl CudaOp<T>,
        timed: bool,
    ) -> Result<Duration, Error> {
        self.check_usable()?;
        let reduction = op.reduction();
        let shape =
            sequence.check(self.ranks(), inputs.map(<[_]>::len), outputs.len(), reduction)?;
        let lengths = outputs.iter().enumerate().map(|(rank, output)| {
            (inputs.map_or(output.elements(), |inputs| inputs[rank].elements()), output.elements())
        });
        let count = count_of(shape, shape.all_ranks().zip(lengths))?;
        let (scalars, gpus) = (op.device_scalars(), self.devices.len());
        if scalars
            .is_some_and(|scalars| scalars.len() != gpus || scalars.iter().any(|s| s.len() != 1))
        {
            return Err(Error::invalid(format!(
                "one single-element scalar is needed for each of {gpus} GPUs"
            )));
        }
        if count == 0 {
            return Ok(Duration::ZERO);
        }

        let _copies_are_freed = quiet::Collector;
        let _alone = (gpus > 1).then(|| lock(&ON_SEVERAL_GPUS));
        let streams = self.streams();
        let gpu_streams = Vec::from_iter(self.devices.iter().map(|(_, stream)| stream.clone()));
        let scalars = lend_all(scalars.unwrap_or_default(), &gpu_streams)?;
        let inputs = lend_all(inputs.unwrap_or_default(), &streams)?;
        let outputs =
            outputs.iter_mut().zip(&streams).map(|(output, stream)| output.lend_mut(stream));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let share_bytes = count * size_of::<T>();
        let part = |(rank, output): (Rank, &Lent<'_>)| {
            let addresses = [inputs.get(rank.index()).unwrap_or(output).address, output.address];
            let region = |side: usize| Region {
                address: addresses[side],
                bytes: shape.shares_on(rank)[side] * share_bytes,
            };
            let scalar = scalars
                .iter()
                .zip(&gpu_streams)
                .find(|(_, stream)| **stream == streams[rank.index()]);
            let scalar_address = scalar.and_then(|(scalar, _)| NonZeroU64::new(scalar.address));
            ([0, 1].map(region), Reduction { scalar_address, ..reduction })
        };
        let operands =
            Operands { count, parts: shape.all_ranks().zip(&outputs).map(part).collect() };
        // A rank scales what it loads from a peer by its own scalar.
        let is_registered = self.peers_reach(shape, &inputs, &outputs) && scalars.len() <= 1;
        let load = Load::new(share_bytes, is_registered, reduction.operator);
        let options = |plan: &&Plan| {
            let plan = plan.specialised(reduction.data_type, reduction.operator, None);
            Ok(Options::default().with_lowering(self.lowering_under(plan, load)?))
        };
        let options = sequence.plans.iter().map(options).collect::<Result<Vec<_>, Error>>()?;

        if is_registered && !self.gpus.is_one_grid {
            let buffers = operands.parts.iter().flat_map(|(regions, _)| *regions);
            self.for_each_site(|site| lock(&site.state).registry.span(&site.gpu, buffers.clone()))?;
        }

        let starts = self.mark(timed)?;
        let mut calls = (0..sequence.repeats).flat_map(|_| sequence.plans.iter().zip(&options));
        // SAFETY: the lengths have been checked, and the loans outlive the wait that follows.
        let ends =
            calls.try_for_each(|(plan, options)| unsafe { self.enqueue(plan, options, &operands) });
        let ends = ends.and_then(|()| self.mark(timed));
        let waited = self.wait();
        let elapsed = longest(&starts, &ends.and_then(|ends| waited.map(|()| ends))?)?;
        outputs.into_iter().try_for_each(Lent::give_back).map(|()| elapsed)
    }

    fn check_usable(&self) -> Result<(), Error> {
        let cause = match self.ranks[0].job().check().map_err(|error| error.kind()) {
            Ok(()) => return Ok(()),
            Err(ErrorKind::Aborted) => "was aborted",
            Err(ErrorKind::Timeout) => "timed out earlier",
            Err(_) => "failed earlier",
        };
        Err(Error::new(ErrorKind::Aborted, format!("the group {cause}, and cannot be used again")))
    }

    /// Whether every GPU can address the buffers that a call uses. In place, there are no `inputs`.
    fn peers_reach(&self, shape: Shape, inputs: &[Lent<'_>], outputs: &[Lent<'_>]) -> bool {
        let is_reachable = |side: usize, (rank, buffer): (Rank, &Lent<'_>)| {
            let mut registered = self.registered.iter().filter_map(|memory| memory.upgrade());
            let start = Region { address: buffer.address, bytes: 1 };
            shape.shares_on(rank)[side] == 0
                || buffer.is_staged()
                || registered.any(|memory| memory.region().overlaps(start))
        };
        let are_reachable = |side, buffers: &[Lent<'_>]| {
            shape.all_ranks().zip(buffers).all(|it| is_reachable(side, it))
        };
        self.gpus.is_one_grid || are_reachable(0, inputs) && are_reachable(1, outputs)
    }

    /// # Safety
    ///
    /// The regions must be as long as `plan` implies, and lent to their ranks' streams until those have
    /// been waited for. Under a direct form, every GPU must reach them.
    unsafe fn enqueue(
        &self,
        plan: &Plan,
        options: &Options,
        operands: &Operands,
    ) -> Result<(), Error> {
        let mut group = OpenGroup::default();
        let mut parts = self.ranks.iter().zip(&operands.parts);
        let queued = parts.try_for_each(|(rank, &([input, output], reduction))| {
            let (shape, count, reduction) =
                (plan.executable().shape, operands.count, reduction.as_applied_by(plan)?);
            let call = Call {
                shape,
                count,
                reduction,
                input,
                output,
                plan: Some(plan.clone()),
                options: options.clone(),
            };
            let engine = group.engine(rank)?;
            engine.executor.queue_collective(call, &engine.member, &mut engine.algorithms)
        });
        if queued.is_err() {
            group.forget();
            return queued;
        }
        // SAFETY: the caller vouches for the regions.
        unsafe { group.launch() }
    }

    /// An event on each GPU, if `timed`.
    fn mark(&self, timed: bool) -> Result<Vec<CudaEvent>, Error> {
        let streams = self.devices.iter().filter(|_| timed).map(|(_, stream)| stream);
        let events = streams.map(|stream| stream.record_event(Some(CU_EVENT_DEFAULT)));
        events.collect::<Result<_, _>>().asked_to("record an event")
    }

    /// Waits for every GPU, even if one has failed, and returns what their kernels have reported.
    fn wait(&self) -> Result<(), Error> {
        let job = self.ranks[0].job();
        let wait = |(gpu, stream): &(Arc<Gpu>, _)| {
            Stream::from(stream).synchronize(&gpu.context).map_err(|error| job.fail(error))
        };
        let waited = self.devices.iter().map(wait).fold(Ok(()), Result::and);
        waited.and_then(|()| self.for_each_site(|site| site.watch.check(job)))
    }

    fn for_each_site(&self, visit: impl Fn(&Site) -> Result<(), Error>) -> Result<(), Error> {
        self.ranks.iter().try_for_each(|rank| {
            let executor = &rank.claim()?.executor;
            if executor.z == 0 { visit(&executor.site) } else { Ok(()) }
        })
    }
}

fn lend_all<'a, T>(
    buffers: &'a [impl Input<T>],
    streams: &'a [Arc<CudaStream>],
) -> Result<Vec<Lent<'a>>, Error> {
    buffers.iter().zip(streams).map(|(buffer, stream)| buffer.lend(stream)).collect()
}

/// The time of the slowest GPU.
fn longest(starts: &[CudaEvent], ends: &[CudaEvent]) -> Result<Duration, Error> {
    starts.iter().zip(ends).try_fold(Duration::ZERO, |longest, (start, end)| {
        let milliseconds = start.elapsed_ms(end).asked_to("time its work")?;
        Ok(longest
            .max(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default()))
    })
}
