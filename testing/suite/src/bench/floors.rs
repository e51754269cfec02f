//! What no allreduce can beat: a copy of its inputs, and a kernel that does nothing.

use std::sync::Arc;

use anyhow::Result;
use ringsmith::cudarc::driver::{CudaStream, result};

use super::gpu::{Gpu, Layout, Span, grid};
use super::measure::Runner;

/// On each GPU, the driver's one copy of as many bytes as its ranks have input.
pub(super) struct DeviceCopy {
    ranks_per_gpu: usize,
    copies: Vec<(Gpu, [u64; 2])>,
}

impl DeviceCopy {
    pub(super) fn new(layout: Layout, most: usize) -> Result<Self> {
        let ranks_per_gpu = layout.ranks_per_gpu();
        let copy = |gpu: Gpu| {
            let buffer = || gpu.allocate(most * ranks_per_gpu);
            let buffers = [buffer()?, buffer()?];
            Ok((gpu, buffers))
        };
        let copies = layout.open()?.into_iter().take(layout.gpus).map(copy);
        Ok(Self { ranks_per_gpu, copies: copies.collect::<Result<_>>()? })
    }
}

impl Runner for DeviceCopy {
    fn streams(&self) -> Vec<Arc<CudaStream>> {
        self.copies.iter().map(|(gpu, _)| gpu.stream.clone()).collect()
    }

    fn buffers(&self, count: usize) -> [Vec<Span>; 2] {
        [0, 1].map(|side| {
            let span = |(gpu, buffers): &(Gpu, [u64; 2])| {
                gpu.span(buffers[side], count * self.ranks_per_gpu, 0..1)
            };
            self.copies.iter().map(span).collect()
        })
    }

    fn call(&mut self, count: usize) -> Result<()> {
        let bytes = count * self.ranks_per_gpu * size_of::<f32>();
        for &(Gpu { ref stream, .. }, [from, to]) in &self.copies {
            stream.context().bind_to_thread()?;
            // SAFETY: both were allocated for the largest count, and only this stream uses them.
            unsafe { result::memcpy_dtod_async(to, from, bytes, stream.cu_stream()) }?;
        }
        Ok(())
    }
}

/// One warp on each GPU.
pub(super) struct EmptyKernel {
    gpus: Vec<Gpu>,
    /// As Ringsmith's launches are.
    is_cooperative: bool,
}

impl EmptyKernel {
    pub(super) fn new(layout: Layout, is_cooperative: bool) -> Result<Self> {
        Ok(Self { gpus: layout.open()?[..layout.gpus].to_vec(), is_cooperative })
    }
}

impl Runner for EmptyKernel {
    fn streams(&self) -> Vec<Arc<CudaStream>> {
        self.gpus.iter().map(|gpu| gpu.stream.clone()).collect()
    }

    fn buffers(&self, _: usize) -> [Vec<Span>; 2] {
        Default::default()
    }

    fn call(&mut self, _: usize) -> Result<()> {
        for gpu in &self.gpus {
            let mut launch = gpu.stream.launch_builder(&gpu.empty);
            // SAFETY: it has no parameters, and does nothing.
            unsafe {
                match self.is_cooperative {
                    true => launch.launch_cooperative(grid(1, 32)),
                    false => launch.launch(grid(1, 32)),
                }
            }?;
        }
        Ok(())
    }
}
