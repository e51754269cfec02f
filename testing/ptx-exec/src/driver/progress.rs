//! Who runs the devices: a host thread that waits for them, or a thread in the background.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::{Call, Driver, Handle, Lock, Outcome, Status, report};
use crate::machine::{Marker, Run, Waiting};

/// How soon an idle background thread notices that the driver is gone.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

impl Call<'_> {
    /// Runs the devices for a moment, or until they come to `marker`.
    fn run_slice(&mut self, marker: Option<&Marker>, waiting: Waiting) -> Outcome<Run> {
        let state = self.healthy()?;
        state.machine.run_slice(marker, waiting).map_err(|finding| {
            report::finding(&finding, state.config.seed, state.config.report.as_deref());
            state.fault.insert(finding).kind.into()
        })
    }

    pub(super) fn wait_for(&mut self, marker: &Marker) -> Outcome<()> {
        loop {
            // Another host thread may be about to launch what the kernels wait for.
            match self.run_slice(Some(marker), Waiting::Blocked)? {
                Run::Finished => return Ok(()),
                Run::Busy => self.unlock(),
                Run::Stalled { pause } => {
                    self.unlock();
                    thread::sleep(pause);
                }
            }
        }
    }

    pub(super) fn poll(&mut self, marker: &Marker) -> Outcome<()> {
        loop {
            match self.run_slice(Some(marker), Waiting::Polling)? {
                Run::Finished => return Ok(()),
                // Where a slice ends depends on real time, and a seed must repeat its run.
                Run::Busy if self.state().background.is_none() => self.unlock(),
                Run::Busy | Run::Stalled { .. } => return Err(Status::NotReady),
            }
        }
    }

    /// From now on, queued work runs whether or not the host waits for it.
    pub(super) fn run_in_background(&mut self) -> Outcome<()> {
        let lock = Arc::downgrade(&self.driver.0);
        let state = self.state();
        if state.background.is_none() {
            let builder = thread::Builder::new().name("ptx-exec".into());
            let worker = builder.spawn(move || work(&lock)).map_err(|error| {
                Status::Unknown.because(format_args!("cannot start a thread: {error}"))
            })?;
            state.background = Some(worker.thread().clone());
            state.config.background = true;
            state.machine.follow_real_time(&state.config);
        }
        Ok(())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(state) = &self.guard
            && let Some(background) = &state.background
            && state.machine.has_new_work()
        {
            background.unpark();
        }
    }
}

fn work(lock: &Weak<Lock>) {
    while let Some(driver) = lock.upgrade().map(Driver) {
        // A finding is kept for the host's next call.
        let run =
            driver.call(Handle::NULL).and_then(|mut call| call.run_slice(None, Waiting::Polling));
        drop(driver);
        match run {
            Ok(Run::Busy) => {}
            Ok(Run::Stalled { pause }) => thread::park_timeout(pause),
            Ok(Run::Finished) | Err(_) => thread::park_timeout(IDLE_PAUSE),
        }
    }
}
