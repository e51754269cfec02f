//! Streams, events and graphs.

use std::ffi::c_void;

use super::{Out, check_flags, contain, count, enter};
use crate::driver::{
    CaptureMode, CaptureStatus, Event, Graph, GraphExec, Handle, Outcome, Status, Stream,
};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
/// For recording an event, and for waiting for one.
const EVENT_EXTERNAL: u32 = 1;
/// `AUTO_FREE_ON_LAUNCH` and `USE_NODE_PRIORITY`, which concern things that no graph here has.
const INSTANTIATE_FLAGS: u32 = 1 | 8;

fn capture_mode(mode: u32) -> Outcome<CaptureMode> {
    let modes = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
    modes.into_iter().find(|&known| known as u32 == mode).ok_or(Status::InvalidValue)
}

fn create_stream(stream: Out<Handle<Stream>>, flags: u32) -> Status {
    enter(|call| {
        if flags != STREAM_NON_BLOCKING {
            return Err(Status::NotSupported.because("only non-blocking streams are modelled"));
        }
        stream.set(call.create_stream()?)
    })
}

/// A priority is a hint, and the scheduler takes none.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(
    stream: Out<Handle<Stream>>,
    flags: u32,
    _priority: i32,
) -> Status {
    count("cuStreamCreateWithPriority");
    create_stream(stream, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle<Stream>>, flags: u32) -> Status {
    count("cuStreamCreate");
    create_stream(stream, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle<Stream>) -> Status {
    count("cuStreamDestroy_v2");
    enter(|call| call.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle<Stream>) -> Status {
    count("cuStreamSynchronize");
    enter(|call| call.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle<Stream>) -> Status {
    count("cuStreamQuery");
    enter(|call| call.query_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(
    stream: Handle<Stream>,
    event: Handle<Event>,
    flags: u32,
) -> Status {
    count("cuStreamWaitEvent");
    enter(|call| match flags {
        0 => call.wait_event(stream, event),
        EVENT_EXTERNAL => call.wait_external_event(stream, event),
        _ => Err(Status::InvalidValue),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle<Event>>, flags: u32) -> Status {
    count("cuEventCreate");
    enter(|call| {
        check_flags(flags, EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING)?;
        event.set(call.create_event(flags & EVENT_DISABLE_TIMING == 0)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle<Event>) -> Status {
    count("cuEventDestroy_v2");
    enter(|call| call.destroy_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle<Event>, stream: Handle<Stream>) -> Status {
    count("cuEventRecord");
    enter(|call| call.record_event(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecordWithFlags(
    event: Handle<Event>,
    stream: Handle<Stream>,
    flags: u32,
) -> Status {
    count("cuEventRecordWithFlags");
    enter(|call| match flags {
        0 => call.record_event(event, stream),
        EVENT_EXTERNAL => call.record_external_event(event, stream),
        _ => Err(Status::InvalidValue),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle<Event>) -> Status {
    count("cuEventSynchronize");
    enter(|call| call.synchronize_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle<Event>) -> Status {
    count("cuEventQuery");
    enter(|call| call.query_event(event))
}

/// The name that bindings for CUDA 13 use.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(
    milliseconds: Out<f32>,
    start: Handle<Event>,
    end: Handle<Event>,
) -> Status {
    count("cuEventElapsedTime_v2");
    enter(|call| milliseconds.set(call.elapsed_milliseconds(start, end)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(
    milliseconds: Out<f32>,
    start: Handle<Event>,
    end: Handle<Event>,
) -> Status {
    count("cuEventElapsedTime");
    enter(|call| milliseconds.set(call.elapsed_milliseconds(start, end)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle<Stream>, mode: u32) -> Status {
    count("cuStreamBeginCapture_v2");
    enter(|call| call.begin_capture(stream, capture_mode(mode)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> Status {
    count("cuThreadExchangeStreamCaptureMode");
    contain(|| {
        let mode = mode.ok_or(Status::InvalidValue)?;
        *mode = capture_mode(*mode)?.exchange() as u32;
        Ok(())
    })
}

/// `graph` has the outputs that would give access to the graph, all of which must be null.
fn capture_info(
    stream: Handle<Stream>,
    status: Out<u32>,
    capture_id: Out<u64>,
    graph: &[*mut c_void],
) -> Status {
    if graph.iter().any(|wanted| !wanted.is_null()) {
        return Status::NotSupported.because("access to a graph while it is being captured");
    }
    enter(|call| {
        status.set(match call.capture_status(stream)? {
            CaptureStatus::None => 0,
            CaptureStatus::Active { id } => {
                capture_id.offer(id);
                1
            }
            CaptureStatus::Invalidated => 2,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle<Stream>, status: Out<u32>) -> Status {
    count("cuStreamIsCapturing");
    capture_info(stream, status, Out(std::ptr::null_mut()), &[])
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo(
    stream: Handle<Stream>,
    status: Out<u32>,
    capture_id: Out<u64>,
) -> Status {
    count("cuStreamGetCaptureInfo");
    capture_info(stream, status, capture_id, &[])
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: Handle<Stream>,
    status: Out<u32>,
    capture_id: Out<u64>,
    graph: *mut c_void,
    dependencies: *mut c_void,
    dependency_count: *mut c_void,
) -> Status {
    count("cuStreamGetCaptureInfo_v2");
    capture_info(stream, status, capture_id, &[graph, dependencies, dependency_count])
}

/// The only form that bindings for CUDA 13 have.
#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v3(
    stream: Handle<Stream>,
    status: Out<u32>,
    capture_id: Out<u64>,
    graph: *mut c_void,
    dependencies: *mut c_void,
    edges: *mut c_void,
    dependency_count: *mut c_void,
) -> Status {
    count("cuStreamGetCaptureInfo_v3");
    capture_info(stream, status, capture_id, &[graph, dependencies, edges, dependency_count])
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle<Stream>, graph: Out<Handle<Graph>>) -> Status {
    count("cuStreamEndCapture");
    enter(|call| {
        let ended = call.end_capture(stream);
        graph.set(ended.unwrap_or(Handle::NULL))?;
        ended.map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<Handle<GraphExec>>,
    graph: Handle<Graph>,
    flags: u64,
) -> Status {
    count("cuGraphInstantiateWithFlags");
    enter(|call| {
        check_flags(flags, INSTANTIATE_FLAGS)?;
        executable.set(call.instantiate(graph)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(graph: Handle<GraphExec>, stream: Handle<Stream>) -> Status {
    count("cuGraphUpload");
    enter(|call| call.upload_graph(graph, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(graph: Handle<GraphExec>, stream: Handle<Stream>) -> Status {
    count("cuGraphLaunch");
    enter(|call| call.launch_graph(graph, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(graph: Handle<GraphExec>) -> Status {
    count("cuGraphExecDestroy");
    enter(|call| call.destroy_executable(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle<Graph>) -> Status {
    count("cuGraphDestroy");
    enter(|call| call.destroy_graph(graph))
}
