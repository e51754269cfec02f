//! Ringsmith's side of a communicator.

use std::ops::Deref;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringsmith::CudaCommunicator;
use ringsmith_runtime::internal::CurrentContext;

/// How long the driver gets to answer a thread that is giving up.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a rank that gives up waits for other hosts to take what it has sent.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping a `T` changes the thread's CUDA context, which is the caller's device. This puts it back.
pub(crate) struct OnGpu<T>(Option<T>);

impl<T> OnGpu<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for OnGpu<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only when this is dropped")
    }
}

impl<T> Drop for OnGpu<T> {
    fn drop(&mut self) {
        let _context = CurrentContext::save();
        self.0 = None;
    }
}

/// A call keeps it, so that another thread can abort the communicator meanwhile.
pub(crate) type Rank = Arc<OnGpu<CudaCommunicator>>;

/// Whether it has no call on a stream, and can therefore be dropped within seconds.
pub(crate) fn prepare_to_leave(rank: &Rank) -> bool {
    let ((answer, answered), rank) = (mpsc::channel(), rank.clone());
    // Asking can block for ever, behind a thread that waits in the driver for one of our kernels.
    let asker = std::thread::Builder::new().name("ringsmith-leave".into()).spawn(move || {
        let is_idle = matches!(rank.has_unfinished_calls(), Ok(false))
            && rank.set_timeout(LEAVING_TIMEOUT).is_ok();
        drop(rank);
        let _ = answer.send(is_idle);
    });
    asker.is_ok() && answered.recv_timeout(PATIENCE) == Ok(true)
}

/// Programs abort communicators that they have finished with, while slower peers are still in the last
/// call. So only a rank that has work under way fails the others, and any other just leaves.
pub(crate) fn give_up(rank: &Rank) {
    if !prepare_to_leave(rank) {
        rank.abort();
    }
}
