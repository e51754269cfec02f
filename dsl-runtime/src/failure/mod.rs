//! Time-outs and aborts. Both leave connections in an unknown state, so both end the job.

mod waiting;

use std::sync::Arc;
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};
pub(crate) use waiting::{Awaited, DirectStall, Waiting};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// What an [`AbortHandle`] acts on.
pub(crate) trait Abort: Send + Sync {
    fn abort(&self);
}

/// Aborts the calls of a group or communicator from another thread.
#[derive(Clone)]
pub struct AbortHandle(pub(crate) Arc<dyn Abort>);

impl AbortHandle {
    /// Makes a call that is waiting, and every later one, fail with [`ErrorKind::Aborted`].
    pub fn abort(&self) {
        self.0.abort();
    }
}

impl std::fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AbortHandle")
    }
}

/// `wait` says who waited for what.
pub(crate) fn timed_out(wait: &str, timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("{wait} for more than {timeout:?}"))
}
