//! Errors as NCCL reports them: a status, and a message that is kept for `ncclGetLastError`.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use ringsmith::{Error, ErrorKind};

use crate::abi::Status;
use crate::lock;

/// As in NCCL, it is the process's: PyTorch reads it on another thread than the one that failed.
static LAST: Mutex<String> = Mutex::new(String::new());

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: String,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub(crate) fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(Status::INVALID_ARGUMENT, message)
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(Status::INVALID_USAGE, message)
    }

    pub(crate) fn aborted() -> Self {
        Self::new(Status::REMOTE_ERROR, "the communicator was aborted")
    }

    pub(crate) fn system(what: &str, error: &std::io::Error) -> Self {
        Self::new(Status::SYSTEM_ERROR, format!("cannot {what}: {error}"))
    }

    /// Makes it the last error. One that a watchdog keeps finding is logged once.
    pub(crate) fn report(&self, function: &str) -> Status {
        let message = format!("{function}: {}", self.message);
        if std::mem::replace(&mut *lock(&LAST), message.clone()) != message {
            tracing::warn!("{message}");
        }
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            InvalidArgument | Program | Faulty | Format => Status::INVALID_ARGUMENT,
            InvalidUsage | Unsupported | Mismatch => Status::INVALID_USAGE,
            NoDevice | Cuda => Status::UNHANDLED_CUDA_ERROR,
            System => Status::SYSTEM_ERROR,
            Remote | Aborted => Status::REMOTE_ERROR,
            Timeout => Status::TIMEOUT,
            _internal_or_new => Status::INTERNAL_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

pub(crate) fn last_message() -> String {
    lock(&LAST).clone()
}

/// Turns a panic into a failure.
pub(crate) fn contain<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Failure::new(Status::INTERNAL_ERROR, format!("a fault in Ringsmith: {text}")))
    })
}
