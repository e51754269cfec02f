//! A rank whose peer never comes. No public call can bring that about.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_kernels::abi::Status;
use ringsmith_library::allreduce_ring;

use super::{Arithmetic, Call, DEFAULT_TUNING, Fifo, Mapping, RankState, Sleeper};
use crate::ReduceOp;
use crate::failure::{self, StatusWord};
use crate::sync::Bells;

fn run_rank_1_alone(status: &AtomicU64, timeout: Duration) -> Error {
    let plan = allreduce_ring::with(2).in_place(true).plan().unwrap();
    let mut buffer = [0_u8; 256];
    let mut rank = RankState::new(Rank(1));
    rank.output = &raw mut buffer[..];
    rank.input = rank.output;
    rank.prepare(plan, 256, DEFAULT_TUNING, |key| {
        Fifo::new(key.3, Mapping::private).map(Into::into)
    })
    .unwrap();
    let arithmetic = Arithmetic::new(ReduceOp::<f32>::Sum.into(), 2).unwrap();
    let sleeper = &mut Sleeper::new(Bells::new(2, Mapping::private).unwrap(), 1);
    let call = Call { share_bytes: 256, arithmetic, status, timeout };
    // SAFETY: the buffer has the call's length, and the absent rank touches nothing.
    assert!(!unsafe { call.run(&mut rank, plan, sleeper) });
    failure::outcome(status.status(), &[plan], timeout).unwrap_err()
}

#[test]
fn a_time_out_names_rank_block_step_and_peer() {
    let error = run_rank_1_alone(&AtomicU64::default(), Duration::from_millis(5));
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!(
        error.to_string(),
        "`allreduce_ring`: rank 1 block 0 step 1 waited for data from rank 0 for more than 5ms"
    );
}

#[test]
fn an_abort_ends_a_wait() {
    let status = AtomicU64::default();
    let error = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(30));
            status.fail(Status::ABORTED);
        });
        run_rank_1_alone(&status, Duration::from_secs(60))
    });
    assert_eq!(error.kind(), ErrorKind::Aborted);
}
