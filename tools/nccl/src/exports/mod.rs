//! The exported functions, each with the signature and the contract that `nccl.h` gives it.
//!
//! None calls another, since a preloaded library may have taken that one's name.

mod calls;
mod communicators;
mod forwarded;
mod memory;

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;

use crate::abi::{Handle, Status, VERSION};
use crate::failure::{self, Failure, Outcome, contain};
use crate::{group, lock, log};

/// Runs the body of `function`. Nothing unwinds out of this.
fn enter<T: Into<Status>>(function: &str, body: impl FnOnce() -> Outcome<T>) -> Status {
    let outcome = contain(|| {
        log::start();
        Ok(contain(body).map_or_else(|failure| failure.report(function), Into::into))
    });
    outcome.unwrap_or(Status::INTERNAL_ERROR)
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::SUCCESS
    }
}

/// Where a function leaves a result. Only a C caller can make one.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    fn set(&self, value: T) -> Outcome {
        if self.0.is_null() {
            return Err(Failure::argument("the pointer for its result is null"));
        }
        // SAFETY: NCCL's contract makes it valid for writing.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

/// Values that a function reads. Only a C caller can make one.
#[repr(transparent)]
struct In<T>(*const T);

impl<T: Copy> In<T> {
    /// `None` if the pointer is null.
    ///
    /// # Safety
    ///
    /// The function's contract must have its caller give so many.
    unsafe fn read(&self, count: usize) -> Option<Vec<T>> {
        // SAFETY: the caller vouches for the count.
        let value = |at| unsafe { self.0.add(at).read_unaligned() };
        (!self.0.is_null()).then(|| (0..count).map(value).collect())
    }
}

/// It tells this library from NVIDIA's.
#[unsafe(no_mangle)]
extern "C" fn ringsmith_nccl_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Out<c_int>) -> Status {
    enter("ncclGetVersion", || version.set(VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: Status) -> *const c_char {
    let text: &'static CStr = match status {
        Status::SUCCESS => c"no error",
        Status::UNHANDLED_CUDA_ERROR => c"unhandled cuda error (NCCL_DEBUG=WARN shows which)",
        Status::SYSTEM_ERROR => c"unhandled system error (NCCL_DEBUG=WARN shows which)",
        Status::INTERNAL_ERROR => c"internal error (NCCL_DEBUG=WARN shows which)",
        Status::INVALID_ARGUMENT => c"invalid argument (NCCL_DEBUG=WARN shows which)",
        Status::INVALID_USAGE => c"invalid usage (NCCL_DEBUG=WARN shows how)",
        Status::REMOTE_ERROR => c"remote error: a rank has gone, or the network has failed",
        Status::IN_PROGRESS => c"operation in progress",
        Status::TIMEOUT => c"timeout",
        Status(_) => c"unknown result code",
    };
    text.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: Handle) -> *const c_char {
    /// Another thread may still be reading an earlier answer, so the latest few stay.
    static ANSWERS: Mutex<Vec<CString>> = Mutex::new(Vec::new());
    const KEPT: usize = 256;
    let message = CString::new(failure::last_message().replace('\0', " ")).unwrap_or_default();
    let mut answers = lock(&ANSWERS);
    if answers.last() != Some(&message) {
        if answers.len() == KEPT {
            answers.remove(0);
        }
        answers.push(message);
    }
    answers.last().map_or(c"".as_ptr(), |answer| answer.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    enter("ncclGroupStart", group::start)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    enter("ncclGroupEnd", group::end)
}

/// As in NCCL, it ends the group without launching it.
#[unsafe(no_mangle)]
extern "C" fn ncclGroupSimulateEnd(_: usize) -> Status {
    enter("ncclGroupSimulateEnd", || {
        let refusal = Failure::usage("Ringsmith does not estimate a group's time");
        group::spoil(&refusal);
        group::end().and(Err::<(), _>(refusal))
    })
}
