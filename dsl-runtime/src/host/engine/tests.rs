//! A rank whose peer announces a call, and then stops. No public call can bring that about.

use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind, Lowering};
use ringsmith_library::allreduce_ring;

use super::drive_started;
use crate::{Calls, HostCommunicator, Options, ReduceOp};

fn outwait_rank_0(lowering: Lowering, prepare: impl FnOnce(&HostCommunicator)) -> Error {
    let plan = allreduce_ring::with(2).in_place(true).plan().unwrap();
    let options = Options::new().with_lowering(lowering);
    let ranks = HostCommunicator::for_threads(2).unwrap();
    let started = ranks[0].start([0.0_f32; 64], |g, buffer| {
        g.with_options(&options).run_in_place(plan, buffer, ReduceOp::Sum)
    });
    // Rank 0 can only announce the call before rank 1 makes it, and the claim then holds it there.
    let (_pending, mut claim) = (started.unwrap(), ranks[0].claim().unwrap());
    drive_started(&mut claim, None, || true);
    prepare(&ranks[1]);
    ranks[1]
        .with_options(&options)
        .run_in_place(plan, &mut [0.0_f32; 64], ReduceOp::Sum)
        .unwrap_err()
}

#[test]
fn a_time_out_names_rank_step_and_peer() {
    for (lowering, wait) in [
        (Lowering::Fifo, "block 0 step 1 waited for data from rank 0"),
        (Lowering::Direct, "waited for rank 0 to finish with its buffers"),
        (Lowering::Packets, "stage 2 waited for a packet from rank 0"),
    ] {
        let error = outwait_rank_0(lowering, |c| c.set_timeout(Duration::from_millis(5)).unwrap());
        assert_eq!(error.to_string(), format!("`allreduce_ring`: rank 1 {wait} for more than 5ms"));
    }
}

#[test]
fn an_abort_ends_a_wait_within_a_plan() {
    for &lowering in Lowering::ALL {
        let error = outwait_rank_0(lowering, |c| {
            let handle = c.abort_handle();
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(30));
                handle.abort();
            });
        });
        assert_eq!(error.kind(), ErrorKind::Aborted);
    }
}
