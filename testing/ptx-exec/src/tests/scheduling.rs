//! Residency, skew, time-outs and other host threads.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use super::rig::{Rig, config, grid, kernel, run};
use crate::config::Config;
use crate::driver::{Shape, Status};
use crate::finding::Kind;
use crate::memory::Origin;

const SET_FLAG: &str = "st.relaxed.sys.u32 [%a], 1;";

/// Waits for the word at `%a`, and then writes 1 to the next word, or 2 after a time-out, or 3 if
/// the abort word at `%b` was set.
fn bounded_wait(timeout: Duration) -> String {
    let body = format!(
        "mov.u64 %d0, %globaltimer; mov.u32 %r1, 0;
        again: ld.relaxed.sys.u32 %r0, [%a]; setp.ne.u32 %p0, %r0, 0; mov.u32 %r3, 1; @%p0 bra done;
        add.u32 %r1, %r1, 1; and.b32 %r2, %r1, 1023; setp.ne.u32 %p0, %r2, 0; @%p0 bra again;
        nanosleep.u32 100; mov.u64 %d1, %globaltimer; sub.u64 %d1, %d1, %d0;
        setp.gt.u64 %p0, %d1, {}; mov.u32 %r3, 2; @%p0 bra done;
        ld.relaxed.sys.u32 %r0, [%b]; setp.eq.u32 %p0, %r0, 0; mov.u32 %r3, 3; @%p0 bra again;
        done: st.relaxed.sys.u32 [%a+4], %r3;",
        timeout.as_nanos()
    );
    kernel("", &body)
}

const TEN_MINUTES: Duration = Duration::from_secs(600);

/// Two devices that give another host thread all the time it could need.
fn patient_rig() -> Rig {
    Rig::new(Config { hang_after: TEN_MINUTES, ..config(2, 0) })
}

/// A pinned word's address, and the host's view of it.
fn pinned_zero(rig: &Rig) -> (u64, &AtomicU32) {
    let address = rig.on(0).allocate(Origin::Pinned, 4).unwrap();
    // SAFETY: the allocation is aligned, lives as long as the rig, and is only accessed atomically.
    let word =
        unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(address as usize)) };
    word.store(0, Ordering::Relaxed);
    (address, word)
}

#[test]
fn a_short_time_out_expires_and_a_long_one_is_a_hang() {
    let wait = |timeout| {
        let rig = Rig::new(config(1, 0));
        let memory = rig.zeros(64);
        rig.launch(0, &bounded_wait(timeout), grid(2, 32), [memory, memory + 32]);
        rig.finish().map(|()| rig.words(memory + 4, 1)[0]).map_err(|finding| finding.kind)
    };
    assert_eq!(wait(Duration::from_millis(5)), Ok(2));
    assert_eq!(wait(Duration::from_secs(30)), Ok(2));
    assert_eq!(wait(TEN_MINUTES), Err(Kind::Hang));
}

#[test]
fn no_time_out_expires_while_the_peer_can_run() {
    for seed in 0..16 {
        let rig = Rig::new(config(2, seed));
        let memory = rig.zeros(64);
        let slow = "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 100000; @%p0 bra again;";
        rig.launch(
            0,
            &bounded_wait(Duration::from_micros(100)),
            grid(2, 32),
            [memory, memory + 32],
        );
        rig.launch(1, &kernel("", &format!("{slow} {SET_FLAG}")), grid(1, 1), [memory, 0]);
        rig.finish().unwrap();
        assert_eq!(rig.words(memory + 4, 1), [1]);
    }
}

#[test]
fn another_host_thread_can_abort_through_pinned_memory() {
    let rig = patient_rig();
    let (memory, (pinned, abort)) = (rig.zeros(64), pinned_zero(&rig));
    rig.launch(0, &bounded_wait(TEN_MINUTES), grid(1, 32), [memory, pinned]);
    assert_eq!(rig.on(0).query_stream(rig.streams[0]), Err(Status::NotReady));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(20));
            abort.store(1, Ordering::Relaxed);
        });
        rig.finish().unwrap();
    });
    assert_eq!(rig.words(memory + 4, 1), [3]);
}

#[test]
fn background_work_that_never_stalls_holds_up_neither_calls_nor_an_abort() {
    let rig = Rig::new(Config { background: true, ..config(2, 0) });
    let (memory, (pinned, abort)) = (rig.zeros(64), pinned_zero(&rig));
    let (rounds, host_rounds) = pinned_zero(&rig);
    // Counts at `%b` until the word at `%a` is set, and traps if that takes far too long.
    let busy = "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 1; st.relaxed.sys.u32 [%b], %r1;
        setp.gt.u32 %p0, %r1, 300000000; @%p0 trap;
        ld.relaxed.sys.u32 %r0, [%a]; setp.eq.u32 %p0, %r0, 0; @%p0 bra again;";
    rig.launch(0, &bounded_wait(TEN_MINUTES), grid(1, 1), [memory, pinned]);
    assert_eq!(rig.on(0).query_stream(rig.streams[0]), Err(Status::NotReady));
    rig.launch(1, &kernel("", busy), grid(1, 1), [memory + 4, rounds]);
    let has_started = |_| {
        thread::sleep(Duration::from_millis(1));
        host_rounds.load(Ordering::Relaxed) > 0
    };
    assert!((0..60_000).any(has_started));
    assert_eq!(rig.on(1).query_stream(rig.streams[1]), Err(Status::NotReady));
    abort.store(1, Ordering::Relaxed);
    rig.finish().unwrap();
    assert_eq!(rig.words(memory + 4, 1), [3]);
}

#[test]
fn another_host_thread_can_launch_the_peer_late() {
    let rig = patient_rig();
    let memory = rig.zeros(64);
    rig.launch(0, &bounded_wait(TEN_MINUTES), grid(1, 32), [memory, memory + 32]);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(20));
            rig.launch(1, &kernel("", SET_FLAG), grid(1, 1), [memory, 0]);
        });
        rig.finish().unwrap();
    });
    assert_eq!(rig.words(memory + 4, 1), [1]);
}

#[test]
fn blocks_that_wait_for_each_other_must_all_be_resident() {
    let body = "setp.eq.u32 %p0, %t, 0; @%p0 red.add.u32 [%a], 1; mov.u32 %r1, %nctaid.x;
        again: ld.relaxed.gpu.u32 %r0, [%a]; setp.ne.u32 %p0, %r0, %r1; @%p0 bra again;";
    let rendezvous = |blocks| {
        let rig = Rig::new(Config { sms: 2, threads_per_sm: 64, ..config(1, 0) });
        rig.launch(0, &kernel("", body), grid(blocks, 20), [rig.zeros(4), 0]);
        rig.finish()
    };
    rendezvous(4).unwrap();
    let finding = rendezvous(5).unwrap_err();
    assert!(
        finding.kind == Kind::Hang && finding.detail.contains("1 blocks have no room"),
        "{finding}"
    );
}

#[test]
fn a_grid_larger_than_the_device_runs_every_block_once() {
    let body = "mov.u32 %r0, %ctaid.y; mov.u32 %r1, %ctaid.z; red.add.u32 [%a], 1;
        red.add.u32 [%a+4], %c; red.add.u32 [%a+8], %r0; red.add.u32 [%a+12], %r1;";
    let words = run(&kernel("", body), Shape { grid: [5, 7, 9], ..grid(1, 1) }, 0).unwrap();
    assert_eq!(words[..4], [315, 315 * 2, 315 * 3, 315 * 4]);
}

/// Each of two devices runs three launches of 4 blocks. Returns, for each launch, how many blocks
/// had finished when its last one did.
fn finishing_order(seed: u64) -> Vec<u32> {
    let body = "mov.u32 %r0, 0; again: bar.sync 0; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 20; @%p0 bra again;
        setp.ne.u32 %p0, %t, 0; @%p0 ret; atom.sys.add.u32 %r0, [%a], 1; red.sys.max.u32 [%b], %r0;";
    let rig = Rig::new(config(2, seed));
    let memory = rig.zeros(64);
    for launch in 0..6 {
        rig.launch(
            launch / 3,
            &kernel("", body),
            grid(4, 32),
            [memory, memory + 4 + 4 * launch as u64],
        );
    }
    rig.finish().unwrap();
    rig.words(memory + 4, 6)
}

#[test]
fn seeds_repeat_and_some_starve_a_device_for_several_launches() {
    assert_eq!(finishing_order(1), finishing_order(1));
    let orders: BTreeSet<_> = (0..32).map(finishing_order).collect();
    assert!(orders.len() > 8);
    assert!(
        orders.iter().any(|order| order[2] == 11),
        "device 0 never finishes before device 1 starts"
    );
    assert!(
        orders.iter().any(|order| order[5] == 11),
        "device 1 never finishes before device 0 starts"
    );
}
