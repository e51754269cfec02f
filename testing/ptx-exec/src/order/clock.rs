//! Sets of "everything this actor did up to that time".

use std::rc::Rc;

use smallvec::SmallVec;

use super::{Actor, Time};

/// A sorted set in which no entry implies another.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    entries: Vec<(Actor, Time)>,
}

impl Clock {
    pub(crate) fn covers(&self, actor: Actor, time: Time) -> bool {
        [actor.whole_stream(), actor.whole_block(), actor].iter().any(|key| {
            self.entries
                .binary_search_by_key(key, |entry| entry.0)
                .is_ok_and(|index| time <= self.entries[index].1)
        })
    }

    pub(crate) fn join(self: &Rc<Self>, other: &Rc<Self>) -> Rc<Self> {
        let mut both = Knowledge::default();
        both.add_clock(self);
        both.add_clock(other);
        both.into_clock()
    }

    fn from_entries(mut entries: Vec<(Actor, Time)>) -> Self {
        // The stable sort merges the sorted runs that these mostly are.
        entries.sort_by_key(|&(actor, time)| (actor, std::cmp::Reverse(time)));
        entries.dedup_by_key(|entry| entry.0);
        let (mut stream, mut block) = (None, None);
        entries.retain(|&(actor, time)| {
            let implied_by = |wider: Option<(Actor, Time)>, whole| {
                wider.is_some_and(|(key, until)| key == whole && time <= until)
            };
            let implied =
                implied_by(stream, actor.whole_stream()) || implied_by(block, actor.whole_block());
            if actor == actor.whole_stream() {
                stream = Some((actor, time));
            } else if actor == actor.whole_block() {
                block = Some((actor, time));
            }
            !implied
        });
        Self { entries }
    }
}

/// A union of clocks and single entries. It is cheap to build, as it merges them only when it grows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Knowledge {
    clocks: SmallVec<[Rc<Clock>; 2]>,
    entries: SmallVec<[(Actor, Time); 2]>,
}

impl Knowledge {
    // Enough for a chain of many blocks, whose threads would otherwise each merge their own copy.
    const MAX_CLOCKS: usize = 48;
    const MAX_ENTRIES: usize = 128;

    pub(crate) fn is_empty(&self) -> bool {
        self.clocks.is_empty() && self.entries.is_empty()
    }

    pub(crate) fn covers(&self, actor: Actor, time: Time) -> bool {
        let keys = [actor.whole_stream(), actor.whole_block(), actor];
        self.entries.iter().any(|(key, until)| time <= *until && keys.contains(key))
            || self.clocks.iter().any(|clock| clock.covers(actor, time))
    }

    pub(crate) fn add_clock(&mut self, clock: &Rc<Clock>) {
        if !self.clocks.iter().any(|known| Rc::ptr_eq(known, clock)) {
            self.clocks.push(clock.clone());
        }
    }

    pub(crate) fn add_entry(&mut self, actor: Actor, time: Time) {
        match self.entries.iter_mut().find(|entry| entry.0 == actor) {
            Some(entry) => entry.1 = entry.1.max(time),
            None => self.entries.push((actor, time)),
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for clock in &other.clocks {
            self.add_clock(clock);
        }
        for &(actor, time) in &other.entries {
            self.add_entry(actor, time);
        }
        if self.clocks.len() > Self::MAX_CLOCKS || self.entries.len() > Self::MAX_ENTRIES {
            let merged = std::mem::take(self).into_clock();
            self.clocks.push(merged);
        }
    }

    /// Like [`add`](Self::add), for a union of many that is merged straight afterwards.
    pub(crate) fn heap_up(&mut self, other: Self) {
        for clock in &other.clocks {
            self.add_clock(clock);
        }
        self.entries.extend(other.entries);
    }

    pub(crate) fn into_clock(self) -> Rc<Clock> {
        if let ([only], []) = (&self.clocks[..], &self.entries[..]) {
            return only.clone();
        }
        let mut entries = self.entries.into_vec();
        for clock in &self.clocks {
            entries.extend_from_slice(&clock.entries);
        }
        Rc::new(Clock::from_entries(entries))
    }
}
