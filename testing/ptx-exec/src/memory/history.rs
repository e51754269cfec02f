//! The race detector: for every byte, the accesses that a later one could still race with.
//!
//! Two accesses race when they overlap, one writes, causality order does not relate them, and they
//! are not morally strong: both strong, of the same bytes, and each within the other's scope.

use std::ops::Range;

use smallvec::SmallVec;

use super::access::{Access, Action, Strength};
use super::signal::Signal;
use super::{CELL, cell_bytes, pieces};
use crate::order::Viewpoint;

const CELLS_PER_GROUP: usize = 32;
const GROUP: u64 = CELL * CELLS_PER_GROUP as u64;
const REGION: u64 = 64 << 10;
/// Bounds the cost of a word that every thread reads. It exceeds a read and a write per byte.
const MAX_ACCESSES: usize = 40;
/// How many threads of a block stand for all that made the same weak read. Two are enough for a
/// missing barrier, since the writer can be only one of them.
const WITNESSES: usize = 3;

#[derive(Default)]
pub(crate) struct Cell {
    accesses: SmallVec<[Access; 2]>,
    signals: Option<Box<SmallVec<[Signal; 2]>>>,
}

impl Cell {
    /// The error is an access that the new one races with.
    #[inline]
    fn record(&mut self, new: Access, view: Viewpoint<'_>) -> Result<(), Access> {
        let mut index = 0;
        while let Some(&old) = self.accesses.get(index) {
            if old.bytes & new.bytes != 0 {
                let conflicts = (old.writes() || new.writes()) && !new.morally_strong(&old);
                if conflicts
                    && !view.follows(old.actor, old.time)
                    && !self.observed_before(&old, view)
                {
                    return Err(old);
                }
                if new.supersedes(&old) && (conflicts || view.plainly_follows(old.actor, old.time))
                {
                    self.accesses[index].bytes &= !new.bytes;
                    if old.bytes & !new.bytes == 0 {
                        self.accesses.swap_remove(index);
                        continue;
                    }
                }
            }
            index += 1;
        }
        self.push(new);
        if new.writes()
            && new.strength == Strength::WEAK
            && let Some(signals) = &mut self.signals
        {
            signals.retain(|signal| signal.bytes & new.bytes == 0);
        }
        Ok(())
    }

    /// The commonest access by far, as whole blocks read the same state again and again.
    #[inline]
    fn record_weak_read(&mut self, new: Access, view: Viewpoint<'_>) -> Result<(), Access> {
        let (mut superseded, mut witnesses, mut oldest) = (None, 0, (new.time, 0));
        for (index, old) in self.accesses.iter().enumerate() {
            if old.bytes & new.bytes == 0 {
                continue;
            }
            if old.writes() {
                if !view.follows(old.actor, old.time) && !self.observed_before(old, view) {
                    return Err(*old);
                }
            } else if old.bytes == new.bytes && old.strength == Strength::WEAK {
                if view.plainly_follows(old.actor, old.time) {
                    superseded = Some(index);
                } else if old.actor.whole_block() == new.actor.whole_block() {
                    witnesses += 1;
                    oldest = oldest.min((old.time, index));
                }
            }
        }
        match superseded.or((witnesses >= WITNESSES).then_some(oldest.1)) {
            Some(index) => self.accesses[index] = new,
            None => self.push(new),
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, new: Access) {
        if self.accesses.len() >= MAX_ACCESSES {
            self.evict_for(&new);
        }
        self.accesses.push(new);
    }

    /// A strong write is also ordered before whatever follows a read that observed it.
    #[cold]
    fn observed_before(&self, write: &Access, view: Viewpoint<'_>) -> bool {
        let observes = |read: &&Access| {
            read.action == Action::Read
                && read.time > write.time
                && read.bytes & write.bytes != 0
                && read.morally_strong(write)
        };
        write.writes()
            && self.accesses.iter().filter(observes).any(|read| view.follows(read.actor, read.time))
    }

    /// Drops the oldest of the accesses most like the new one, so every block keeps a witness.
    #[cold]
    fn evict_for(&mut self, new: &Access) {
        let unlikeness = |old: &Access| {
            (
                old.writes() != new.writes(),
                old.bytes != new.bytes,
                old.actor.distance(new.actor),
                old.time,
            )
        };
        if let Some(victim) =
            (0..self.accesses.len()).min_by_key(|&index| unlikeness(&self.accesses[index]))
        {
            self.accesses.swap_remove(victim);
        }
    }

    #[inline]
    pub(crate) fn signal(&mut self, bytes: u16) -> Option<&mut Signal> {
        self.signals.as_mut()?.iter_mut().find(|signal| signal.bytes == bytes)
    }

    pub(crate) fn set_signal(&mut self, new: Signal) {
        let signals = self.signals.get_or_insert_default();
        signals.retain(|signal| signal.bytes & new.bytes == 0);
        signals.push(new);
    }
}

#[derive(Default)]
struct Region {
    /// Copies and fills, which would be slow to enter cell by cell.
    bulk: Vec<(Range<u64>, Access)>,
    /// Grown and allocated as kernels touch them.
    groups: Vec<Option<Box<[Cell; CELLS_PER_GROUP]>>>,
}

pub(crate) struct History {
    regions: Vec<Region>,
}

#[inline]
fn group_index(offset: u64) -> usize {
    (offset % REGION / GROUP) as usize
}

#[inline]
fn cell_index(offset: u64) -> usize {
    (offset % GROUP / CELL) as usize
}

impl Region {
    #[inline]
    fn cell(&mut self, offset: u64) -> &mut Cell {
        if self.groups.len() <= group_index(offset) {
            self.groups.resize_with(group_index(offset) + 1, || None);
        }
        &mut self.groups[group_index(offset)].get_or_insert_default()[cell_index(offset)]
    }

    #[inline]
    fn check_bulk(
        &self,
        range: &Range<u64>,
        new: &Access,
        view: Viewpoint<'_>,
    ) -> Result<(), Access> {
        let races = |(covered, old): &&(Range<u64>, Access)| {
            covered.start < range.end
                && range.start < covered.end
                && (old.writes() || new.writes())
                && !view.follows(old.actor, old.time)
        };
        self.bulk.iter().find(races).map_or(Ok(()), |racing| Err(racing.1))
    }
}

impl History {
    pub(crate) fn new(size: u64) -> Self {
        Self { regions: (0..size.div_ceil(REGION)).map(|_| Region::default()).collect() }
    }

    #[inline]
    pub(crate) fn cell(&mut self, offset: u64) -> &mut Cell {
        self.regions[(offset / REGION) as usize].cell(offset)
    }

    /// Records a thread's access. The error is an access that it races with.
    #[inline]
    pub(crate) fn record(
        &mut self,
        offset: u64,
        size: u64,
        new: Access,
        view: Viewpoint<'_>,
    ) -> Result<(), Access> {
        let region = &mut self.regions[(offset / REGION) as usize];
        region.check_bulk(&(offset..offset + size), &new, view)?;
        let cell = region.cell(offset);
        if new.strength == Strength::WEAK && !new.writes() {
            cell.record_weak_read(new, view)
        } else {
            cell.record(new, view)
        }
    }

    /// Records one side of a copy or a fill.
    pub(crate) fn record_bulk(
        &mut self,
        range: Range<u64>,
        new: Access,
        view: Viewpoint<'_>,
    ) -> Result<(), Access> {
        for part in pieces(range, REGION) {
            let region = &mut self.regions[(part.start / REGION) as usize];
            region.check_bulk(&part, &new, view)?;
            let with_cells = part.start
                ..part.end.min(part.start / REGION * REGION + region.groups.len() as u64 * GROUP);
            for piece in pieces(with_cells, GROUP).filter(|piece| !piece.is_empty()) {
                let Some(group) = &mut region.groups[group_index(piece.start)] else { continue };
                for bytes in pieces(piece, CELL) {
                    let access =
                        Access { bytes: cell_bytes(bytes.start, bytes.end - bytes.start), ..new };
                    let cell = &mut group[cell_index(bytes.start)];
                    cell.record(access, view)?;
                    // The region's list stands for it.
                    cell.accesses.pop();
                }
            }
            region.bulk.retain(|(covered, old)| {
                let inside = part.start <= covered.start && covered.end <= part.end;
                !(inside && new.supersedes(old) && view.follows(old.actor, old.time))
            });
            region.bulk.push((part, new));
        }
        Ok(())
    }
}
