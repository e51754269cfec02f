//! The ways in which the executor's scratch is not the buffer that a plan takes it for.

use super::document::{Document, Windows};
use super::program::{Action, Program};
use super::report::{Report, Space};
use crate::FindingKind;

/// With `reuse_resources`, a plan's scratch is laid out in this many bytes.
const SHARED_BYTES: u64 = 1 << 26;

const SAME_ALLOCATIONS: &str = "ranks find the second half of each other's scratch by their own, so \
    the input's allocation must be the same size on every rank, or at least `max_message_size`";

/// The first operation that uses a rank's scratch in each way.
#[derive(Clone, Copy, Default)]
struct Uses {
    packets: Option<usize>,
    /// Plain, by a block of its owner.
    own: Option<usize>,
    /// Plain, by a peer or a proxy. These take no notice of the two halves.
    foreign: Option<usize>,
    /// Of any rank's scratch, by this rank. It places that by its own number of chunks.
    acting: Option<usize>,
}

pub(super) fn check(
    document: &Document<'_>,
    program: &Program,
    windows: Option<Windows>,
    report: &mut Report,
) {
    let layout = &program.layout;
    let (mut uses, mut askew) = (vec![Uses::default(); document.gpus.len()], None);
    let mut sends_packets = false;
    for step in program.blocks.iter().flatten() {
        let Some(nth) = step.action.moved() else { continue };
        let operation = &report.operations[step.op];
        let (it, rank) = (&operation.moves[nth], operation.at.rank);
        for place in it.from.iter().chain(&it.to) {
            let owner = &mut uses[place.rank as usize];
            let is_own = place.rank == rank && matches!(step.action, Action::Move { .. });
            let first = match place.space {
                Space::Input | Space::Output => continue,
                Space::Scratch if is_own => &mut owner.own,
                Space::Scratch => &mut owner.foreign,
                Space::Packets => &mut owner.packets,
            };
            first.get_or_insert(step.op);
            uses[rank as usize].acting.get_or_insert(step.op);
            sends_packets |= place.space == Space::Packets && place.rank != rank;
            let [here, there] = [rank, place.rank].map(|rank| layout.length(rank, Space::Scratch));
            if place.space == Space::Packets && here != there {
                askew.get_or_insert((step.op, place.rank));
            }
        }
    }
    if sends_packets && layout.alternates && !document.reuse_resources {
        report.warn(SAME_ALLOCATIONS);
    }
    if let Some((op, peer)) = askew.filter(|_| layout.alternates && !document.reuse_resources) {
        let message = format!(
            "{} misses the second half of rank {peer}'s scratch, which is not as large as its own",
            report.name_of(op)
        );
        report.fault(FindingKind::Structure, &[op], message);
    }
    for (Uses { packets, own, foreign, acting }, gpu) in uses.into_iter().zip(&document.gpus) {
        match (foreign.filter(|_| layout.alternates), own) {
            (Some(foreign), Some(own)) => {
                let [first, second] = [foreign, own].map(|op| report.name_of(op));
                let message = format!(
                    "{first} always uses the first half of a double scratch buffer, but in every \
                     other call {second} uses the second"
                );
                report.fault(FindingKind::Structure, &[foreign, own], message);
            }
            (Some(op), None) => {
                report.doubt(&[op], "it ignores the halves of a double scratch buffer")
            }
            (None, _) => {}
        }
        if let (Some(packets), Some(plain)) = (packets, own.or(foreign)) {
            let reason = "it keeps plain data in scratch that also holds packets, where it may pass for a flag";
            report.doubt(&[plain, packets], reason);
        }
        let Some(op) = acting.or(packets).or(foreign).filter(|_| document.reuse_resources) else {
            continue;
        };
        let half = SHARED_BYTES >> u32::from(layout.alternates);
        let Some(room) = half.checked_div(gpu.scratch_chunks.0.into()) else {
            let message = format!(
                "with `reuse_resources`, {} places a peer's scratch by its own `scratch_chunks`, which is 0",
                report.name_of(op)
            );
            report.fault(FindingKind::Structure, &[op], message);
            continue;
        };
        let run = windows.map_or(1, |windows| u64::from(windows.num_chunks.0));
        if layout.chunk_bytes[1].saturating_mul(run) > room {
            let reason = format!(
                "with `reuse_resources`, scratch wraps around or overlaps once a chunk passes {} \
                 bytes, which `max_message_size` allows",
                room / run
            );
            report.doubt(&[op], reason);
        }
    }
}
