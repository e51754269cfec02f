//! Stream capture, its rules, and graphs.

use std::thread;

use super::driver::increment;
use super::rig::{Rig, config, grid, kernel};
use crate::driver::{
    Blocking, CaptureMode, CaptureStatus, GraphExec, Handle, Outcome, Shape, Status, Stream,
};
use crate::finding::Kind;
use crate::memory::Origin;

/// Captures what `body` does on the first stream.
fn capture(rig: &Rig, body: impl FnOnce(Handle<Stream>)) -> Handle<GraphExec> {
    rig.on(0).begin_capture(rig.streams[0], CaptureMode::Global).unwrap();
    body(rig.streams[0]);
    let mut call = rig.on(0);
    call.end_capture(rig.streams[0]).and_then(|graph| call.instantiate(graph)).unwrap()
}

#[test]
fn a_call_that_capture_forbids_spoils_it() {
    type Forbidden = fn(&Rig) -> Option<Status>;
    let calls: [Forbidden; 5] = [
        |rig| rig.on(0).synchronize_stream(rig.streams[0]).err(),
        |rig| rig.on(0).query_stream(rig.streams[0]).err(),
        |rig| rig.on(0).synchronize_context().err(),
        |rig| rig.on(0).allocate(Origin::Device, 4).err(),
        |rig| rig.on(0).download(0, 4, Blocking::No(rig.streams[0])).err(),
    ];
    for call in calls {
        let rig = Rig::new(config(1, 0));
        rig.on(0).begin_capture(rig.streams[0], CaptureMode::Global).unwrap();
        assert_eq!(call(&rig), Some(Status::CaptureUnsupported));
        assert_eq!(rig.on(0).capture_status(rig.streams[0]), Ok(CaptureStatus::Invalidated));
        assert_eq!(rig.on(0).end_capture(rig.streams[0]).err(), Some(Status::CaptureInvalidated));
        assert_eq!(rig.on(0).capture_status(rig.streams[0]), Ok(CaptureStatus::None));
    }
}

#[test]
fn a_capture_cannot_depend_on_outside_work() {
    let rig = Rig::new(config(1, 0));
    let (mut call, stream) = (rig.on(0), rig.streams[0]);
    assert_eq!(
        call.begin_capture(Handle::NULL, CaptureMode::Relaxed),
        Err(Status::CaptureUnsupported)
    );
    let event = call.create_event(false).unwrap();
    call.record_event(event, stream).unwrap();
    call.begin_capture(stream, CaptureMode::Relaxed).unwrap();
    assert!(call.allocate(Origin::Device, 4).is_ok());
    assert_eq!(call.wait_event(stream, event), Err(Status::CaptureIsolation));
}

#[test]
fn the_branches_of_a_graph_run_at_once_and_must_be_joined() {
    // Each branch announces itself at `%a`, and waits for the other to do so at `%b`.
    let meet = "atom.add.u32 %r1, [%a], 1; again: ld.relaxed.gpu.u32 %r0, [%b]; setp.le.u32 %p0, %r0, %r1; @%p0 bra again;";
    for joined in [true, false] {
        let rig = Rig::new(config(1, 0));
        let (memory, function) = (rig.zeros(8), rig.load(0, &kernel("", meet)));
        let (main, side) = (rig.streams[0], rig.on(0).create_stream().unwrap());
        let order = |first, then| {
            let mut call = rig.on(0);
            let event = call.create_event(false).unwrap();
            call.record_event(event, first).and_then(|()| call.wait_event(then, event)).unwrap();
        };
        rig.on(0).begin_capture(main, CaptureMode::Global).unwrap();
        order(main, side);
        rig.launch_on(0, main, function, grid(1, 1), [memory, memory + 4]).unwrap();
        rig.launch_on(0, side, function, grid(1, 1), [memory + 4, memory]).unwrap();
        if !joined {
            assert_eq!(rig.on(0).end_capture(main).err(), Some(Status::CaptureUnjoined));
            continue;
        }
        order(side, main);
        let graph = rig.on(0).end_capture(main).unwrap();
        let graph = rig.on(0).instantiate(graph).unwrap();
        for _ in 0..3 {
            rig.on(0).launch_graph(graph, main).unwrap();
        }
        rig.on(0).synchronize_stream(main).unwrap();
        assert_eq!(rig.words(memory, 2), [3, 3]);
    }
}

#[test]
fn an_unsafe_call_is_barred_if_the_capture_and_the_thread_both_say_so() {
    use CaptureMode::{Global, Relaxed, ThreadLocal};
    type Unsafe = fn(&Rig, u64) -> Outcome<()>;
    let calls: [Unsafe; 7] = [
        |rig, _| rig.on(1).allocate(Origin::Pinned, 4).map(drop),
        |rig, _| rig.on(1).allocate_on_stream(4, rig.streams[1]).map(drop),
        |rig, memory| rig.on(1).free(memory),
        |rig, _| rig.on(1).load_module(&increment(), &mut String::new()).map(drop),
        |rig, _| rig.on(1).synchronize_stream(rig.streams[1]),
        |rig, _| rig.on(1).query_stream(rig.streams[1]),
        |rig, _| {
            let mut call = rig.on(1);
            let event = call.create_event(false)?;
            call.record_event(event, rig.streams[1]).and_then(|()| call.query_event(event))
        },
    ];
    // The capture's mode, the caller's, and whether its own thread and another one are barred.
    let rules = [
        (Global, Global, [true, true]),
        (Global, ThreadLocal, [true, false]),
        (Global, Relaxed, [false, false]),
        (ThreadLocal, Global, [true, false]),
        (ThreadLocal, ThreadLocal, [true, false]),
        (ThreadLocal, Relaxed, [false, false]),
        (Relaxed, Global, [false, false]),
    ];
    for (index, call) in calls.into_iter().enumerate() {
        for (capture_mode, thread_mode, barred) in rules {
            let found = [true, false].map(|own_thread| {
                let rig = Rig::new(config(2, 0));
                let memory = rig.zeros(4);
                rig.on(0).begin_capture(rig.streams[0], capture_mode).unwrap();
                let attempt = || {
                    let before = thread_mode.exchange();
                    let outcome = call(&rig, memory);
                    assert_eq!(before.exchange(), thread_mode);
                    outcome
                };
                let outcome = if own_thread {
                    attempt()
                } else {
                    thread::scope(|scope| scope.spawn(attempt).join().unwrap())
                };
                (outcome.err(), rig.on(0).end_capture(rig.streams[0]).err())
            });
            let expected = barred.map(|barred| match barred {
                true => (Some(Status::CaptureUnsupported), Some(Status::CaptureInvalidated)),
                false => (None, None),
            });
            assert_eq!(found, expected, "call {index}, {capture_mode:?}, {thread_mode:?}");
        }
    }
}

#[test]
fn a_captured_event_means_nothing_outside_its_capture() {
    let rig = Rig::new(config(2, 0));
    let event = rig.on(0).create_event(false).unwrap();
    capture(&rig, |stream| rig.on(0).record_event(event, stream).unwrap());
    let (mut call, stream) = (rig.on(0), rig.streams[0]);
    assert_eq!(call.wait_event(stream, event), Err(Status::InvalidValue));
    assert_eq!(call.synchronize_event(event), Err(Status::CapturedEvent));

    call.begin_capture(stream, CaptureMode::Relaxed).unwrap();
    call.begin_capture(rig.streams[1], CaptureMode::Relaxed).unwrap();
    assert_ne!(call.capture_status(stream), call.capture_status(rig.streams[1]));
    call.record_event(event, stream).unwrap();
    assert_eq!(call.wait_event(rig.streams[1], event), Err(Status::CaptureMerge));
    assert_eq!(call.record_event(event, stream), Err(Status::CaptureInvalidated));
}

#[test]
fn a_capture_goes_with_the_stream_that_began_it() {
    let rig = Rig::new(config(2, 0));
    let mut call = rig.on(0);
    let event = call.create_event(false).unwrap();
    call.begin_capture(rig.streams[0], CaptureMode::Global).unwrap();
    call.record_event(event, rig.streams[0]).unwrap();
    call.wait_event(rig.streams[1], event).unwrap();
    assert_eq!(call.capture_status(rig.streams[1]), call.capture_status(rig.streams[0]));
    call.destroy_stream(rig.streams[0]).unwrap();
    assert_eq!(call.capture_status(rig.streams[1]), Ok(CaptureStatus::None));
    assert!(call.allocate(Origin::Device, 4).is_ok());
}

#[test]
fn a_graph_spans_devices_with_cooperative_launches_and_copies() {
    let rig = Rig::new(config(2, 0));
    let (memory, functions) = (rig.zeros(8), [0, 1].map(|device| rig.load(device, &increment())));
    let graph = capture(&rig, |main| {
        for (from, to) in [(0, 1), (1, 0)] {
            let shape = Shape { cooperative: true, ..grid(1, 1) };
            rig.launch_on(from, rig.streams[from], functions[from], shape, [memory, 0]).unwrap();
            let event = rig.on(from).create_event(false).unwrap();
            rig.on(from).record_event(event, rig.streams[from]).unwrap();
            rig.on(to).wait_event(rig.streams[to], event).unwrap();
        }
        rig.on(0).copy(memory + 4, memory, 4, Blocking::No(main)).unwrap();
    });
    for _ in 0..2 {
        rig.on(0).launch_graph(graph, rig.streams[0]).unwrap();
    }
    rig.finish().unwrap();
    assert_eq!(rig.words(memory, 2), [4, 4]);
}

#[test]
fn external_events_order_a_replay_among_ordinary_launches() {
    let mixed = |wait: bool, record: bool| {
        let rig = Rig::new(config(1, 0));
        let (memory, function) = (rig.zeros(4), rig.load(0, &increment()));
        let launch = |stream| rig.launch_on(0, stream, function, grid(1, 1), [memory, 0]).unwrap();
        let event = rig.on(0).create_event(false).unwrap();
        let other = rig.on(0).create_stream().unwrap();
        assert_eq!(rig.on(0).wait_external_event(other, event), Err(Status::IllegalState));
        let graph = capture(&rig, |stream| {
            if wait {
                rig.on(0).wait_external_event(stream, event).unwrap();
            }
            launch(stream);
            if record {
                rig.on(0).record_external_event(event, stream).unwrap();
            }
        });
        for _ in 0..2 {
            rig.on(0).wait_event(other, event).unwrap();
            launch(other);
            rig.on(0).record_event(event, other).unwrap();
            rig.on(0).launch_graph(graph, rig.streams[0]).unwrap();
        }
        rig.finish().map(|()| rig.words(memory, 1)[0]).map_err(|finding| finding.kind)
    };
    assert_eq!(mixed(true, true), Ok(4));
    assert_eq!([mixed(false, true), mixed(true, false)], [Err(Kind::Race); 2]);
}

#[test]
fn a_graph_keeps_neither_its_modules_nor_its_events_alive() {
    let rig = Rig::new(config(1, 0));
    let module = rig.on(0).load_module(&kernel("", ""), &mut String::new()).unwrap();
    let function = rig.on(0).function(module, "k").unwrap();
    let event = rig.on(0).create_event(false).unwrap();
    let graphs = [
        capture(&rig, |stream| rig.launch_on(0, stream, function, grid(1, 1), [0, 0]).unwrap()),
        capture(&rig, |stream| rig.on(0).record_external_event(event, stream).unwrap()),
    ];
    let replay = || graphs.map(|graph| rig.on(0).launch_graph(graph, rig.streams[0]));
    assert_eq!(replay(), [Ok(()); 2]);
    rig.on(0).unload_module(module).unwrap();
    rig.on(0).destroy_event(event).unwrap();
    assert_eq!(replay(), [Err(Status::InvalidValue); 2]);
}

#[test]
fn an_external_event_does_not_order_the_branches_of_one_graph() {
    let rig = Rig::new(config(1, 0));
    let (memory, function) = (rig.zeros(4), rig.load(0, &increment()));
    let [external, edge] = [(); 2].map(|()| rig.on(0).create_event(false).unwrap());
    let other = rig.on(0).create_stream().unwrap();
    let link = |from, to| {
        rig.on(0).record_event(edge, from).unwrap();
        rig.on(0).wait_event(to, edge).unwrap();
    };
    let graph = capture(&rig, |main| {
        link(main, other);
        for stream in [main, other] {
            rig.on(0).wait_external_event(stream, external).unwrap();
            rig.launch_on(0, stream, function, grid(1, 1), [memory, 0]).unwrap();
            rig.on(0).record_external_event(external, stream).unwrap();
        }
        link(other, main);
    });
    rig.on(0).launch_graph(graph, rig.streams[0]).unwrap();
    assert_eq!(rig.finish().unwrap_err().kind, Kind::Race);
}
