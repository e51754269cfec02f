//! What the tests share: a process with its stream and its peer, and calls without their pointers.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use cudarc::driver::sys::{self, CUipcMemHandle, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::one_block;

const PEER: &str = "PTX_EXEC_TEST_PEER";
/// The second process's `CUDA_VISIBLE_DEVICES`.
pub(crate) const PEER_SEES: &str = "PTX_EXEC_TEST_PEER_SEES";
pub(crate) const TWO_DEVICES: (&str, &str) = ("PTX_EXEC_DEVICES", "2");
/// Ends a test that would otherwise hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Outcome<T = ()> = Result<T, DriverError>;

/// One of the two processes of a test.
pub(crate) struct Side {
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) socket: UnixStream,
    /// The second process, in the first.
    pub(crate) peer: Option<Child>,
}

/// Runs each function in a process of its own, on a device of its own.
pub(crate) fn pair(
    first: impl FnOnce(&mut Side) -> Outcome,
    second: fn(&mut Side) -> Outcome,
) -> Outcome {
    if env::var_os(PEER).is_some() {
        let socket = io::stdin().as_fd().try_clone_to_owned().unwrap().into();
        return second(&mut Side::new(1, socket, None)?);
    }
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(env::args().skip(1)).env(PEER, "1").stdin(OwnedFd::from(theirs));
    command.envs(env::var_os(PEER_SEES).map(|devices| ("CUDA_VISIBLE_DEVICES", devices)));
    let mut side = Side::new(0, ours, Some(command.spawn().unwrap()))?;
    drop(command);
    first(&mut side)?;
    assert!(side.peer.take().is_none_or(|mut peer| peer.wait().unwrap().success()));
    Ok(())
}

impl Side {
    fn new(device: usize, socket: UnixStream, peer: Option<Child>) -> Outcome<Self> {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Ok(Self { stream: CudaContext::new(device)?.new_stream()?, socket, peer })
    }

    /// For a test with one process.
    pub(crate) fn alone(device: usize) -> Outcome<Self> {
        Self::new(device, UnixStream::pair().unwrap().0, None)
    }

    pub(crate) fn is_done(&self) -> bool {
        // SAFETY: the stream is alive.
        match unsafe { sys::cuStreamQuery(self.stream.cu_stream()) } {
            CUresult::CUDA_ERROR_NOT_READY => false,
            status => status.result().map(|()| true).unwrap(),
        }
    }

    pub(crate) fn kill_peer(&mut self) {
        if let Some(mut peer) = self.peer.take() {
            peer.kill().and_then(|()| peer.wait()).unwrap();
        }
    }

    pub(crate) fn send_descriptor(&self, descriptor: impl AsFd) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, rights) = (SendAncillaryBuffer::new(&mut space), [descriptor.as_fd()]);
        assert!(control.push(SendAncillaryMessage::ScmRights(&rights)));
        sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).unwrap();
    }

    pub(crate) fn receive_descriptor(&self) -> OwnedFd {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::empty();
        recvmsg(&self.socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags).unwrap();
        let Some(RecvAncillaryMessage::ScmRights(mut rights)) = control.drain().next() else {
            panic!("no descriptor came");
        };
        rights.next().unwrap()
    }

    /// Blocks outside the driver until the other process has come to its own call.
    pub(crate) fn meet(&mut self) {
        self.socket.write_all(&[0]).unwrap();
        self.socket.read_exact(&mut [0]).unwrap();
    }

    pub(crate) fn send(&mut self, handle: CUipcMemHandle) {
        self.socket.write_all(&handle.reserved.map(|byte| byte as u8)).unwrap();
    }

    pub(crate) fn receive(&mut self) -> CUipcMemHandle {
        let mut bytes = [0; 64];
        self.socket.read_exact(&mut bytes).unwrap();
        CUipcMemHandle { reserved: bytes.map(|byte| byte as _) }
    }

    pub(crate) fn holding(&self, words: &[u32]) -> Outcome<u64> {
        // SAFETY: the words fit the new allocation.
        let address = unsafe {
            let address = result::malloc_sync(size_of_val(words))?;
            result::memcpy_htod_async(address, words, self.stream.cu_stream())?;
            address
        };
        self.stream.synchronize().map(|()| address)
    }

    /// Sixteen zeroed words of the first process, as this one sees them.
    pub(crate) fn common_words(&mut self) -> Outcome<u64> {
        if self.peer.is_none() {
            return open(self.receive());
        }
        let address = self.holding(&[0; 16])?;
        self.send(export(address)?);
        Ok(address)
    }

    pub(crate) fn words<const N: usize>(&self, address: u64) -> Outcome<[u32; N]> {
        let mut words = [0; N];
        // SAFETY: a copy to pageable memory is over when the call returns.
        unsafe { result::memcpy_dtoh_async(&mut words, address, self.stream.cu_stream()) }?;
        Ok(words)
    }

    /// Queues `body` for one thread in each block, with its arguments in `%a` and `%b`.
    pub(crate) fn launch(&self, body: &str, blocks: u32, [a, b]: [u64; 2]) -> Outcome {
        let text = format!(
            ".version 7.8\n.target sm_80\n.address_size 64
            .visible .entry k(.param .u64 k_a, .param .u64 k_b) {{
                .reg .pred %p; .reg .b32 %r<4>; .reg .b64 %d<2>, %a, %b;
                ld.param.u64 %a, [k_a]; ld.param.u64 %b, [k_b];
                {body}
                ret;
            }}"
        );
        let module = self.stream.context().load_module(Ptx::from_src(text))?;
        let kernel = module.load_function("k")?;
        // Unloading would wait for the kernel.
        std::mem::forget(module);
        let shape = LaunchConfig { grid_dim: (blocks, 1, 1), ..one_block(1) };
        // SAFETY: the arguments match the kernel, and the executor checks its accesses.
        unsafe { self.stream.launch_builder(&kernel).arg(&a).arg(&b).launch(shape) }.map(drop)
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        self.kill_peer();
    }
}

pub(crate) fn export(address: u64) -> Outcome<CUipcMemHandle> {
    let mut handle = CUipcMemHandle { reserved: [0; _] };
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuIpcGetMemHandle(&mut handle, address) }.result().map(|()| handle)
}

pub(crate) fn open_with(handle: CUipcMemHandle, flags: u32) -> Outcome<u64> {
    let mut address = 0;
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags) }.result().map(|()| address)
}

pub(crate) fn open(handle: CUipcMemHandle) -> Outcome<u64> {
    open_with(handle, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32)
}

pub(crate) fn close(address: u64) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { sys::cuIpcCloseMemHandle(address) }.result()
}

pub(crate) fn free(address: u64) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { result::free_sync(address) }
}

pub(crate) fn code<T>(outcome: Outcome<T>) -> CUresult {
    outcome.map_or_else(|error| error.0, |_| CUresult::CUDA_SUCCESS)
}

pub(crate) const SET_FLAG: &str = "st.release.sys.u32 [%a], 1;";
pub(crate) const AWAIT_FLAG: &str =
    "wait: ld.acquire.sys.u32 %r0, [%a]; setp.eq.u32 %p, %r0, 0; @%p bra wait;";

pub(crate) fn assert_findings(report: Option<String>, kinds: &[&str]) {
    let Some(report) = report else { return };
    let found: Vec<_> = report.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(found, kinds, "{report}");
}

/// A zeroed word of pinned memory, and its address.
pub(crate) fn pinned_word() -> Outcome<(&'static AtomicU32, u64)> {
    // SAFETY: the word is aligned, never freed, and only accessed atomically.
    let word = unsafe { AtomicU32::from_ptr(result::malloc_host(4, 0)?.cast()) };
    word.store(0, Ordering::Relaxed);
    Ok((word, word.as_ptr() as u64))
}

/// Waits outside the driver.
pub(crate) fn await_value(word: &AtomicU32, value: u32) {
    let start = Instant::now();
    while word.load(Ordering::Acquire) != value {
        assert!(start.elapsed() < PATIENCE, "the word never became {value}");
        thread::sleep(Duration::from_micros(100));
    }
}
