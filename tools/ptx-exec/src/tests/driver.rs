//! The driver's rules.

use super::rig::{Rig, config, grid, kernel};
use crate::driver::{Blocking, CaptureMode, Handle, Shape, Status};
use crate::finding::Kind;
use crate::memory::Origin;

fn increment() -> String {
    kernel("", "ld.u32 %r0, [%a]; add.u32 %r0, %r0, 1; st.u32 [%a], %r0;")
}

#[test]
fn handles_belong_to_their_context() {
    let rig = Rig::new(config(2, 0));
    let function = rig.load(0, &increment());
    let launch = |device, stream: usize| {
        rig.launch_on(device, rig.streams[stream], function, grid(1, 1), [0, 0])
    };
    assert_eq!([launch(1, 1), launch(1, 0), launch(0, 1)], [Err(Status::InvalidHandle); 3]);
    let event = rig.on(0).create_event(false).unwrap();
    assert_eq!(rig.on(1).record_event(event, rig.streams[1]), Err(Status::InvalidHandle));
    assert_eq!(
        rig.driver.call(Handle::NULL).unwrap().allocate(Origin::Device, 4),
        Err(Status::InvalidContext)
    );
    rig.on(0).destroy_stream(rig.streams[0]).unwrap();
    assert_eq!(launch(0, 0), Err(Status::InvalidHandle));
}

#[test]
fn peer_access_is_one_way_and_leaves_out_the_pool() {
    let write_from_peer = |prepare: fn(&Rig) -> u64| {
        let rig = Rig::new(config(2, 0));
        rig.launch(1, &kernel("", "st.u32 [%a], 1;"), grid(1, 1), [prepare(&rig), 0]);
        rig.finish().map_err(|finding| finding.kind)
    };
    assert_eq!(write_from_peer(|rig| rig.zeros(4)), Ok(()));
    let disabled = write_from_peer(|rig| {
        assert_eq!(
            rig.on(1).set_peer_access(rig.contexts[0], true),
            Err(Status::PeerAccessAlreadyEnabled)
        );
        rig.on(1).set_peer_access(rig.contexts[0], false).unwrap();
        rig.zeros(4)
    });
    assert_eq!(disabled, Err(Kind::NoPeerAccess));
    assert_eq!(
        write_from_peer(|rig| rig.on(0).allocate_on_stream(4, Handle::NULL).unwrap()),
        Err(Kind::NoPeerAccess)
    );
}

#[test]
fn freeing_waits_for_the_owner_but_not_for_its_peers() {
    let use_then_free = |device| {
        let rig = Rig::new(config(2, 0));
        let memory = rig.zeros(4);
        rig.launch(device, &increment(), grid(1, 1), [memory, 0]);
        rig.on(0).free(memory).unwrap();
        assert_eq!(rig.on(0).free(memory), Err(Status::InvalidValue));
        rig.finish().map_err(|finding| finding.kind)
    };
    assert_eq!(use_then_free(0), Ok(()));
    assert_eq!(use_then_free(1), Err(Kind::OutOfBounds));
}

#[test]
fn launches_must_fit_the_device() {
    let rig = Rig::new(config(1, 0));
    let function = rig.load(0, &kernel("", ""));
    let occupancy =
        [32, 33, 96, 256, 512].map(|threads| rig.on(0).blocks_per_sm(function, threads).unwrap());
    assert_eq!(occupancy, [8, 4, 2, 1, 0]);
    let launch = |blocks, threads, cooperative| {
        rig.launch_on(
            0,
            Handle::NULL,
            function,
            Shape { cooperative, ..grid(blocks, threads) },
            [0, 0],
        )
    };
    assert_eq!(launch(32, 96, true), Ok(()));
    assert_eq!(launch(33, 96, true), Err(Status::CooperativeLaunchTooLarge));
    assert_eq!(launch(33, 96, false), Ok(()));
    assert_eq!(launch(1, 512, false), Err(Status::LaunchOutOfResources));
    assert_eq!([launch(0, 32, false), launch(1, 1025, false)], [Err(Status::InvalidValue); 2]);
    rig.finish().unwrap();
}

#[test]
fn streams_are_ordered_by_events_and_by_the_host_and_by_nothing_else() {
    let twice = |between: fn(&Rig)| {
        let rig = Rig::new(config(2, 0));
        let memory = rig.zeros(4);
        rig.launch(0, &increment(), grid(1, 1), [memory, 0]);
        between(&rig);
        rig.launch(1, &increment(), grid(1, 1), [memory, 0]);
        rig.finish().map(|()| rig.words(memory, 1)[0]).map_err(|finding| finding.kind)
    };
    assert_eq!(twice(|_| ()), Err(Kind::Race));
    assert_eq!(twice(|rig| rig.on(1).synchronize_context().unwrap()), Err(Kind::Race));
    assert_eq!(twice(|rig| rig.on(0).synchronize_stream(rig.streams[0]).unwrap()), Ok(2));
    let through_event = twice(|rig| {
        let event = rig.on(0).create_event(false).unwrap();
        rig.on(0).record_event(event, rig.streams[0]).unwrap();
        rig.on(1).wait_event(rig.streams[1], event).unwrap();
    });
    assert_eq!(through_event, Ok(2));
}

#[test]
fn a_sparse_allocation_reaches_past_four_gibibytes() {
    let rig = Rig::new(config(1, 0));
    let memory = rig.zeros(5 << 30);
    rig.launch(0, &increment(), grid(1, 1), [memory + (4 << 30) + 8, 0]);
    rig.finish().unwrap();
    assert_eq!(rig.words(memory + (4 << 30), 4), [0, 0, 1, 0]);
    assert_eq!(rig.words(memory, 4), [0; 4]);
    assert_eq!(rig.on(0).fill(memory + 1, 0, 5 << 30, Blocking::Yes), Err(Status::InvalidValue));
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
        assert_eq!(rig.on(0).capture_status(rig.streams[0]), Ok(Some(false)));
        assert_eq!(rig.on(0).end_capture(rig.streams[0]).err(), Some(Status::CaptureInvalidated));
        assert_eq!(rig.on(0).capture_status(rig.streams[0]), Ok(None));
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
