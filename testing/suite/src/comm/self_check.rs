//! The check of each method when a communicator is made, which the other cases leave out.

use anyhow::{Result, ensure};
use ringsmith::algorithms::allreduce_allpairs;
use ringsmith::prelude::*;
use ringsmith::{ErrorKind, Lowering, Options};

use super::calls::Trial;
use super::job::{on_streams, streams};
use crate::case::{Case, expect_failure, side_by_side};
use crate::compare::ensure_same;
use crate::rig::{Rig, SELF_CHECK};

const NAME: &str = "self-check";
/// Set by a test that has had the executor spoil what packets carry.
const PACKETS_ARE_BROKEN: &str = "RINGSMITH_SUITE_PACKETS_ARE_BROKEN";

pub(super) fn case() -> Case {
    crate::case::case(NAME, |rig| {
        if std::env::var_os(SELF_CHECK).is_some_and(|value| value == "1") {
            return only_sound_methods_run(rig);
        }
        let output = rig.child(NAME)?.env(SELF_CHECK, "1").output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    })
}

fn only_sound_methods_run(rig: &Rig) -> Result<()> {
    let is_broken =
        |lowering| lowering == Lowering::Packets && std::env::var_os(PACKETS_ARE_BROKEN).is_some();
    let mut group = CudaGroup::on_devices(&Vec::from_iter((0..3).map(|rank| rank % rig.gpus)))?;
    let mut buffers = vec![vec![1_u32; 100]; 3];
    group.run_in_place(
        &allreduce_allpairs::with(3).in_place(true).compile()?,
        &mut buffers,
        ReduceOp::Sum,
    )?;
    ensure_same(&buffers[2], &[3; 100])?;
    // Past 32 ranks, the check has another plan.
    CudaGroup::on_devices(&Vec::from_iter((0..33).map(|rank| rank % rig.gpus)))?;
    side_by_side(on_streams(streams(rig, 3)?)?, |comm| {
        let trial = Trial::new(Collective::AllReduce, 100, 0);
        trial.check(&comm, &Options::new())?;
        for &lowering in Lowering::ALL {
            let options = Options::new().with_lowering(lowering);
            if is_broken(lowering) {
                let mut buffer = comm.alloc_registered::<u32>(8)?;
                let refusal =
                    comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum);
                expect_failure(refusal, ErrorKind::InvalidArgument, &["failed its check"])?;
            } else {
                Trial { registered: true, ..trial }.check(&comm, &options)?;
            }
        }
        Ok(())
    })
}
