//! Steps in a communicator's life, such as joining or splitting, for which ranks wait for each other.
//!
//! One thread may drive several ranks in a group, so each rank's steps get a thread of their own.

use std::sync::Arc;

use crate::comm::Comm;
use crate::failure::{Failure, Outcome, contain};

type Work = Box<dyn FnOnce() -> Outcome + Send>;

/// Where a step goes in its group.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    BeforeCalls,
    AfterCalls,
    /// Its handle has gone, so it is taken even if its group fails, and never in the background.
    Last,
}

pub(crate) struct Step {
    pub(crate) comm: Arc<Comm>,
    pub(crate) timing: Timing,
    work: Work,
}

impl Step {
    /// `work` runs with the communicator's GPU current.
    pub(crate) fn new(
        comm: Arc<Comm>,
        timing: Timing,
        work: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Self {
        Self { comm, timing, work: Box::new(work) }
    }

    fn take(self) -> Outcome {
        // A rank whose context has failed must still be able to leave.
        let _context = self.comm.enter();
        contain(self.work)
    }
}

/// Returns the first failure, once all have been taken.
pub(crate) fn take_all(steps: Vec<Step>) -> Outcome {
    let mut by_rank = Vec::<Vec<Step>>::new();
    for step in steps {
        match by_rank.iter_mut().find(|own| Arc::ptr_eq(&own[0].comm, &step.comm)) {
            Some(own) => own.push(step),
            None => by_rank.push(vec![step]),
        }
    }
    let in_turn = |steps: Vec<Step>| steps.into_iter().map(Step::take).fold(Ok(()), Result::and);
    let Some(own) = by_rank.pop() else { return Ok(()) };
    let threads = by_rank.into_iter().map(|steps| spawn(move || in_turn(steps)));
    let threads = threads.collect::<Outcome<Vec<_>>>()?;
    let own = in_turn(own);
    let join = |thread: std::thread::JoinHandle<Outcome>| {
        contain(|| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    };
    threads.into_iter().map(join).fold(Ok(()), Result::and).and(own)
}

pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Outcome<std::thread::JoinHandle<T>> {
    let thread = std::thread::Builder::new().name("ringsmith-nccl".into());
    thread.spawn(work).map_err(|error| Failure::system("start a thread", &error))
}
