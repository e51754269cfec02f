//! The counts of driver calls, and the calls that order work across streams and graphs.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::thread;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::{CudaContext, result};

use super::side::*;
use super::{ADD, on_executor};

#[test]
fn calls_are_counted_by_thread_and_by_function() {
    on_executor(&[], || {
        // SAFETY: these are the two functions' signatures.
        let (calls, calls_of) = unsafe {
            let library = sys::culib();
            (
                *library.get::<extern "C" fn() -> u64>(b"ptx_exec_calls").unwrap(),
                *library.get::<extern "C" fn(*const c_char) -> u64>(b"ptx_exec_calls_of").unwrap(),
            )
        };
        // A call counts even if it fails.
        assert!(result::device::get_count().is_err());
        result::init()?;
        thread::spawn(result::device::get_count).join().unwrap()?;
        assert_eq!(calls(), 2);
        let names = [c"cuDeviceGetCount", c"cuInit", c"cuLaunchKernel"];
        assert_eq!(names.map(|name| calls_of(name.as_ptr())), [2, 1, 0]);
        Ok(())
    });
}

#[test]
fn an_external_event_orders_the_legacy_stream_with_a_graph() {
    let report = on_executor(&[TWO_DEVICES], || {
        let side = Side::alone(0)?;
        let (mut word, mut one) = (side.holding(&[0])?, 1u32);
        let (stream, legacy) = (side.stream.cu_stream(), 1 as sys::CUstream);
        let mut arguments = [(&raw mut word).cast(), (&raw mut one).cast()];
        let text = std::ffi::CString::new(ADD).unwrap();
        // SAFETY: every handle is alive, answers go to locals, and the arguments match the kernel.
        unsafe {
            let module = result::module::load_data(text.as_ptr().cast())?;
            let function = result::module::get_function(module, c"add".into())?;
            let mut add =
                |on| result::launch_kernel(function, (1, 1, 1), (1, 1, 1), 0, on, &mut arguments);
            let capture_id = || {
                let (mut status, mut id) =
                    (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, 0);
                sys::cuStreamGetCaptureInfo_v3(
                    stream,
                    &mut status,
                    &mut id,
                    null_mut(),
                    null_mut(),
                    null_mut(),
                    null_mut(),
                )
                .result()?;
                Outcome::Ok(
                    (status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE)
                        .then_some(id),
                )
            };
            let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            let (mut graphs, mut ids) = ([null_mut(); 2], Vec::new());
            for graph in &mut graphs {
                result::stream::begin_capture(
                    stream,
                    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
                )?;
                ids.push(capture_id()?.unwrap());
                sys::cuStreamWaitEvent(stream, event, 1).result()?;
                add(stream)?;
                sys::cuEventRecordWithFlags(event, stream, 1).result()?;
                let captured = result::stream::end_capture(stream)?;
                sys::cuGraphInstantiateWithFlags(graph, captured, 0).result()?;
            }
            assert!(ids[0] != ids[1] && capture_id()?.is_none());
            sys::cuEventQuery(event).result()?;
            for (graph, default) in graphs.into_iter().zip([null_mut(), legacy]) {
                sys::cuGraphLaunch(graph, stream).result()?;
                sys::cuStreamWaitEvent(default, event, 0).result()?;
                add(default)?;
                sys::cuEventRecordWithFlags(event, default, 0).result()?;
            }
            sys::cuEventSynchronize(event).result()?;
            assert_eq!(side.words(word)?, [4]);

            let other = CudaContext::new(1)?;
            assert_eq!(result::ctx::get_current()?, Some(other.cu_ctx()));
            assert_eq!(
                [code(add(stream)), code(add(legacy))],
                [CUresult::CUDA_ERROR_INVALID_HANDLE; 2]
            );
        }
        Ok(())
    });
    assert_findings(report, &[]);
}
