//! What a communicator would choose, for tools that run a group instead.

use ringsmith_compiler::{Collective, DataType, Error};

use crate::policy::Machine;
use crate::selection::{Choice, Chooser, JobKind, TuningTable};
use crate::{Host, Request};

/// Chooses for a group as a communicator of its ranks would, with the environment's table.
pub struct Adviser {
    /// It has only built-ins, which are the same on any backend.
    chooser: Chooser<Host>,
    ranks: usize,
}

impl Adviser {
    /// For so many ranks within this process.
    pub fn new(machine: Machine, ranks: usize) -> Result<Self, Error> {
        let mut chooser = Chooser::new(machine, ranks);
        chooser.set_table(TuningTable::from_env(JobKind::new(machine, ranks, true))?);
        Ok(Self { chooser, ranks })
    }

    /// As [`Communicator::request`](crate::Communicator::request) gives it, on registered buffers.
    pub fn request(&self, collective: Collective, count: usize, of: DataType) -> Request<'static> {
        Request { registered: true, ..Request::new(collective, count, of, self.ranks) }
    }

    /// What the call would run.
    pub fn choice(&mut self, request: &Request<'_>) -> Result<Choice, Error> {
        self.chooser.choice(request)
    }
}

impl std::fmt::Debug for Adviser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Adviser({} ranks)", self.ranks)
    }
}
