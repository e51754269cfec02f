//! Sinks local work into the reduction that follows it.
//!
//! A local copy and then a remote reduce into the copy become one receive-reduce-copy that reads
//! the original. Local reduces into the same chunks become one reduce with several sources.

use super::hazards::ChunkTable;
use super::{Operation, Run};
use crate::error::Site;
use crate::ir::{Action, Rank};
use crate::shape::{MAX_SOURCES, Shape};

/// An operation as the rank that it writes to sees it.
pub(super) struct Task {
    pub(super) rank: Rank,
    pub(super) action: Action,
    pub(super) count: u32,
    /// What another rank sends, if the action receives.
    pub(super) remote: Option<Run>,
    pub(super) site: Site,
}

impl From<Operation> for Task {
    fn from(operation: Operation) -> Self {
        let (src, dst) = (operation.src.slot, operation.dst.slot);
        let remote = (operation.src.rank != operation.dst.rank).then_some(operation.src);
        let action = match (remote, operation.reduces) {
            (None, false) => Action::Copy { src, dst },
            (None, true) => Action::Reduce { srcs: vec![src], dst },
            (Some(_), false) => Action::Recv { dst },
            (Some(_), true) => Action::RecvReduceCopy { src: dst, dst },
        };
        Self {
            rank: operation.dst.rank,
            action,
            count: operation.count,
            remote,
            site: operation.site,
        }
    }
}

/// Positions in the list of tasks.
#[derive(Clone, Copy, Default)]
struct Latest {
    write: Option<u32>,
    access: Option<u32>,
}

pub(super) fn merge(shape: Shape, operations: Vec<Operation>) -> Vec<Task> {
    let mut latest = ChunkTable::<Latest>::new(shape);
    let mut tasks: Vec<Option<Task>> = Vec::with_capacity(operations.len());
    for operation in operations {
        let mut task = Task::from(operation);
        if let Some((absorbed, action)) = absorb(&task, &tasks, &mut latest) {
            tasks[absorbed] = None;
            task.action = action;
        }
        let this = Some(tasks.len() as u32);
        let local_reads = task.action.reads().map(|slot| Run { rank: task.rank, slot });
        for Run { rank, slot } in local_reads.chain(task.remote) {
            latest.run(rank, slot, task.count).iter_mut().for_each(|chunk| chunk.access = this);
        }
        let written = latest.run(task.rank, operation.dst.slot, task.count);
        written.fill(Latest { write: this, access: this });
        tasks.push(Some(task));
    }
    tasks.into_iter().flatten().collect()
}

/// The earlier task that `task` can take over, and the action that then does the work of both.
fn absorb(
    task: &Task,
    tasks: &[Option<Task>],
    latest: &mut ChunkTable<Latest>,
) -> Option<(usize, Action)> {
    let dst = task.action.writes()?;
    let position = latest.run(task.rank, dst, 1)[0].write?;
    let earlier = tasks[position as usize].as_ref()?;
    if earlier.action.writes() != Some(dst) || earlier.count != task.count {
        return None;
    }
    let (delayed_reads, merged) = match (&earlier.action, &task.action) {
        (Action::Copy { src, .. }, Action::RecvReduceCopy { .. }) => {
            (std::slice::from_ref(src), Action::RecvReduceCopy { src: *src, dst })
        }
        (Action::Reduce { srcs: first, .. }, Action::Reduce { srcs: then, .. })
            if first.len() < MAX_SOURCES && !then.contains(&dst) =>
        {
            (&first[..], Action::Reduce { srcs: [&first[..], then].concat(), dst })
        }
        _ => return None,
    };
    let result_unseen =
        latest.run(task.rank, dst, task.count).iter().all(|chunk| chunk.access == Some(position));
    let sources_unchanged = delayed_reads.iter().all(|&src| {
        latest.run(task.rank, src, task.count).iter().all(|chunk| chunk.write < Some(position))
    });
    (result_unseen && sources_unchanged).then_some((position as usize, merged))
}
