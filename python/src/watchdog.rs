//! Ends a process whose stream is held by a failed call, as PyTorch's watchdog does for NCCL.
//!
//! The held stream keeps later kernels off the call's output. But the program may be blocked in the
//! driver, waiting for that stream, where no exception can reach it.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ringsmith::{Cuda, Error};

use crate::rank::Rank;

const PERIOD: Duration = Duration::from_millis(200);
/// How long the program has to notice the failure, and abort the group.
const GRACE: Duration = Duration::from_secs(5);

/// Its thread keeps the communicator until it is stopped, since dropping that would release the stream.
pub(crate) struct Watchdog(Arc<AtomicBool>);

impl Watchdog {
    pub(crate) fn start(rank: Arc<Rank<Cuda>>, ends_process: bool) -> std::io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let is_stopped = stop.clone();
        thread::Builder::new().name("ringsmith-guard".into()).spawn(move || {
            while !is_stopped.load(Relaxed) {
                match rank.handle.failure().filter(|_| ends_process) {
                    Some(failure) => return guard(rank, &failure, is_stopped),
                    None => thread::sleep(PERIOD),
                }
            }
        })?;
        Ok(Self(stop))
    }

    pub(crate) fn stop(&self) {
        self.0.store(true, Relaxed);
    }
}

/// A failure does no harm while no call is on a stream, but a graph can put one there at any time.
fn guard(rank: Arc<Rank<Cuda>>, failure: &Error, is_stopped: Arc<AtomicBool>) {
    let (report_idle, idle) = mpsc::channel();
    // Asking can block for ever, behind a thread that waits in the driver.
    let asker = thread::Builder::new().name("ringsmith-guard".into()).spawn({
        let is_stopped = is_stopped.clone();
        move || {
            while !is_stopped.load(Relaxed) {
                if matches!(rank.with(|it| it.has_unfinished_calls()), Ok(false)) {
                    let _ = report_idle.send(());
                }
                thread::sleep(PERIOD);
            }
        }
    });
    let silence = std::iter::repeat_with(|| idle.recv_timeout(GRACE)).find_map(Result::err);
    if (asker.is_err() || silence == Some(RecvTimeoutError::Timeout)) && !is_stopped.load(Relaxed) {
        let _ = writeln!(
            std::io::stderr(),
            "ringsmith: {failure}\nringsmith: ending this process, so that nothing runs on the failed call's output"
        );
        std::process::abort();
    }
}
