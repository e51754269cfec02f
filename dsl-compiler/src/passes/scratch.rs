//! Packs a rank's scratch, reusing chunks wherever that needs no further dependence.

use super::dependences::Dependences;
use crate::ir::{BlockId, Buffer, Slot, Step};

/// How many of the most recently freed places are tried for each segment.
const MAX_CANDIDATES: usize = 32;

/// Chunks that must stay side by side, because runs overlap them.
struct Segment {
    start: u32,
    end: u32,
    /// The steps that are the first to write one of its chunks. All other uses follow these.
    first_writes: Vec<usize>,
    /// Each block's last step that uses it.
    last_uses: Vec<(BlockId, usize)>,
    placed_at: u32,
}

/// Chunks of the packed scratch, and the segment that was last in them.
#[derive(Clone, Copy)]
struct Place {
    start: u32,
    length: u32,
    tenant: usize,
}

/// Renumbers the scratch of `steps`, which are in running order, and returns how much they need.
pub(super) fn reuse(steps: &mut [Step], dependences: &mut Dependences) -> u32 {
    let mut segments = segments(steps);
    if segments.is_empty() {
        return 0;
    }
    note_uses(&mut segments, steps, dependences);
    let size = pack(&mut segments, dependences);
    for step in steps {
        step.action = step.action.map_slots(|slot| match slot.buffer {
            Buffer::Scratch => {
                let segment = &segments[segment_of(&segments, slot)];
                Buffer::Scratch.at(slot.index - segment.start + segment.placed_at)
            }
            _ => slot,
        });
    }
    size
}

fn in_scratch(step: &Step) -> impl Iterator<Item = Slot> {
    step.action.slots().filter(|slot| slot.buffer == Buffer::Scratch)
}

fn segments(steps: &[Step]) -> Vec<Segment> {
    let mut runs = Vec::new();
    for step in steps {
        runs.extend(in_scratch(step).map(|slot| (slot.index, slot.index + step.count)));
    }
    runs.sort_unstable();
    let mut segments: Vec<Segment> = Vec::new();
    for (start, end) in runs {
        match segments.last_mut() {
            Some(last) if start < last.end => last.end = last.end.max(end),
            _ => {
                let (first_writes, last_uses) = (Vec::new(), Vec::new());
                segments.push(Segment { start, end, first_writes, last_uses, placed_at: 0 });
            }
        }
    }
    segments
}

fn segment_of(segments: &[Segment], slot: Slot) -> usize {
    segments.partition_point(|segment| segment.end <= slot.index)
}

fn note_uses(segments: &mut [Segment], steps: &[Step], dependences: &Dependences) {
    let mut is_used = vec![false; segments.last().map_or(0, |last| last.end as usize)];
    for (position, step) in steps.iter().enumerate() {
        for slot in in_scratch(step) {
            let segment = &mut segments[segment_of(segments, slot)];
            let chunks = &mut is_used[slot.index as usize..][..step.count as usize];
            if chunks.contains(&false) {
                chunks.fill(true);
                segment.first_writes.push(position);
            }
            segment.last_uses.push((dependences.place(position).block, position));
        }
    }
    for Segment { last_uses, .. } in segments {
        last_uses.sort_unstable_by(|a, b| b.cmp(a));
        last_uses.dedup_by_key(|&mut (block, _)| block);
    }
}

fn pack(segments: &mut [Segment], dependences: &mut Dependences) -> u32 {
    let uses = |segment: &Segment| Vec::from_iter(segment.last_uses.iter().map(|&(_, step)| step));
    let mut order = Vec::from_iter(0..segments.len());
    order.sort_by_key(|&at| segments[at].first_writes[0]);
    let (mut size, mut free) = (0, Vec::<Place>::new());
    // By the tenant's last step.
    let mut occupied = std::collections::BTreeMap::<(usize, usize), Place>::new();
    for at in order {
        let Segment { start, end, ref first_writes, .. } = segments[at];
        let length = end - start;
        while let Some(entry) =
            occupied.first_entry().filter(|entry| entry.key().0 < first_writes[0])
        {
            free.push(entry.remove());
        }
        // A place at the end can grow.
        let fits = |&place: &usize| {
            free[place].length >= length || free[place].start + free[place].length == size
        };
        let recent = (0..free.len()).rev().take(MAX_CANDIDATES);
        let mut candidates = Vec::from_iter(
            recent.filter(fits).map(|place| (place, uses(&segments[free[place].tenant]))),
        );
        for &write in first_writes {
            let Some(&oldest) = candidates.iter().flat_map(|(_, uses)| uses).min() else { break };
            let is_over = dependences.over_before(write, oldest);
            candidates.retain(|(_, uses)| uses.iter().all(|&step| is_over(step)));
        }
        let best = candidates
            .iter()
            .map(|&(place, _)| place)
            .min_by_key(|&place| free[place].length.abs_diff(length));
        let start = best.map_or(size, |place| free[place].start);
        match best {
            Some(place) if free[place].length > length => {
                free[place] = Place {
                    start: start + length,
                    length: free[place].length - length,
                    ..free[place]
                };
            }
            Some(place) => drop(free.remove(place)),
            None => {}
        }
        size = size.max(start + length);
        segments[at].placed_at = start;
        let last_step = uses(&segments[at]).into_iter().max().unwrap_or(0);
        occupied.insert((last_step, at), Place { start, length, tenant: at });
    }
    size
}
