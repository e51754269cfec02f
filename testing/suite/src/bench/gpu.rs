//! The GPUs of a turn, with the kernels that fill and check buffers where they lie.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use ringsmith::cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use ringsmith::cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, result,
};
use ringsmith::cudarc::nvrtc::Ptx;
use serde::{Deserialize, Serialize};

/// Where the ranks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// One, or as many as the ranks.
    pub(crate) gpus: usize,
    pub(crate) ranks: usize,
}

impl Layout {
    pub(super) fn ranks_per_gpu(self) -> usize {
        self.ranks / self.gpus
    }

    /// By rank.
    pub(crate) fn open(self) -> Result<Vec<Gpu>> {
        let gpus = (0..self.gpus).map(Gpu::open).collect::<Result<Vec<_>>>()?;
        Ok(gpus.iter().cycle().take(self.ranks).cloned().collect())
    }
}

impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let each = if self.gpus == 1 { "on one GPU" } else { "on a GPU each" };
        write!(f, "{} ranks {each}", self.ranks)
    }
}

#[derive(Clone)]
pub(crate) struct Gpu {
    pub(super) stream: Arc<CudaStream>,
    pub(super) empty: CudaFunction,
    pattern: CudaFunction,
    pub(super) multiprocessors: u32,
}

/// `f32`s on a GPU that hold, or should, the sum of some ranks' patterns.
pub(crate) struct Span {
    pub(super) gpu: Gpu,
    pub(super) address: u64,
    pub(super) count: usize,
    pub(super) sum_of: Range<usize>,
}

impl Gpu {
    const THREADS: u32 = 256;

    fn open(ordinal: usize) -> Result<Self> {
        let context = CudaContext::new(ordinal)?;
        // SAFETY: the host waits for all streams between filling, calling and checking. Events for
        // each buffer would be most of a small call's time, and NCCL's buffers have none.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(Ptx::from_src(include_str!("kernels.ptx")))?;
        Ok(Self {
            stream: context.new_stream()?,
            empty: module.load_function("empty")?,
            pattern: module.load_function("pattern")?,
            multiprocessors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
        })
    }

    /// The same GPU with a stream of its own.
    pub(super) fn fork(&self) -> Result<Self> {
        Ok(Self { stream: self.stream.context().new_stream()?, ..self.clone() })
    }

    /// Memory that peers can reach, unlike that of cudarc's pool. It lasts as long as the process.
    pub(super) fn allocate(&self, count: usize) -> Result<u64> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: it is filled before it is read.
        Ok(unsafe { result::malloc_sync(count * size_of::<f32>()) }?)
    }

    pub(super) fn span(&self, address: u64, count: usize, sum_of: Range<usize>) -> Span {
        Span { gpu: self.clone(), address, count, sum_of }
    }
}

impl Span {
    pub(super) fn fill(&self, salt: u32) -> Result<()> {
        self.launch(salt, 0)?;
        Ok(self.gpu.stream.synchronize()?)
    }

    pub(super) fn count_wrong(&self, salt: u32) -> Result<u64> {
        let stream = &self.gpu.stream;
        let wrong = stream.alloc_zeros::<u64>(1)?;
        self.launch(salt, wrong.device_ptr(stream).0)?;
        let wrong = stream.clone_dtoh(&wrong)?;
        stream.synchronize()?;
        Ok(wrong[0])
    }

    fn launch(&self, salt: u32, wrong: u64) -> Result<()> {
        let (count, first, end) =
            (self.count as u64, self.sum_of.start as u32, self.sum_of.end as u32);
        let blocks =
            count.div_ceil(Gpu::THREADS.into()).min(8 * u64::from(self.gpu.multiprocessors));
        let mut launch = self.gpu.stream.launch_builder(&self.gpu.pattern);
        launch.arg(&self.address).arg(&count).arg(&first).arg(&end).arg(&salt).arg(&wrong);
        // SAFETY: these are the kernel's parameters, and a span lies within its contestant's buffer.
        unsafe { launch.launch(grid(blocks as u32, Gpu::THREADS)) }?;
        Ok(())
    }
}

pub(super) fn grid(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}
