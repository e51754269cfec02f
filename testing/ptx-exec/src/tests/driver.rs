//! The driver's rules.

use super::rig::{Rig, config, grid, kernel};
use crate::driver::{Blocking, Handle, Shape, Status};
use crate::finding::Kind;
use crate::memory::Origin;

pub(super) fn increment() -> String {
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
fn a_race_with_a_launch_long_past_is_still_found() {
    let rig = Rig::new(config(2, 0));
    let (memory, idle) = (rig.zeros(4), rig.load(0, &kernel("", "")));
    rig.launch(0, &increment(), grid(1, 1), [memory, 0]);
    for _ in 0..300 {
        rig.launch_on(0, rig.streams[0], idle, grid(1, 1), [0, 0]).unwrap();
    }
    // A relaxed flag holds the second increment back without ordering it.
    let flag = rig.zeros(4);
    rig.launch(0, &kernel("", "st.relaxed.sys.u32 [%a], 1;"), grid(1, 1), [flag, 0]);
    let wait = "again: ld.relaxed.sys.u32 %r0, [%a]; setp.eq.u32 %p0, %r0, 0; @%p0 bra again;";
    rig.launch(1, &kernel("", wait), grid(1, 1), [flag, 0]);
    rig.launch(1, &increment(), grid(1, 1), [memory, 0]);
    let finding = rig.finish().unwrap_err();
    assert_eq!(finding.kind, Kind::Race);
    assert!(finding.to_string().contains("write by device 0 early launch line"), "{finding}");
}

#[test]
fn a_copy_must_not_overlap_itself_in_part() {
    let rig = Rig::new(config(1, 0));
    let memory = rig.zeros(16);
    let copy = |to, from| rig.on(0).copy(memory + to, memory + from, 8, Blocking::Yes);
    assert_eq!([copy(7, 0), copy(0, 7)], [Err(Status::InvalidValue); 2]);
    assert_eq!([copy(8, 0), copy(0, 0)], [Ok(()); 2]);
}
