//! Ranks that refuse a call, hold others up, or go before they have received.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringsmith::ErrorKind;
use ringsmith::prelude::*;

use super::failures::{await_failure, let_the_peer_get_ahead};
use super::job::{ensure_holds, meet, own_pattern, pattern, total};
use crate::case::expect_failure;
use crate::rig::Rig;

/// All refuse a call, and then the last alone, which either `goes_on` or makes no other.
pub(super) fn refusal(comm: CudaCommunicator, goes_on: bool) -> Result<()> {
    let (input, mut output) = (own_pattern(&comm, 8, 0)?, own_pattern(&comm, 8, 1)?);
    let mut sum = |length| comm.all_reduce(&input, &mut output.slice_mut(..length), ReduceOp::Sum);
    expect_failure(sum(7), ErrorKind::InvalidArgument, &["7 elements"])?;
    sum(8)?;
    comm.synchronize()?;
    meet(&comm)?;
    let last = comm.ranks() - 1;
    if comm.rank() == last {
        ensure!(sum(7).is_err());
    }
    let outcome = match comm.rank() < last || goes_on {
        true => sum(8).and_then(|()| comm.synchronize()),
        false => await_failure(&comm),
    };
    ensure!(outcome.as_ref().is_err_and(|error| error.rank() == Some(last)), "{outcome:?}");
    expect_failure(outcome, ErrorKind::Mismatch, &[&format!("rank {last} has refused a call")])
}

/// Rank 0's kernel waits for rank 1, whose own waits for rank 2.
pub(super) fn chain(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let mut buffer = own_pattern(&comm, 8, 0)?;
    meet(&comm)?;
    if comm.rank() == 0 {
        comm.set_timeout(Duration::from_secs(3))?;
    }
    if comm.rank() < 2 {
        comm.recv(&mut buffer, comm.rank() + 1)?;
    }
    expect_failure(
        await_failure(&comm),
        ErrorKind::Timeout,
        &["rank 2 is at fault, and rank 1 was only"],
    )
}

/// Rank 0 sends what fits its slots. Rank 1 is late, and then either receives it or leaves.
pub(super) fn close(comm: CudaCommunicator, is_received: bool) -> Result<()> {
    let mut buffer = own_pattern(&comm, 100, 0)?;
    comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    ensure_holds(&comm, &buffer, &total(2, 100, 0))?;
    if comm.rank() == 0 {
        comm.send(&own_pattern(&comm, 100, 1)?, 1)?;
        return match is_received {
            true => Ok(comm.close()?),
            false => expect_failure(comm.close(), ErrorKind::Remote, &["rank 1 has left"]),
        };
    }
    let_the_peer_get_ahead();
    if is_received {
        comm.recv(&mut buffer, 0)?;
        ensure_holds(&comm, &buffer, &pattern(0, 100, 1))?;
        comm.close()?;
    }
    Ok(())
}

/// A send fails once its rank has seen that the receiver is gone, long before its slots are full.
pub(super) fn send_to_the_departed(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let buffer = own_pattern(&comm, 1, 0)?;
    meet(&comm)?;
    if comm.rank() == 1 {
        return Ok(());
    }
    std::thread::sleep(Duration::from_secs(3));
    expect_failure(comm.send(&buffer, 1), ErrorKind::Remote, &["rank 1 has left"])
}
