//! What a communicator's calls choose from, and what they would choose.

use ringsmith_compiler::{Collective, Error, ErrorKind};
use ringsmith_topology::Topology;

use crate::backend::Executor;
use crate::policy::Machine;
use crate::selection::{Chooser, Collection, Explanation};
use crate::{Backend, Communicator, Element, Request};

impl<B: Backend> Communicator<B> {
    /// What selection needs to know about it.
    #[doc(hidden)]
    pub fn machine(&self) -> Result<Machine, Error> {
        self.engine.claim().map(|engine| engine.executor.machine())
    }

    /// How its ranks are linked, if `RINGSMITH_TOPOLOGY` says or it has found that out from its GPUs.
    pub fn topology(&self) -> Result<Option<Topology>, Error> {
        self.engine.claim().map(|engine| engine.algorithms.topology().map(|it| it.topology.clone()))
    }

    pub(crate) fn with_chooser<T>(
        &self,
        step: impl FnOnce(&mut Chooser<B>) -> T,
    ) -> Result<T, Error> {
        let mut engine = self.engine.claim()?;
        if engine.executor.has_started_collectives() {
            let message = "the algorithms cannot change until the started collectives have ended";
            return Err(Error::new(ErrorKind::InvalidUsage, message));
        }
        engine.executor.forget_choices();
        Ok(step(&mut engine.algorithms))
    }

    /// The algorithms that calls choose from: at first, the built-ins and those of `RINGSMITH_PLANS`.
    pub fn algorithms(&self) -> Result<Collection<B>, Error> {
        self.engine.claim().map(|engine| engine.algorithms.collection().clone())
    }

    /// Replaces the algorithms that calls choose from, and drops all that was built from them. It
    /// waits for no other rank, but all must give the same ones between the same two calls, and
    /// not while a collective that was started is under way.
    ///
    /// The plans of `RINGSMITH_PLANS` are added at the end, unless their names are taken.
    pub fn set_algorithms(&self, algorithms: Collection<B>) -> Result<(), Error> {
        self.with_chooser(|chooser| chooser.set_collection(algorithms))
    }

    /// Drops the cached contexts of native algorithms. Their `init` does not run again.
    pub fn reset_algorithms(&self) -> Result<(), Error> {
        self.engine.claim().map(|mut engine| engine.algorithms.reset_natives())
    }

    /// What selection would see of an out-of-place sum with root 0, on buffers that count as
    /// registered only if all ranks are in this process, and on one GPU if any. `count` is NCCL's.
    /// Set its fields to ask about another call.
    pub fn request<T: Element>(&self, collective: Collective, count: usize) -> Request<'static> {
        Request {
            registered: self.exposes_any_buffer,
            ranks_per_node: self.job.ranks_per_node(),
            ..Request::new(collective, count, T::DATA_TYPE, self.ranks())
        }
    }

    /// Which algorithm a call would run, and why not each of the others. One rank may ask alone.
    ///
    /// On GPUs, selection sees of the buffers only what the request's options declare, as in a call.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if no call on this communicator could be the request. That a call would
    /// fail is no error here: [`Explanation::chosen`] has that.
    pub fn explain(&self, request: &Request<'_>) -> Result<Explanation, Error> {
        if (request.ranks, request.ranks_per_node) != (self.ranks(), self.job.ranks_per_node()) {
            return Err(Error::invalid("the request is for another communicator"));
        }
        self.engine.claim()?.algorithms.explain(request)
    }
}
