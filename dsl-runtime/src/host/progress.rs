//! The thread that drives a rank's started calls while no other thread does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle, Thread};

use ringsmith_compiler::Error;

use crate::trying::Trying;

/// It is parked, until a thread that puts the engine back with started calls in it unparks it.
pub(super) struct ProgressThread {
    should_end: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    /// It runs `drive` each time that it is unparked.
    pub(super) fn spawn(drive: impl Fn() + Send + 'static) -> Result<Self, Error> {
        let should_end = Arc::new(AtomicBool::new(false));
        let has_ended = should_end.clone();
        let work = move || {
            while !has_ended.load(Relaxed) {
                thread::park();
                drive();
            }
        };
        let thread = thread::Builder::new().name("ringsmith-calls".into()).spawn(work);
        Ok(Self { should_end, thread: Some(thread.trying("start a thread")?) })
    }

    pub(super) fn thread(&self) -> Option<Thread> {
        self.thread.as_ref().map(|handle| handle.thread().clone())
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.should_end.store(true, Relaxed);
        // It can itself be the last to let go of the engine, which owns this.
        let is_other = |handle: &JoinHandle<()>| handle.thread().id() != thread::current().id();
        if let Some(handle) = self.thread.take().filter(is_other) {
            handle.thread().unpark();
            // It catches the panics of users' code, so there is nothing to report.
            let _ = handle.join();
        }
    }
}
