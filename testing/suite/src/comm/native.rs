//! A native allreduce: each rank shows its input in a window, and a kernel adds the others'.

use std::sync::Arc;

use anyhow::Result;
use ringsmith::cudarc::driver::{
    CudaFunction, CudaModule, DriverError, LaunchConfig, PushKernelArg, result,
};
use ringsmith::cudarc::nvrtc::Ptx;
use ringsmith::native::{CudaWindow, Native, NativeCall, Peers};
use ringsmith::prelude::*;
use ringsmith::selection::{Built, Description, Kind};
use ringsmith::{Cuda, Error, ErrorKind, Options};

use super::calls::{Trial, check_all_reduce};
use super::failures::let_the_peer_get_ahead;
use super::job::{on_streams, own_pattern, streams};
use crate::case::{expect_failure, side_by_side};
use crate::rig::Rig;

/// With this extra, the call's one kernel waits for the communicator to fail.
const STALL: &str = "stall";

struct Pull {
    add_words: CudaFunction,
    await_status: CudaFunction,
}

fn failed(error: DriverError) -> Error {
    Error::new(ErrorKind::Cuda, error.to_string())
}

pub(super) fn one_block(threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

fn meet(peers: &mut Peers<'_, Cuda>) -> Result<(), Error> {
    (0..peers.ranks()).try_for_each(|peer| peers.signal(peer))?;
    (0..peers.ranks()).try_for_each(|peer| peers.wait(peer))
}

impl Native<Cuda> for Pull {
    type Context = CudaWindow;

    fn context(
        &mut self,
        peers: &mut Peers<'_, Cuda>,
        call: &NativeCall<'_, Cuda>,
    ) -> Result<CudaWindow, Error> {
        peers.window(call.request().bytes() as usize)
    }

    fn run(
        &mut self,
        window: &mut CudaWindow,
        peers: &mut Peers<'_, Cuda>,
        call: &mut NativeCall<'_, Cuda>,
    ) -> Result<(), Error> {
        let (stream, request, rank) = (peers.stream()?, call.request(), peers.rank());
        if request.options.extra(STALL).is_some() {
            let status = peers.status_address();
            // SAFETY: it reads one word, which lives as long as the communicator.
            return unsafe {
                stream.launch_builder(&self.await_status).arg(&status).launch(one_block(1))
            }
            .map(drop)
            .map_err(failed);
        }
        call.op::<u32>()?;
        let (input, output, count) =
            (call.input_address(), call.output_address(), request.count as u32);
        stream.context().bind_to_thread().map_err(failed)?;
        for copy in [window.addresses()[rank], output].into_iter().filter(|&copy| copy != input) {
            // SAFETY: all three are this long, and the last call's readers have signalled.
            unsafe {
                result::memcpy_dtod_async(copy, input, request.bytes() as usize, stream.cu_stream())
            }
            .map_err(failed)?;
        }
        meet(peers)?;
        let threads = request.options.threads().unwrap_or(64) as u32;
        for (_, source) in window.addresses().iter().enumerate().filter(|&(peer, _)| peer != rank) {
            let mut launch = stream.launch_builder(&self.add_words);
            // SAFETY: both hold `count` words, and the peer's are in place until the next meeting.
            unsafe { launch.arg(&output).arg(source).arg(&count).launch(one_block(threads)) }
                .map_err(failed)?;
        }
        meet(peers)
    }
}

pub(super) fn load_kernels(comm: &CudaCommunicator) -> Result<Arc<CudaModule>> {
    Ok(comm.stream().context().load_module(Ptx::from_src(include_str!("native.ptx")))?)
}

/// Returns the options that choose it.
pub(super) fn register(comm: &CudaCommunicator) -> Result<Options> {
    let module = load_kernels(comm)?;
    let build = move |_: &ringsmith::selection::Request<'_>| {
        let [add_words, await_status] =
            ["add_words", "await_status"].map(|name| module.load_function(name).map_err(failed));
        Ok(Built::native(Pull { add_words: add_words?, await_status: await_status? }))
    };
    let mut algorithms = comm.algorithms()?;
    algorithms
        .register_on_demand(Description::new("pull", Kind::Native, Collective::AllReduce), build)?;
    comm.set_algorithms(algorithms)?;
    Ok(Options::new().with_algorithm("pull"))
}

/// More sizes than there are contexts, so windows are dropped and freed on the way.
pub(super) fn all_reduce(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let options = register(&comm)?.with_threads(32);
    for (salt, count) in (1..=11).chain([11, 1]).enumerate() {
        Trial { in_place: salt % 2 == 1, ..Trial::new(Collective::AllReduce, 30 * count, salt) }
            .check(&comm, &options)?;
    }
    comm.set_algorithms(Default::default())?;
    check_all_reduce(&comm, 50, 0)
}

pub(super) fn on_threads(rig: &Rig) -> Result<()> {
    side_by_side(on_streams(streams(rig, 2)?)?, |comm| {
        if rig.gpus > 1 {
            return all_reduce(comm, rig);
        }
        let refusal = Trial::new(Collective::AllReduce, 8, 0).check(&comm, &register(&comm)?).err();
        let message = refusal.map(|error| format!("{error:#}")).unwrap_or_default();
        anyhow::ensure!(
            message.contains("ranks of one process share a GPU"),
            "it was not refused: {message}"
        );
        Ok(())
    })
}

pub(super) fn abort(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (options, mut buffer) = (register(&comm)?.with_extra(STALL, 1), own_pattern(&comm, 8, 0)?);
    let made = comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum);
    if comm.rank() == 1 {
        let_the_peer_get_ahead();
        comm.abort();
    }
    expect_failure(made.and(comm.synchronize()), ErrorKind::Aborted, &["rank 1 aborted"])
}
