//! Takes fused steps apart into a plain receive, local work and a plain send.

use super::expand;
use crate::ir::{Action, Draft};

/// Where a receive puts its chunks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Landing {
    /// In the step's destination, unless it has none or its source is there.
    Destination,
    /// In scratch of its own, so that the receive need wait for nothing but its data.
    Scratch,
}

pub(crate) fn unfuse(draft: &Draft, landing: Landing) -> Draft {
    expand(draft, |step, parts| {
        if !step.action.receives() {
            return;
        }
        let (src, dst) = (step.action.reads().next(), step.action.writes());
        let cell = |slot| draft.shape.cell(parts.rank, slot);
        // Runs that overlap only in part would race, so it is enough to compare their starts.
        let accumulates = src.map(cell) == dst.map(cell);
        let arrival = match dst {
            Some(dst) if landing == Landing::Destination && !accumulates => dst,
            _ => parts.fresh_scratch(),
        };
        parts.add(Action::Recv { dst: arrival });
        let result = dst.unwrap_or(arrival);
        if accumulates {
            parts.add(Action::Reduce { srcs: vec![arrival], dst: result });
        } else {
            if result != arrival {
                parts.add(Action::Copy { src: arrival, dst: result });
            }
            if let Some(src) = src {
                parts.add(Action::Reduce { srcs: vec![src], dst: result });
            }
        }
        if step.action.sends() {
            parts.add(Action::Send { src: result });
        }
    })
}
