//! Memory that processes share, and kernels that wait for each other through it.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use cudarc::driver::sys::{self, CUipcMemHandle, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;

use super::{on_executor, one_block};

const PEER: &str = "PTX_EXEC_TEST_PEER";
const TWO_DEVICES: (&str, &str) = ("PTX_EXEC_DEVICES", "2");
/// Ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(60);

type Outcome<T = ()> = Result<T, DriverError>;

/// One of the two processes of a test.
struct Side {
    stream: Arc<CudaStream>,
    socket: UnixStream,
    /// The second process, in the first.
    peer: Option<Child>,
}

/// Runs each function in a process of its own, on a device of its own.
fn pair(first: impl FnOnce(&mut Side) -> Outcome, second: fn(&mut Side) -> Outcome) -> Outcome {
    if env::var_os(PEER).is_some() {
        let socket = io::stdin().as_fd().try_clone_to_owned().unwrap().into();
        return second(&mut Side::new(1, socket, None)?);
    }
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(env::args().skip(1)).env(PEER, "1").stdin(OwnedFd::from(theirs));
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

    /// Blocks outside the driver until the other process has come to its own call.
    fn meet(&mut self) {
        self.socket.write_all(&[0]).unwrap();
        self.socket.read_exact(&mut [0]).unwrap();
    }

    fn send(&mut self, handle: CUipcMemHandle) {
        self.socket.write_all(&handle.reserved.map(|byte| byte as u8)).unwrap();
    }

    fn receive(&mut self) -> CUipcMemHandle {
        let mut bytes = [0; 64];
        self.socket.read_exact(&mut bytes).unwrap();
        CUipcMemHandle { reserved: bytes.map(|byte| byte as _) }
    }

    fn holding(&self, words: &[u32]) -> Outcome<u64> {
        // SAFETY: the words fit the new allocation.
        let address = unsafe {
            let address = result::malloc_sync(size_of_val(words))?;
            result::memcpy_htod_async(address, words, self.stream.cu_stream())?;
            address
        };
        self.stream.synchronize().map(|()| address)
    }

    /// Sixteen zeroed words of the first process, as this one sees them.
    fn common_words(&mut self) -> Outcome<u64> {
        if self.peer.is_none() {
            return open(self.receive());
        }
        let address = self.holding(&[0; 16])?;
        self.send(export(address)?);
        Ok(address)
    }

    fn words<const N: usize>(&self, address: u64) -> Outcome<[u32; N]> {
        let mut words = [0; N];
        // SAFETY: a copy to pageable memory is over when the call returns.
        unsafe { result::memcpy_dtoh_async(&mut words, address, self.stream.cu_stream()) }?;
        Ok(words)
    }

    /// Queues `body` for one thread in each block, with its arguments in `%a` and `%b`.
    fn launch(&self, body: &str, blocks: u32, [a, b]: [u64; 2]) -> Outcome {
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
        if let Some(mut peer) = self.peer.take() {
            peer.kill().and_then(|()| peer.wait()).unwrap();
        }
    }
}

fn export(address: u64) -> Outcome<CUipcMemHandle> {
    let mut handle = CUipcMemHandle { reserved: [0; _] };
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuIpcGetMemHandle(&mut handle, address) }.result().map(|()| handle)
}

fn open_with(handle: CUipcMemHandle, flags: u32) -> Outcome<u64> {
    let mut address = 0;
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags) }.result().map(|()| address)
}

fn open(handle: CUipcMemHandle) -> Outcome<u64> {
    open_with(handle, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32)
}

fn close(address: u64) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { sys::cuIpcCloseMemHandle(address) }.result()
}

fn free(address: u64) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { result::free_sync(address) }
}

fn code<T>(outcome: Outcome<T>) -> CUresult {
    outcome.map_or_else(|error| error.0, |_| CUresult::CUDA_SUCCESS)
}

const SET_FLAG: &str = "st.release.sys.u32 [%a], 1;";
const AWAIT_FLAG: &str =
    "wait: ld.acquire.sys.u32 %r0, [%a]; setp.eq.u32 %p, %r0, 0; @%p bra wait;";

/// Waits for the word at `%a`, and then writes 1 to the next word, or 2 after a time-out, or 3 if
/// the abort word at `%b` was set.
fn bounded_wait(timeout: Duration) -> String {
    format!(
        "mov.u64 %d0, %globaltimer; mov.u32 %r1, 0;
        again: ld.relaxed.sys.u32 %r0, [%a]; setp.ne.u32 %p, %r0, 0; mov.u32 %r3, 1; @%p bra done;
        add.u32 %r1, %r1, 1; and.b32 %r2, %r1, 1023; setp.ne.u32 %p, %r2, 0; @%p bra again;
        mov.u64 %d1, %globaltimer; sub.u64 %d1, %d1, %d0;
        setp.gt.u64 %p, %d1, {}; mov.u32 %r3, 2; @%p bra done;
        ld.relaxed.sys.u32 %r0, [%b]; setp.eq.u32 %p, %r0, 0; mov.u32 %r3, 3; @%p bra again;
        done: st.relaxed.sys.u32 [%a+4], %r3;",
        timeout.as_nanos()
    )
}

fn assert_findings(report: Option<String>, kinds: &[&str]) {
    let Some(report) = report else { return };
    let found: Vec<_> = report.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(found, kinds, "{report}");
}

#[test]
fn a_handle_maps_the_whole_allocation_once_for_each_context() {
    let report = on_executor(&[TWO_DEVICES], || {
        let exporter = |side: &mut Side| {
            let address = side.holding(&[1, 2, 3])?;
            let handle = export(address + 8)?;
            assert_eq!(handle.reserved, export(address)?.reserved);
            assert_eq!(code(open(handle)), CUresult::CUDA_ERROR_INVALID_CONTEXT);
            assert_eq!(code(close(address)), CUresult::CUDA_ERROR_INVALID_VALUE);
            side.send(handle);
            side.socket.write_all(&address.to_le_bytes()).unwrap();
            side.meet();
            assert_eq!(side.words(address)?, [1, 7, 3]);
            Ok(())
        };
        pair(exporter, |side| {
            let (handle, mut theirs) = (side.receive(), [0; 8]);
            side.socket.read_exact(&mut theirs).unwrap();
            assert_eq!(code(open_with(handle, 0)), CUresult::CUDA_ERROR_INVALID_VALUE);
            let address = open(handle)?;
            assert_ne!(address, u64::from_le_bytes(theirs));
            assert_eq!(open(handle)?, address);
            let (mut start, mut size) = (0, 0);
            // SAFETY: the answers go to locals.
            unsafe { sys::cuMemGetAddressRange_v2(&mut start, &mut size, address + 5) }.result()?;
            assert_eq!((start, size), (address, 12));
            assert_eq!(code(free(address)), CUresult::CUDA_ERROR_INVALID_VALUE);
            assert_eq!(code(export(address)), CUresult::CUDA_ERROR_INVALID_VALUE);

            let other = CudaContext::new(0)?;
            assert_eq!(code(close(address)), CUresult::CUDA_ERROR_INVALID_VALUE);
            assert_ne!(open(handle)?, address);
            drop(other);
            side.stream.context().bind_to_thread()?;

            close(address)?;
            side.launch("st.u32 [%a+4], 7;", 1, [address, 0])?;
            assert_eq!(side.words(address)?, [1, 7, 3]);
            side.meet();
            close(address)?;
            assert_eq!(code(close(address)), CUresult::CUDA_ERROR_INVALID_VALUE);
            side.launch("st.u32 [%a], 7;", 1, [address, 0])?;
            assert_eq!(code(side.stream.synchronize()), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
            Ok(())
        })
    });
    assert_findings(report, &["out-of-bounds"]);
}

#[test]
fn pool_memory_has_no_handle_and_a_stale_handle_opens_nothing() {
    let report = on_executor(&[TWO_DEVICES], || {
        let exporter = |side: &mut Side| {
            // SAFETY: the memory is never read.
            let pooled = unsafe { result::malloc_async(side.stream.cu_stream(), 4) }?;
            assert_eq!(code(export(pooled)), CUresult::CUDA_ERROR_INVALID_VALUE);
            let freed = side.holding(&[1])?;
            let stale = export(freed)?;
            free(freed)?;
            // This one gets the same descriptor.
            let fresh = export(side.holding(&[2])?)?;
            side.send(stale);
            side.send(fresh);
            side.meet();
            Ok(())
        };
        pair(exporter, |side| {
            let (stale, fresh) = (side.receive(), side.receive());
            for bad in [stale, CUipcMemHandle { reserved: [0; _] }] {
                assert_eq!(code(open(bad)), CUresult::CUDA_ERROR_INVALID_HANDLE);
            }
            let address = open(fresh)?;
            side.meet();
            assert_eq!(side.words(address)?, [2]);
            side.launch("st.u32 [%a+4], 0;", 1, [address, 0])?;
            assert_eq!(code(side.stream.synchronize()), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
            Ok(())
        })
    });
    assert_findings(report, &["out-of-bounds"]);
}

#[test]
fn a_mapping_outlives_its_killed_exporter_and_has_no_path() {
    let report = on_executor(&[TWO_DEVICES], || {
        let importer = |side: &mut Side| {
            let (handle, unopened) = (side.receive(), side.receive());
            let address = open(handle)?;
            let mut exporter = side.peer.take().unwrap();
            exporter.kill().and_then(|()| exporter.wait()).unwrap();
            assert_eq!(code(open(unopened)), CUresult::CUDA_ERROR_INVALID_HANDLE);
            side.launch("red.sys.add.u32 [%a], 1;", 3, [address, 0])?;
            assert_eq!(side.words(address)?, [8]);
            let shared = || {
                let maps = fs::read_to_string("/proc/self/maps").unwrap();
                maps.lines().filter(|line| line.contains(" rw-s ")).map(String::from).collect()
            };
            let before: Vec<_> = shared();
            assert!(matches!(&before[..], [only] if only.ends_with("(deleted)")), "{before:?}");
            close(address)?;
            assert_eq!(shared(), [""; 0]);
            Ok(())
        };
        pair(importer, |side| {
            for _ in 0..2 {
                let handle = export(side.holding(&[5])?)?;
                side.send(handle);
            }
            side.meet();
            unreachable!("the other process kills this one instead");
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn kernels_take_turns_while_their_hosts_are_outside_the_driver() {
    /// Adds 1 to the word at `%a` a hundred times, each time it has the parity of `%b`.
    const TURNS: &str = "cvt.u32.u64 %r1, %b;
        again: ld.acquire.sys.u32 %r0, [%a]; setp.ne.u32 %p, %r0, %r1; @%p bra again;
        add.u32 %r0, %r0, 1; st.release.sys.u32 [%a], %r0;
        add.u32 %r1, %r1, 2; setp.lt.u32 %p, %r1, 200; @%p bra again;";
    let report = on_executor(&[TWO_DEVICES], || {
        let absent = |side: &mut Side| {
            let words = side.common_words()?;
            side.launch(TURNS, 1, [words, 0])?;
            side.meet();
            Ok(())
        };
        pair(absent, |side| {
            let words = side.common_words()?;
            side.launch(TURNS, 1, [words, 1])?;
            assert_eq!(side.words(words)?, [200]);
            side.meet();
            Ok(())
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn atomics_of_two_processes_lose_no_update() {
    let report = on_executor(&[TWO_DEVICES], || {
        let count = |side: &mut Side| {
            let words = side.common_words()?;
            side.meet();
            let body = "mov.u32 %r0, 0; again: red.sys.add.u32 [%a], 1;
                add.u32 %r0, %r0, 1; setp.lt.u32 %p, %r0, 1000000; @%p bra again;";
            side.launch(body, 2, [words, 0])?;
            side.stream.synchronize()?;
            side.meet();
            assert_eq!(side.words(words)?, [4_000_000]);
            Ok(())
        };
        pair(count, count)
    });
    assert_findings(report, &[]);
}

#[test]
fn a_slow_peer_is_no_hang_and_expires_no_time_out() {
    let report = on_executor(&[TWO_DEVICES, ("PTX_EXEC_HANG_MS", "0")], || {
        let waiter = |side: &mut Side| {
            let words = side.common_words()?;
            side.launch(&bounded_wait(PATIENCE / 2), 1, [words, words + 32])?;
            side.meet();
            assert_eq!(side.words(words + 4)?, [1]);
            Ok(())
        };
        pair(waiter, |side| {
            let words = side.common_words()?;
            side.meet();
            thread::sleep(Duration::from_millis(500));
            side.launch(SET_FLAG, 1, [words, 0])?;
            side.stream.synchronize()
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn a_wait_for_no_one_ends_by_time_out_or_by_abort() {
    let report = on_executor(&[("PTX_EXEC_BACKGROUND", "1")], || {
        let side = Side::new(0, UnixStream::pair().unwrap().0, None)?;
        // SAFETY: the word is aligned, never freed, and only accessed atomically.
        let abort = unsafe { AtomicU32::from_ptr(result::malloc_host(4, 0)?.cast()) };
        abort.store(0, Ordering::Relaxed);
        let arguments = [side.holding(&[0; 2])?, abort.as_ptr() as u64];
        let (start, timeout) = (Instant::now(), Duration::from_millis(200));
        side.launch(&bounded_wait(timeout), 1, arguments)?;
        assert_eq!(side.words(arguments[0])?, [0, 2]);
        assert!(start.elapsed() >= timeout);

        side.launch(&bounded_wait(PATIENCE), 1, arguments)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(timeout);
                // Driver calls go through while the other thread waits.
                let other = side.stream.context().new_stream().unwrap();
                assert_eq!(other.clone_dtoh(&other.clone_htod(&[9u8]).unwrap()).unwrap(), [9]);
                abort.store(1, Ordering::Relaxed);
            });
            assert_eq!(side.words(arguments[0]), Ok([0, 3]));
        });
        Ok(())
    });
    assert_findings(report, &[]);
}

#[test]
fn a_wait_for_a_peer_that_never_writes_is_a_hang() {
    let report = on_executor(&[TWO_DEVICES, ("PTX_EXEC_BACKGROUND_HANG_MS", "300")], || {
        let waiter = |side: &mut Side| {
            let words = side.common_words()?;
            side.meet();
            side.launch(AWAIT_FLAG, 1, [words, 0])?;
            assert_eq!(code(side.stream.synchronize()), CUresult::CUDA_ERROR_LAUNCH_TIMEOUT);
            Ok(())
        };
        pair(waiter, |side| side.common_words().map(|_| side.meet()))
    });
    assert_findings(report, &["hang"]);
}

/// Block 0 writes private memory and signals the peer, which signals block 1, which reads it.
fn pass_through_peer(signal: &str, expected: Outcome<[u32; 1]>) -> Outcome {
    let body = format!(
        "mov.u32 %r0, %ctaid.x; setp.ne.u32 %p, %r0, 0; @%p bra reader;
        st.u32 [%b], 6; {signal} ret;
        reader: add.u64 %a, %a, 4; {AWAIT_FLAG} ld.u32 %r0, [%b]; st.u32 [%b+4], %r0;"
    );
    let through = |side: &mut Side| {
        let (words, private) = (side.common_words()?, side.holding(&[0; 2])?);
        side.meet();
        side.launch(&body, 2, [words, private])?;
        assert_eq!(side.words(private + 4), expected);
        Ok(())
    };
    pair(through, |side| {
        let words = side.common_words()?;
        side.meet();
        side.launch(&format!("{AWAIT_FLAG} st.release.sys.u32 [%a+4], 1;"), 1, [words, 0])?;
        side.stream.synchronize()
    })
}

#[test]
fn order_that_passes_through_a_peer_is_no_race() {
    let report = on_executor(&[TWO_DEVICES], || pass_through_peer(SET_FLAG, Ok([6])));
    assert_findings(report, &[]);
}

#[test]
fn a_race_on_private_memory_is_still_found() {
    let report = on_executor(&[TWO_DEVICES], || {
        let failed = DriverError(CUresult::CUDA_ERROR_LAUNCH_FAILED);
        pass_through_peer("st.relaxed.sys.u32 [%a], 1;", Err(failed))
    });
    assert_findings(report, &["race"]);
}

#[test]
fn every_process_names_a_device_alike() {
    on_executor(&[TWO_DEVICES], || {
        let compare = |side: &mut Side| {
            let mut names = [[0u8; 32]; 2];
            for (device, name) in (0..).zip(&mut names) {
                let (uuid, bus) = name.split_at_mut(16);
                // SAFETY: each half has the 16 bytes that its call may write.
                unsafe {
                    sys::cuDeviceGetUuid_v2(uuid.as_mut_ptr().cast(), device).result()?;
                    sys::cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), 16, device).result()?;
                }
            }
            assert_ne!(names[0][..16], names[1][..16]);
            assert_eq!(
                names.map(|name| name[16..29].to_vec()),
                [b"0000:01:00.0\0", b"0000:02:00.0\0"]
            );
            let mut theirs = [[0; 32]; 2];
            side.socket.write_all(names.as_flattened()).unwrap();
            side.socket.read_exact(theirs.as_flattened_mut()).unwrap();
            assert_eq!(names, theirs);
            Ok(())
        };
        pair(compare, compare)
    });
}
