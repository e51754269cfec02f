//! Host memory that kernels use: registered, and pinned.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::on_executor;
use super::side::*;

type Page = &'static [AtomicU32; 1024];

pub(crate) fn new_file() -> File {
    let file = File::from(memfd_create("page", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(4096).unwrap();
    file
}

pub(crate) fn map_file(file: impl AsFd) -> Page {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the file has a page, which is never unmapped and only accessed atomically.
    unsafe { &*mmap(null_mut(), 4096, protection, MapFlags::SHARED, file, 0).unwrap().cast() }
}

fn device_pointer(word: &AtomicU32) -> Outcome<u64> {
    let mut address = 0;
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuMemHostGetDevicePointer_v2(&mut address, word.as_ptr().cast(), 0) }.result()?;
    Ok(address)
}

pub(crate) fn register(words: &'static [AtomicU32]) -> Outcome<u64> {
    let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    let start = words.as_ptr().cast_mut().cast();
    // SAFETY: the words last for ever.
    unsafe { sys::cuMemHostRegister_v2(start, size_of_val(words), flags) }.result()?;
    device_pointer(&words[0])
}

pub(crate) fn unregister(word: &AtomicU32) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { sys::cuMemHostUnregister(word.as_ptr().cast()) }.result()
}

#[test]
fn a_registration_has_an_address_of_its_own_until_it_ends() {
    let report = on_executor(&[], || {
        let (side, page) = (Side::alone(0)?, map_file(new_file()));
        let address = register(page)?;
        assert_ne!(address, page.as_ptr() as u64);
        assert_eq!(device_pointer(&page[3])?, address + 12);
        assert_eq!(code(register(&page[4..])), CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        assert_eq!(code(unregister(&page[4])), CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);

        // A copy to it is queued like one to pinned memory, so this returns before the kernel ends.
        let (source, stream) = (side.holding(&[7])?, side.stream.cu_stream());
        side.launch(AWAIT_FLAG, 1, [address, 0])?;
        // SAFETY: the word lasts for ever.
        unsafe { sys::cuMemcpyDtoHAsync_v2(page[1].as_ptr().cast(), source, 4, stream) }
            .result()?;
        page[0].store(1, Ordering::Release);
        await_value(&page[1], 7);

        unregister(&page[0])?;
        assert_eq!(code(device_pointer(&page[0])), CUresult::CUDA_ERROR_INVALID_VALUE);
        side.launch(SET_FLAG, 1, [address, 0])?;
        assert_eq!(code(side.stream.synchronize()), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(page[1].load(Ordering::Relaxed), 7);
        Ok(())
    });
    assert_findings(report, &["out-of-bounds"]);
}

#[test]
fn kernels_of_two_processes_meet_in_registered_memory() {
    let report = on_executor(&[TWO_DEVICES, ("PTX_EXEC_PEERS", "none")], || {
        let first = |side: &mut Side| {
            let file = new_file();
            let page = map_file(&file);
            side.launch(
                &format!("{AWAIT_FLAG} st.release.sys.u32 [%a+4], 9;"),
                1,
                [register(page)?, 0],
            )?;
            side.send_descriptor(file);
            side.meet();
            Ok(())
        };
        pair(first, |side| {
            let page = map_file(side.receive_descriptor());
            side.launch(SET_FLAG, 1, [register(page)?, 0])?;
            await_value(&page[1], 9);
            side.meet();
            Ok(())
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn order_passes_between_two_mappings_of_one_process() {
    let report = on_executor(&[TWO_DEVICES], || {
        let (file, reader) = (new_file(), Side::alone(0)?);
        let (data, address) = pinned_word()?;
        let body = format!("{AWAIT_FLAG} ld.u32 %r0, [%b]; add.u32 %r0, %r0, 1; st.u32 [%b], %r0;");
        reader.launch(&body, 1, [register(map_file(&file))?, address])?;
        let (writer, body) = (Side::alone(1)?, format!("st.u32 [%b], 5; {SET_FLAG}"));
        writer.launch(&body, 1, [register(map_file(&file))?, address])?;
        reader.stream.synchronize()?;
        assert_eq!(data.load(Ordering::Relaxed), 6);
        Ok(())
    });
    assert_findings(report, &[]);
}

/// Of this process, in hundredths of a second.
fn processor_time() -> u64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_kernel_that_waits_for_the_host_without_bound_is_cheap_and_wakes_at_once() {
    /// Waits for a word to become 1, and then for another.
    const HOLD: &str = "first: ld.relaxed.sys.u32 %r0, [%a]; setp.ne.u32 %p, %r0, 1; @%p bra first;
        second: ld.relaxed.sys.u32 %r0, [%b]; setp.ne.u32 %p, %r0, 1; @%p bra second;";
    let report = on_executor(&[("PTX_EXEC_BACKGROUND", "1")], || {
        let side = Side::alone(0)?;
        let mut delays = Vec::new();
        let (start, used) = (Instant::now(), processor_time());
        for _ in 0..5 {
            let ((first, a), (second, b)) = (pinned_word()?, pinned_word()?);
            side.launch(HOLD, 8, [a, b])?;
            thread::sleep(Duration::from_millis(50));
            first.store(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(300));
            assert!(!side.is_done());
            let released = Instant::now();
            second.store(1, Ordering::Relaxed);
            side.stream.synchronize()?;
            delays.push(released.elapsed());
        }
        let used = Duration::from_millis(10 * (processor_time() - used));
        assert!(used < start.elapsed() / 5, "{used:?}");
        delays.sort();
        assert!(delays[2] < Duration::from_millis(40), "{delays:?}");
        Ok(())
    });
    assert_findings(report, &[]);
}
