//! Keeps a small file that claims huge buffers from costing much memory or time.

use crate::ir::{Buffer, Draft};
use crate::{Collective, Error, ErrorKind, Finding, FindingKind, Plan};

/// Up to this many chunks in all buffers, the verifier is quick, and has more to say.
const MAX_UNSCREENED_CHUNKS: usize = 1 << 22;

/// Verifies a plan that was read from a file.
pub(super) fn verify(mut draft: Draft) -> Result<Plan, Error> {
    let chunks: usize = draft.ranks.iter().map(|rank| draft.shape.cell_count(rank.scratch)).sum();
    if chunks <= MAX_UNSCREENED_CHUNKS {
        return Plan::verify(draft);
    }
    let writes = draft.all_steps().filter(|step| step.action.writes().is_some());
    let (written, needed) =
        (writes.map(|step| step.count as usize).sum::<usize>(), least_writes(&draft));
    if written < needed {
        let message =
            format!("the steps write {written} chunks in all, but the results need {needed}");
        let finding = Finding::of_file(FindingKind::Result, message.clone(), Vec::new());
        return Err(Error::new(ErrorKind::Faulty, message).with_findings(vec![finding]));
    }
    for rank in &mut draft.ranks {
        let ends = rank.blocks.iter().flat_map(|block| &block.steps).flat_map(|step| {
            let runs = step.action.slots().filter(|slot| slot.buffer == Buffer::Scratch);
            runs.map(|slot| slot.index.saturating_add(step.count))
        });
        rank.scratch = rank.scratch.min(ends.max().unwrap_or(0));
    }
    Plan::verify(draft)
}

/// No sound plan writes fewer chunks.
fn least_writes(draft: &Draft) -> usize {
    let (shape, collective) = (draft.shape, draft.shape.collective());
    let outputs = shape.all_ranks().filter(|&rank| shape.has_output(rank)).count();
    // In place, a rank's own share may be right from the start.
    let shares_in_place = match collective {
        Collective::Custom => return 0,
        _ if !shape.in_place() || (collective.reduces() && shape.ranks() > 1) => 0,
        Collective::Broadcast | Collective::Scatter => 1,
        _ => outputs,
    };
    (outputs * shape.output_shares() - shares_in_place) * shape.chunks()
}
