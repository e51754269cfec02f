//! Memory that processes share through IPC handles, and kernels that wait for each other through it.

use std::io::{Read, Write};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cudarc::driver::sys::{self, CUipcMemHandle, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};

use super::on_executor;
use super::side::*;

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
            side.kill_peer();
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
        let side = Side::alone(0)?;
        let (abort, abort_address) = pinned_word()?;
        let arguments = [side.holding(&[0; 2])?, abort_address];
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

const STRICT: &[(&str, &str)] = &[TWO_DEVICES, ("PTX_EXEC_STRICT_IPC", "1")];

#[test]
fn a_strict_mapping_ends_when_its_exporter_frees_the_memory() {
    let report = on_executor(STRICT, || {
        let exporter = |side: &mut Side| {
            let words = side.common_words()?;
            side.meet();
            free(words)?;
            side.meet();
            Ok(())
        };
        pair(exporter, |side| {
            let words = side.common_words()?;
            assert_eq!(side.words(words)?, [0; 16]);
            side.launch(AWAIT_FLAG, 1, [words, 0])?;
            side.meet();
            assert_eq!(code(side.stream.synchronize()), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
            side.meet();
            Ok(())
        })
    });
    assert!(report.as_ref().is_none_or(|it| it.contains("whose exporter has freed")), "{report:?}");
    assert_findings(report, &["out-of-bounds"]);
}

/// The exporter is killed between `before` and `after`, which must then fail.
fn outlive_exporter(
    before: fn(&Side, u64) -> Outcome,
    after: fn(&Side, u64) -> Outcome,
) -> Outcome {
    let importer = |side: &mut Side| {
        let words = open(side.receive())?;
        before(side, words)?;
        side.kill_peer();
        assert_eq!(code(after(side, words)), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
        Ok(())
    };
    pair(importer, |side| {
        let handle = export(side.holding(&[0])?)?;
        side.send(handle);
        side.meet();
        unreachable!("the other process kills this one instead");
    })
}

#[test]
fn a_strict_mapping_ends_with_its_exporter_for_the_next_copy() {
    let report = on_executor(STRICT, || {
        let read = |side: &Side, words| side.words::<1>(words).map(drop);
        outlive_exporter(read, read)
    });
    assert_findings(report, &["out-of-bounds"]);
}

#[test]
fn a_strict_mapping_ends_with_its_exporter_for_a_kernel_that_waits() {
    let report = on_executor(STRICT, || {
        let wait = |side: &Side, words| {
            let (started, address) = pinned_word()?;
            side.launch(&format!("st.relaxed.sys.u32 [%b], 1; {AWAIT_FLAG}"), 1, [words, address])?;
            await_value(started, 1);
            Ok(())
        };
        outlive_exporter(wait, |side, _| side.stream.synchronize())
    });
    assert_findings(report, &["out-of-bounds"]);
}
