//! Gives out places in a job's shared memory. All ranks ask alike, and so each works them out alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::shared::PAGE;

pub(super) struct Space {
    end: u64,
    /// The gaps before that, by their starts. None touches another or the end.
    gaps: BTreeMap<u64, u64>,
    leases: Vec<(Range<u64>, Arc<AtomicBool>)>,
}

/// A place that is given out again, once all ranks have [ended](Self::end) their leases of it.
pub(crate) struct Lease {
    pub(crate) offset: u64,
    has_ended: Arc<AtomicBool>,
}

impl Lease {
    /// This rank no longer touches the place. The last of a host must have left it as zeros.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, Release);
    }
}

impl Space {
    pub(super) fn starting_at(start: u64) -> Self {
        Self { end: start, gaps: BTreeMap::new(), leases: Vec::new() }
    }

    /// For good.
    pub(super) fn reserve(&mut self, bytes: usize) -> Range<u64> {
        let bytes = (bytes as u64).saturating_add(PAGE - 1) / PAGE * PAGE;
        let fitting = self.gaps.iter().filter(|&(start, end)| end - start >= bytes);
        let Some((&start, &end)) = fitting.min_by_key(|&(start, end)| end - start) else {
            let start = self.end;
            self.end = start.saturating_add(bytes);
            return start..self.end;
        };
        self.gaps.remove(&start);
        self.gaps.extend((start + bytes < end).then_some((start + bytes, end)));
        start..start + bytes
    }

    pub(super) fn lease(&mut self, bytes: usize) -> Lease {
        let (place, has_ended) = (self.reserve(bytes), Arc::<AtomicBool>::default());
        self.leases.push((place.clone(), has_ended.clone()));
        Lease { offset: place.start, has_ended }
    }

    /// A bit for each lease, which is set if this rank has ended it.
    pub(super) fn ended(&self) -> Vec<u8> {
        let byte = |leases: &[(_, Arc<AtomicBool>)]| {
            leases
                .iter()
                .rfold(0, |byte, (_, has_ended)| byte << 1 | u8::from(has_ended.load(Acquire)))
        };
        self.leases.chunks(8).map(byte).collect()
    }

    /// Takes back the leases whose bits are set in what all ranks have [`ended`](Self::ended).
    pub(super) fn reclaim(&mut self, ended: &[u8]) {
        let mut bits = ended.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 != 0));
        let places = Vec::from_iter(self.leases.extract_if(.., |_| bits.next() == Some(true)));
        for (Range { mut start, end }, _) in places {
            let end = self.gaps.remove(&end).unwrap_or(end);
            if let Some((&earlier, _)) =
                self.gaps.range(..start).next_back().filter(|it| *it.1 == start)
            {
                self.gaps.remove(&earlier);
                start = earlier;
            }
            match end == self.end {
                true => self.end = start,
                false => _ = self.gaps.insert(start, end),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_never_overlap_and_all_their_space_comes_back() {
        let (mut rng, mut space) = (fastrand::Rng::with_seed(1), Space::starting_at(PAGE));
        let mut held = Vec::<(Lease, u64)>::new();
        for _ in 0..2000 {
            space.reclaim(&space.ended());
            let bytes = rng.usize(1..1 << 20);
            let lease = space.lease(bytes);
            let end = lease.offset + bytes as u64;
            assert!(
                held.iter().all(|(other, its_end)| end <= other.offset || *its_end <= lease.offset)
            );
            assert!(lease.offset >= PAGE && end < 20 << 20);
            held.push((lease, end));
            if held.len() > 12 {
                held.swap_remove(rng.usize(..held.len())).0.end();
            }
        }
        held.iter().for_each(|(lease, _)| lease.end());
        space.reclaim(&space.ended());
        assert_eq!((space.end, space.gaps.len()), (PAGE, 0));
    }
}
