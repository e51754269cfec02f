//! What an `ncclComm_t` stands for: a rank of Ringsmith's, one of the fallback's, or both.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use ringsmith::cudarc::driver::CudaContext;
use ringsmith::{AbortHandle, CudaCommunicator};
use ringsmith_runtime::internal::{CurrentContext, EnvironmentPlans, bind, open_gpu};

use crate::abi::Status;
use crate::failure::{Failure, Outcome};
use crate::fallback::{Library, NcclComm};
use crate::rank::{OnGpu, Rank};
use crate::reduction::Operators;
use crate::registrations::Registrations;
use crate::streams::StreamOrder;
use crate::{Position, lock};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Starting,
    Running,
    Finalized,
    /// Its rank has left as the process exits, but the program's destructors may still end it.
    Exiting,
}

pub(crate) struct Comm {
    /// Tells its ranks in this process from those of other communicators.
    pub(crate) clique: u64,
    pub(crate) is_blocking: bool,
    pub(crate) is_aborted: Arc<AtomicBool>,
    pub(crate) nccl: Option<NcclComm>,
    state: Mutex<State>,
    pub(crate) order: OnGpu<StreamOrder>,
    pub(crate) context: OnGpu<Arc<CudaContext>>,
}

/// Nobody waits or calls the driver while holding it, since a watchdog needs it too.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) stage: Stage,
    /// That of a split is known only once it has started.
    pub(crate) position: Option<Position>,
    /// That of its start, or of work in the background.
    pub(crate) failure: Option<Failure>,
    /// How many groups with its work are in the background.
    pub(crate) in_background: usize,
    pub(crate) registrations: Registrations,
    pub(crate) rank: Option<Rank>,
    /// Asks about the rank without keeping it.
    watch: Option<AbortHandle>,
    /// What decides between the two, if there is a fallback.
    pub(crate) plans: Option<Arc<EnvironmentPlans>>,
    pub(crate) operators: Operators,
    /// Hashes of calls that it has made, unless it is blocking.
    pub(crate) repeated: HashSet<u64>,
    pub(crate) children: u64,
}

impl State {
    fn failure(&self) -> Option<Failure> {
        self.failure.clone().or_else(|| Some(self.watch.as_ref()?.failure()?.into()))
    }

    pub(crate) fn is_in_progress(&self) -> bool {
        self.failure.is_none() && (self.stage == Stage::Starting || self.in_background > 0)
    }

    pub(crate) fn check_settled(&self) -> Outcome {
        match self.is_in_progress() {
            true => Err(Failure::argument(
                "the communicator is not ready: end its group, and wait until ncclCommGetAsyncError \
                 no longer gives ncclInProgress",
            )),
            false => Ok(()),
        }
    }

    /// Takes Ringsmith's side out of it. What becomes of that is no longer reported.
    pub(crate) fn take_rank(&mut self) -> Option<Rank> {
        self.watch = None;
        self.rank.take()
    }
}

impl Comm {
    pub(crate) fn new(gpu: usize, clique: u64, is_blocking: bool) -> Outcome<Arc<Self>> {
        let library = Library::get()?;
        let plans = if library.is_some() { EnvironmentPlans::load()? } else { None };
        let context = OnGpu::new(open_gpu(gpu)?);
        let _context = CurrentContext::save()?;
        let is_aborted = Arc::<AtomicBool>::default();
        Ok(Arc::new(Self {
            clique,
            is_blocking,
            nccl: library.map(|library| NcclComm::new(library, is_aborted.clone())),
            is_aborted,
            state: Mutex::new(State { plans, ..State::default() }),
            order: OnGpu::new(StreamOrder::new(&context)?),
            context,
        }))
    }

    pub(crate) fn gpu(&self) -> usize {
        self.context.ordinal()
    }

    /// Makes its GPU the thread's, until the result is dropped.
    pub(crate) fn enter(&self) -> Outcome<CurrentContext> {
        let earlier = CurrentContext::save()?;
        Ok(bind(&self.context).map(|()| earlier)?)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Its state, if it takes calls.
    pub(crate) fn running(&self) -> Outcome<MutexGuard<'_, State>> {
        let state = self.state();
        state.check_settled()?;
        match state.failure() {
            Some(failure) => Err(failure),
            None if state.stage == Stage::Finalized => {
                Err(Failure::usage("the communicator has been finalized"))
            }
            None if state.stage == Stage::Exiting => Err(Failure::usage("the process is exiting")),
            None => Ok(state),
        }
    }

    pub(crate) fn position(&self) -> Outcome<Position> {
        let known = self.state().position;
        known.map_or_else(|| Ok(self.running()?.position.unwrap_or_default()), Ok)
    }

    pub(crate) fn adopt(&self, joined: CudaCommunicator) {
        let state = &mut *self.state();
        state.position = Some(Position { rank: joined.rank(), ranks: joined.ranks() });
        (state.watch, state.rank) =
            (Some(joined.abort_handle()), Some(Arc::new(OnGpu::new(joined))));
    }

    pub(crate) fn check_not_aborted(&self) -> Outcome {
        match self.is_aborted.load(Relaxed) {
            true => Err(Failure::aborted()),
            false => Ok(()),
        }
    }

    /// What `ncclCommGetAsyncError` gives. Like NCCL's, it never calls the driver.
    pub(crate) fn status(&self) -> Outcome<Status> {
        let state = self.state();
        if state.is_in_progress() {
            return Ok(Status::IN_PROGRESS);
        }
        state.failure().map_or(Ok(()), Err)?;
        drop(state);
        self.nccl.as_ref().map_or(Ok(Status::SUCCESS), NcclComm::status)
    }
}
