//! Repeated calls, and a rank whose peer announces a call and then stops, which no public call can do.

use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind, Lowering, Plan};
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
    drive_started(&mut claim, super::Driver::Waiter, None, || true);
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

#[test]
fn a_call_with_another_plan_or_other_options_is_not_taken_for_a_repeat() {
    let ring = allreduce_ring::with(2).in_place(true).compile().unwrap();
    let wider = ring.with_instances(ring.instances() + 1).unwrap();
    let [fifo, direct] =
        [Lowering::Fifo, Lowering::Direct].map(|it| Options::new().with_lowering(it));
    for changed in [(&wider, &fifo), (&ring, &direct)] {
        let ranks = HostCommunicator::for_threads(2).unwrap();
        let run = |calls: [(&Plan, &Options); 2]| {
            let [mut first, mut second] = [[1.0_f32; 64]; 2];
            ranks[0].group(|g| {
                g.with_options(calls[0].1).run_in_place(calls[0].0, &mut first, ReduceOp::Sum)?;
                let other = g.on(&ranks[1]);
                other.with_options(calls[1].1).run_in_place(calls[1].0, &mut second, ReduceOp::Sum)
            })
        };
        run([(&ring, &fifo); 2]).unwrap();
        assert_eq!(run([(&ring, &fifo), changed]).unwrap_err().kind(), ErrorKind::Mismatch);
    }
}
