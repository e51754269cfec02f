//! The driver's objects and rules, in safe Rust.

mod capture;
mod context;
mod handles;
mod memory;
mod module;
mod report;
mod status;
mod stream;

use std::rc::Weak;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub(crate) use capture::{CaptureMode, Graph, GraphExec};
pub(crate) use context::Context;
pub(crate) use handles::Handle;
pub(crate) use memory::Blocking;
pub(crate) use module::{Function, LoadedModule, Shape};
pub(crate) use status::{Outcome, Status};
pub(crate) use stream::{Event, Stream};

use crate::config::Config;
use crate::finding::Finding;
use crate::machine::{Machine, Marker, Waiting};
use crate::ptx::Program;
use capture::Capture;
use handles::Table;

/// How often a host thread that waits for stalled kernels looks at them again.
const STALL_POLL: Duration = Duration::from_micros(500);

pub(crate) struct Driver(Mutex<State>);

struct State {
    config: Config,
    machine: Machine,
    /// The first finding. It fails later calls until every context has been released.
    fault: Option<Box<Finding>>,
    /// By device.
    primary_contexts: Vec<Option<Handle<Context>>>,
    contexts: Table<Context>,
    streams: Table<Stream>,
    events: Table<Event>,
    modules: Table<LoadedModule>,
    functions: Table<Function>,
    captures: Table<Capture>,
    graphs: Table<Graph>,
    executables: Table<GraphExec>,
    /// So that a module loaded on many devices is decoded once.
    programs: Vec<Weak<Program>>,
}

// SAFETY: what keeps `State` from being `Send` is its `Rc`s and its pointers to pinned memory.
// Every clone of those `Rc`s is made, used and dropped inside a method of `Call`, while the lock is
// held: `Call` hands out none. Pinned memory is accessed only atomically.
unsafe impl Send for State {}

impl Driver {
    pub(crate) fn new(config: Config) -> Self {
        Self(Mutex::new(State {
            machine: Machine::new(&config),
            fault: None,
            primary_contexts: vec![None; config.devices.into()],
            contexts: Table::default(),
            streams: Table::default(),
            events: Table::default(),
            modules: Table::default(),
            functions: Table::default(),
            captures: Table::default(),
            graphs: Table::default(),
            executables: Table::default(),
            programs: Vec::new(),
            config,
        }))
    }

    /// Begins a call by a host thread whose current context is `current`.
    pub(crate) fn call(&self, current: Handle<Context>) -> Outcome<Call<'_>> {
        let guard = self.0.lock().map_err(|_| Status::Unknown)?;
        Ok(Call { driver: self, guard: Some(guard), current })
    }
}

/// One host thread's hold on the driver. Its methods are the driver's functions.
pub(crate) struct Call<'a> {
    driver: &'a Driver,
    /// `None` only while this thread sleeps.
    guard: Option<MutexGuard<'a, State>>,
    current: Handle<Context>,
}

impl Call<'_> {
    fn state(&mut self) -> &mut State {
        self.guard.get_or_insert_with(|| {
            self.driver.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
        })
    }

    /// The state, unless device code has faulted.
    fn healthy(&mut self) -> Outcome<&mut State> {
        let state = self.state();
        match &state.fault {
            Some(finding) => Err(finding.kind.into()),
            None => Ok(state),
        }
    }

    #[cfg(test)]
    pub(crate) fn finding(&mut self) -> Option<Finding> {
        self.state().fault.as_deref().cloned()
    }

    /// Runs the devices, and says whether they came to `marker`.
    fn run_until(&mut self, marker: &Marker, waiting: Waiting) -> Outcome<bool> {
        let state = self.healthy()?;
        state.machine.run_until(marker, waiting).map_err(|finding| {
            report::finding(&finding, state.config.seed, state.config.report.as_deref());
            state.fault.insert(finding).kind.into()
        })
    }

    fn wait_for(&mut self, marker: &Marker) -> Outcome<()> {
        while !self.run_until(marker, Waiting::Blocked)? {
            // Another host thread may be about to launch what the kernels wait for.
            self.guard = None;
            std::thread::sleep(STALL_POLL);
        }
        Ok(())
    }

    fn poll(&mut self, marker: &Marker) -> Outcome<()> {
        if self.run_until(marker, Waiting::Polling)? { Ok(()) } else { Err(Status::NotReady) }
    }
}
