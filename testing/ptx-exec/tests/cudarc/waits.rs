//! Loads and frees that wait for the device.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use cudarc::driver::result;
use cudarc::driver::sys::CUresult;

use super::host_memory::{map_file, new_file, register, unregister};
use super::side::*;
use super::virtual_memory::{GRANULE, create, map, unmap};
use super::{add_kernel, on_executor};

const LOADS_WAIT: (&str, &str) = ("PTX_EXEC_LOADS_WAIT", "1");

/// Whether `call` waited for a kernel of `busy`, which another thread ends by a driver call.
fn waits(busy: &Side, caller: &Side, call: impl FnOnce() -> Outcome) -> Outcome<bool> {
    let ((flag, address), helper) = (pinned_word()?, busy.stream.context().new_stream()?);
    busy.launch(AWAIT_FLAG, 1, [address, 0])?;
    caller.stream.context().bind_to_thread()?;
    let waited = thread::scope(|scope| {
        let helper = scope.spawn(move || {
            thread::park_timeout(Duration::from_millis(300));
            assert_eq!(helper.clone_dtoh(&helper.clone_htod(&[9u8]).unwrap()).unwrap(), [9]);
            flag.store(1, Ordering::Release);
        });
        let waited = call().map(|()| flag.load(Ordering::Acquire) == 1);
        helper.thread().unpark();
        waited
    });
    busy.stream.synchronize().and(waited)
}

/// For loading, unmapping, closing and unregistering, while `device` is busy.
fn which_wait(device: usize, expected: [bool; 4]) -> Outcome {
    let caller = |side: &mut Side| {
        let (mapped, opened) = (map(create(0)?, &[0])?, open(side.receive())?);
        let page = map_file(new_file());
        register(page)?;
        let busy = Side::alone(device)?;
        let found = [
            waits(&busy, side, || add_kernel(side.stream.context()).map(std::mem::forget))?,
            waits(&busy, side, || unmap(mapped, GRANULE))?,
            waits(&busy, side, || close(opened))?,
            waits(&busy, side, || unregister(&page[0]))?,
        ];
        assert_eq!(found, expected);

        side.stream.context().bind_to_thread()?;
        let (kernel, memory) = (add_kernel(side.stream.context())?, side.holding(&[0])?);
        let pinned = pinned_word()?.1;
        let always = [
            waits(&busy, side, || {
                drop(kernel);
                Ok(())
            })?,
            waits(&busy, side, || free(memory))?,
            // SAFETY: the word is not used again.
            waits(&busy, side, || unsafe { result::free_host(pinned as *mut _) })?,
        ];
        assert_eq!(always, [device == 0, device == 0, true]);
        side.meet();
        Ok(())
    };
    pair(caller, |side| {
        let handle = export(side.holding(&[0])?)?;
        side.send(handle);
        side.meet();
        Ok(())
    })
}

#[test]
fn by_default_only_frees_and_unloads_wait() {
    assert_findings(on_executor(&[TWO_DEVICES], || which_wait(0, [false; 4])), &[]);
}

#[test]
fn loads_and_unmaps_can_be_made_to_wait_for_their_device() {
    assert_findings(on_executor(&[TWO_DEVICES, LOADS_WAIT], || which_wait(0, [true; 4])), &[]);
}

#[test]
fn only_host_memory_waits_for_other_devices() {
    let report =
        on_executor(&[TWO_DEVICES, LOADS_WAIT], || which_wait(1, [false, false, false, true]));
    assert_findings(report, &[]);
}

#[test]
fn a_load_behind_a_kernel_that_never_ends_is_a_hang() {
    let report = on_executor(&[LOADS_WAIT, ("PTX_EXEC_HANG_MS", "0")], || {
        let side = Side::alone(0)?;
        side.launch(AWAIT_FLAG, 1, [side.holding(&[0])?, 0])?;
        assert_eq!(code(add_kernel(side.stream.context())), CUresult::CUDA_ERROR_LAUNCH_TIMEOUT);
        Ok(())
    });
    assert_findings(report, &["hang"]);
}
