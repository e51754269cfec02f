//! The driver's objects and rules, in safe Rust.

mod capture;
mod context;
mod graph;
mod handles;
mod ipc;
mod memory;
mod module;
mod objects;
mod progress;
mod registration;
mod report;
mod status;
mod stream;
mod virtual_memory;

use std::rc::Weak;
use std::sync::{Arc, LockResult, Mutex, MutexGuard, PoisonError};
use std::thread::Thread;

pub(crate) use capture::CaptureStatus;
pub(crate) use context::Context;
pub(crate) use graph::GraphExec;
pub(crate) use handles::Handle;
pub(crate) use memory::Blocking;
pub(crate) use module::{Function, LoadedModule, Shape};
pub(crate) use objects::{CaptureMode, Event, Graph, Stream};
pub(crate) use status::{Outcome, Status};
pub(crate) use virtual_memory::PhysicalMemory;

use crate::config::Config;
use crate::finding::Finding;
use crate::machine::Machine;
use crate::ptx::Program;
use handles::Table;
use ipc::Import;
use objects::Capture;
use registration::Registration;

pub(crate) struct Driver(Arc<Lock>);

struct Lock {
    /// Held while waiting for the state, so that a thread which runs the devices slice after slice
    /// cannot take it back ahead of one that waits.
    queue: Mutex<()>,
    state: Mutex<State>,
}

impl Lock {
    fn acquire(&self) -> LockResult<MutexGuard<'_, State>> {
        let _next = self.queue.lock();
        self.state.lock()
    }
}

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
    imports: Vec<Import>,
    registrations: Vec<Registration>,
    physical: Table<PhysicalMemory>,
    background: Option<Thread>,
    /// So that a module loaded on many devices is decoded once.
    programs: Vec<Weak<Program>>,
}

// SAFETY: what keeps `State` from being `Send` is its `Rc`s and its pointers to mapped memory.
// Every clone of those `Rc`s is made, used and dropped inside a method of `Call`, while the lock is
// held: `Call` hands out none. Mapped memory is accessed only atomically.
unsafe impl Send for State {}

impl Driver {
    pub(crate) fn new(config: Config) -> Self {
        let state = Mutex::new(State {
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
            imports: Vec::new(),
            registrations: Vec::new(),
            physical: Table::default(),
            background: None,
            programs: Vec::new(),
            config,
        });
        Self(Arc::new(Lock { queue: Mutex::new(()), state }))
    }

    /// Begins a call by a host thread whose current context is `current`.
    pub(crate) fn call(&self, current: Handle<Context>) -> Outcome<Call<'_>> {
        let guard = self.0.acquire().map_err(|_| Status::Unknown)?;
        Ok(Call { driver: self, guard: Some(guard), current })
    }
}

/// One host thread's hold on the driver. Its methods are the driver's functions.
pub(crate) struct Call<'a> {
    driver: &'a Driver,
    /// `None` only while this thread lets others in.
    guard: Option<MutexGuard<'a, State>>,
    current: Handle<Context>,
}

impl Call<'_> {
    fn state(&mut self) -> &mut State {
        self.guard
            .get_or_insert_with(|| self.driver.0.acquire().unwrap_or_else(PoisonError::into_inner))
    }

    /// Lets other threads in, until the state is next used.
    fn unlock(&mut self) {
        self.guard = None;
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
}
