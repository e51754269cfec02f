//! The ends of a communicator: finalizing, destroying, aborting, and the process's exit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use crate::comm::{Comm, Stage};
use crate::failure::{Failure, Outcome, contain};
use crate::handles;
use crate::rank::{self, Rank};
use crate::step::{self, Step, Timing};

/// How long an abort waits for work in the background, and the exit for ranks to leave.
const PATIENCE: Duration = Duration::from_secs(6);

/// Waits for the rank's calls. A failure counts only if it has caught one of them: a peer that has
/// finished may exit as it likes.
fn flush(rank: &Rank) -> Outcome {
    match rank.synchronize() {
        Err(error) if rank.has_unfinished_calls().unwrap_or(true) => Err(error.into()),
        Ok(()) | Err(_) => Ok(()),
    }
}

pub(crate) fn finalize(comm: Arc<Comm>) -> Outcome<Step> {
    let state = comm.state();
    state.check_settled()?;
    if state.stage == Stage::Finalized {
        return Err(Failure::argument("the communicator has been finalized already"));
    }
    drop(state);
    Ok(Step::new(comm.clone(), Timing::AfterCalls, move || {
        comm.state().stage = Stage::Finalized;
        let rank = comm.state().rank.clone();
        rank.iter().try_for_each(flush)?;
        let _left = comm.state().take_rank();
        comm.nccl.iter().try_for_each(|nccl| nccl.finalize())
    }))
}

pub(crate) fn destroy(comm: Arc<Comm>) -> Step {
    Step::new(comm.clone(), Timing::Last, move || {
        let rank = comm.state().take_rank();
        let flushed = rank.iter().try_for_each(flush);
        // This lets a stream go on that a failed call holds, and the fallback's kernels may be behind that.
        drop(rank);
        flushed.and(comm.nccl.iter().try_for_each(|nccl| nccl.destroy()))
    })
}

/// Stops Ringsmith's kernels at once, and returns the rest of the work. In a group that comes after all
/// its communicators have been stopped, since one's kernels may be queued behind another's.
pub(crate) fn abort(comm: &Arc<Comm>) -> impl FnOnce() -> Outcome + Send + use<> {
    comm.is_aborted.store(true, Relaxed);
    let (rank, comm) = (stop_rank(comm), comm.clone());
    move || {
        let aborted = comm.nccl.iter().try_for_each(|nccl| nccl.abort());
        drop(rank);
        aborted
    }
}

pub(crate) fn stop_rank(comm: &Comm) -> Option<Rank> {
    let rank = comm.state().take_rank();
    rank.inspect(rank::give_up)
}

/// So that no thread of an aborted communicator is still in the driver when the process exits.
pub(crate) fn wait_for_background(comm: &Comm) {
    let started = Instant::now();
    while comm.state().in_background > 0 && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The process that has registered the handler. A forked child inherits it, but none of the ranks.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// Many programs exit without destroying their communicators. To its peers such a rank would have died, and
/// what it had sent to another host could be lost.
///
/// This comes after the driver has started, so that the handler runs before the driver's own.
pub(crate) fn leave_at_exit() {
    PROCESS.get_or_init(|| {
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(on_exit) };
        std::process::id()
    });
}

extern "C" fn on_exit() {
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    let _ = contain(|| {
        let (has_left, all_have_left) = mpsc::channel::<()>();
        for comm in handles::all() {
            let has_left = has_left.clone();
            step::spawn(move || (leave_if_idle(&comm), drop(has_left)))?;
        }
        drop(has_left);
        let _ = all_have_left.recv_timeout(PATIENCE);
        Ok(())
    });
}

/// Its handle stays, for the program's own destructors.
fn leave_if_idle(comm: &Comm) {
    let rank = comm.state().rank.clone();
    if rank.as_ref().is_none_or(rank::prepare_to_leave) {
        let mut state = comm.state();
        let ended = (state.take_rank(), state.plans.take());
        if ended.0.is_some() {
            state.stage = Stage::Exiting;
        }
        drop(state);
        drop(ended);
    }
}
