//! Makes communicators, from an id or from a parent.
//!
//! With a fallback, that makes its own first. Ringsmith then joins only if a plan suits the new
//! communicator, and its ranks learn of each other through the fallback, so they need no network of ours.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use ringsmith::{CudaCommunicator, UniqueId};
use ringsmith_runtime::internal::{EnvironmentPlans, host_id, ranks_per_node};

use crate::comm::{Comm, Stage};
use crate::environment::Meeting;
use crate::failure::{Failure, Outcome};
use crate::fallback::{NcclComm, Recipe};
use crate::rank::Rank;
use crate::step::{Step, Timing};
use crate::{Position, hash, leaving};

/// How a communicator is made.
pub(crate) enum Origin {
    Meeting(Meeting, Position),
    /// With a colour and a key.
    Split(Rank, Option<u64>, i64),
    Fallback(Box<Recipe>),
}

pub(crate) struct Joining {
    pub(crate) new: Unstarted,
    pub(crate) parent: Option<Arc<Comm>>,
    pub(crate) origin: Origin,
}

/// A communicator that fails if this is dropped before it has started, as with its group.
pub(crate) struct Unstarted(pub(crate) Arc<Comm>);

impl Unstarted {
    fn settle(&self, outcome: &Outcome) {
        let state = &mut *self.0.state();
        if state.stage == Stage::Starting {
            (state.stage, state.failure) = (Stage::Running, outcome.clone().err());
        }
    }
}

impl Drop for Unstarted {
    fn drop(&mut self) {
        self.settle(&Err(Failure::usage(
            "the communicator was never made, since its group failed",
        )));
    }
}

/// The ranks of one communicator that a group makes.
#[derive(Clone)]
struct Siblings {
    count: usize,
    /// Where they meet if they are all its ranks.
    meeting: Meeting,
}

pub(crate) fn steps(joinings: Vec<Joining>) -> Outcome<Vec<Step>> {
    let mut cliques = HashMap::<u64, Siblings>::new();
    for Joining { new, .. } in &joinings {
        match cliques.entry(new.0.clique) {
            Entry::Occupied(mut known) => known.get_mut().count += 1,
            Entry::Vacant(first) => {
                _ = first.insert(Siblings { count: 1, meeting: Meeting::here()? })
            }
        }
    }
    let step = |joining: Joining| {
        let siblings = cliques[&joining.new.0.clique].clone();
        let comm = joining.parent.clone().unwrap_or_else(|| joining.new.0.clone());
        Step::new(comm, Timing::BeforeCalls, move || joining.run(&siblings))
    };
    Ok(joinings.into_iter().map(step).collect())
}

impl Joining {
    fn run(self, siblings: &Siblings) -> Outcome {
        let comm = &self.new.0;
        let made = match (self.origin, &comm.nccl) {
            (Origin::Meeting(meeting, position), _) => join(comm, &meeting, position),
            (Origin::Split(parent, color, key), _) => parent
                .split(color, key)
                .map(|child| child.into_iter().for_each(|child| comm.adopt(child)))
                .map_err(Failure::from),
            (Origin::Fallback(recipe), nccl) => nccl.iter().try_for_each(|nccl| {
                let parent = self.parent.as_ref().and_then(|parent| parent.nccl.as_ref());
                let position = nccl.make(&recipe, parent)?;
                position.map_or(Ok(()), |position| join_if_suited(comm, nccl, position, siblings))
            }),
        };
        let outcome = made.and_then(|()| comm.check_not_aborted());
        if outcome.is_err() {
            let _ = leaving::abort(comm)();
        }
        leaving::leave_at_exit();
        self.new.settle(&outcome);
        outcome
    }
}

fn join(comm: &Comm, meeting: &Meeting, Position { rank, ranks }: Position) -> Outcome {
    let invitation = meeting.invitation(rank, ranks)?.with_cancellation(comm.is_aborted.clone());
    comm.adopt(CudaCommunicator::join_on_gpu(comm.gpu(), &invitation)?);
    Ok(())
}

fn join_if_suited(
    comm: &Comm,
    nccl: &NcclComm,
    position: Position,
    siblings: &Siblings,
) -> Outcome {
    let Position { rank, ranks } = position;
    comm.state().position = Some(position);
    let plans = comm.state().plans.clone();
    plans.iter().filter(|_| rank == 0).for_each(|plans| plans.report_at_the_end());
    if let Some(plans) = plans.filter(|plans| plans.suit(ranks, None)) {
        let (meeting, ranks_per_node) = match siblings.count == ranks {
            true => (siblings.meeting.clone(), ranks),
            false => introduce(comm, nccl, position, &plans)?,
        };
        if plans.suit(ranks, Some(ranks_per_node)) {
            return join(comm, &meeting, position);
        }
    }
    tracing::info!(rank, ranks, "no plan suits a communicator, so it belongs wholly to NCCL");
    Ok(())
}

/// What each rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    plans: u64,
    host: u64,
    /// Rank 0's, or zeros if it could not make one.
    id: [u8; 32],
}

/// Returns where the ranks meet, and how many are on each host.
fn introduce(
    comm: &Comm,
    nccl: &NcclComm,
    position: Position,
    plans: &EnvironmentPlans,
) -> Outcome<(Meeting, usize)> {
    let meeting = (position.rank == 0).then(Meeting::anywhere).transpose();
    let id = meeting.iter().flatten().next().map_or([0; _], |it| it.id.to_bytes());
    let own = Introduction { plans: plans.fingerprint(), host: hash(host_id()?), id };
    let all = nccl.exchange(&comm.context, position, own)?;
    meeting?;
    if let Some(other) = all.iter().position(|it| it.plans != all[0].plans) {
        let message = format!("RINGSMITH_PLANS gives rank {other} other plans than rank 0");
        return Err(Failure::usage(message));
    }
    if all[0].id == [0; _] {
        return Err(Failure::usage("rank 0 could not make an id, and its own error says why"));
    }
    let hosts = Vec::from_iter(all.iter().map(|it| it.host));
    Ok((Meeting::at(UniqueId::from_bytes(all[0].id)), ranks_per_node(&hosts)))
}
