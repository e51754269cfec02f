//! A thread's group. Work waits in it until its outermost end, and work outside one is a group by itself.

use std::cell::RefCell;
use std::sync::Arc;

use crate::abi::Status;
use crate::call::Call;
use crate::comm::Comm;
use crate::failure::{Failure, Outcome, contain};
use crate::fallback::Library;
use crate::joining::{self, Joining};
use crate::launch::launch;
use crate::step::{self, Step, Timing};

thread_local!(static OPEN: RefCell<Option<Open>> = const { RefCell::new(None) });

#[derive(Default)]
struct Open {
    /// How many more ends there are to come before the last.
    nested: usize,
    work: Work,
    /// The first error in it, after which nothing of it is launched.
    failure: Option<Failure>,
    /// The fallback, once it has a group open for functions that are handed straight to it.
    forwarded: Option<&'static Library>,
}

#[derive(Default)]
pub(crate) struct Work {
    pub(crate) joinings: Vec<Joining>,
    pub(crate) steps: Vec<Step>,
    pub(crate) calls: Vec<Call>,
}

/// `None` outside a group. A thread that is ending, as in the destructor of a static, is in none.
fn with_open<T>(change: impl FnOnce(&mut Open) -> T) -> Option<T> {
    OPEN.try_with(|open| open.borrow_mut().as_mut().map(change)).ok().flatten()
}

pub(crate) fn start() -> Outcome {
    if with_open(|open| open.nested += 1).is_none() {
        let opened = OPEN.try_with(|open| open.replace(Some(Open::default())));
        opened.map_err(|_| Failure::usage("a thread that is ending cannot start a group"))?;
    }
    Ok(())
}

/// Has `add` check some work, which is then done or kept for the group's end.
pub(crate) fn submit(add: impl FnOnce(&mut Work) -> Outcome) -> Outcome<Status> {
    let mut work = Work::default();
    contain(|| add(&mut work)).inspect_err(spoil)?;
    let kept = with_open(|open| {
        open.work.joinings.append(&mut work.joinings);
        open.work.steps.append(&mut work.steps);
        open.work.calls.append(&mut work.calls);
    });
    kept.map_or_else(|| work.run(), |()| Ok(Status::SUCCESS))
}

/// Has the group end with `failure`, if there is a group.
pub(crate) fn spoil(failure: &Failure) {
    with_open(|open| _ = open.failure.get_or_insert_with(|| failure.clone()));
}

/// Comes before a function is handed to the fallback, so that it finds itself in a group if the caller is.
pub(crate) fn extend_to(library: &'static Library) -> Outcome {
    match with_open(|open| open.forwarded.replace(library)) {
        Some(None) => library.start_group(),
        Some(Some(_)) | None => Ok(()),
    }
}

pub(crate) fn end() -> Outcome<Status> {
    let leave = |open: &mut Open| open.nested.checked_sub(1).map(|nested| open.nested = nested);
    let left = with_open(leave).ok_or_else(|| Failure::usage("no group has been started"))?;
    let Some(open) = left.is_none().then(|| OPEN.take()).flatten() else {
        return Ok(Status::SUCCESS);
    };
    let Open { mut work, failure, forwarded, .. } = open;
    let forwarded = forwarded.map_or(Ok(Status::SUCCESS), Library::end_group);
    match failure.map_or(forwarded, Err) {
        Ok(Status::SUCCESS) => work.run(),
        Ok(in_progress) => work.run().map(|_| in_progress),
        Err(failure) => {
            work.steps.retain(|step| step.timing == Timing::Last);
            step::take_all(work.steps).and(Err(failure))
        }
    }
}

impl Work {
    fn run(mut self) -> Outcome<Status> {
        self.steps.splice(..0, joining::steps(std::mem::take(&mut self.joinings))?);
        if !self.belongs_in_background() {
            return self.finish().map(|()| Status::SUCCESS);
        }
        let background = Background::begin(self.comms());
        step::spawn(move || background.end(&contain(|| self.finish())))?;
        Ok(Status::IN_PROGRESS)
    }

    fn comms(&self) -> impl Iterator<Item = &Arc<Comm>> {
        self.steps.iter().map(|step| &step.comm).chain(self.calls.iter().map(|call| &call.comm))
    }

    /// Whether it may wait for a peer, and its caller must be able to give up on that.
    fn belongs_in_background(&self) -> bool {
        (!self.steps.is_empty() || self.calls.iter().any(|call| call.needs_background))
            && self.comms().all(|comm| !comm.is_blocking)
            && self.steps.iter().all(|step| step.timing != Timing::Last)
            && self.calls.iter().all(|call| !call.stream.is_per_thread())
    }

    fn finish(self) -> Outcome {
        let (before, after) =
            self.steps.into_iter().partition(|it| it.timing == Timing::BeforeCalls);
        let launched = step::take_all(before).and_then(|()| launch(self.calls));
        launched.and(step::take_all(after))
    }
}

/// Its communicators are in progress for as long as it lives.
struct Background(Vec<Arc<Comm>>);

impl Background {
    fn begin<'a>(comms: impl Iterator<Item = &'a Arc<Comm>>) -> Self {
        Self(comms.inspect(|comm| comm.state().in_background += 1).cloned().collect())
    }

    fn end(self, outcome: &Outcome) {
        let Err(failure) = outcome else { return };
        self.0
            .iter()
            .for_each(|comm| _ = comm.state().failure.get_or_insert_with(|| failure.clone()));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.iter().for_each(|comm| comm.state().in_background -= 1);
    }
}
