//! `libnccl.so.2`: NCCL's C interface over Ringsmith's raw entry. The manual's `nccl.md` says how to use it.
//!
//! Each function of `exports` checks its arguments and makes a `call`, or a `step` in a communicator's
//! life. Those wait in the thread's `group`, and then go to Ringsmith or to the `fallback`.

pub mod abi;
mod call;
mod comm;
mod config;
mod environment;
mod exports;
mod failure;
mod fallback;
mod group;
mod handles;
mod joining;
mod launch;
mod leaving;
mod log;
mod memory;
mod phases;
mod rank;
mod reduction;
mod registrations;
mod step;
mod streams;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing that these guard is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
