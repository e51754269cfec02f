//! One access to memory, as the race detector remembers it.

use crate::order::{Actor, Scope, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Read,
    /// A strong read that did not get the latest value.
    StaleRead,
    Write,
}

/// Weak, or strong with a size and a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strength(u8);

impl Strength {
    pub(crate) const WEAK: Self = Self(0);

    pub(crate) fn strong(size: u8, scope: Scope) -> Self {
        Self(size << 2 | scope as u8)
    }

    fn size(self) -> u8 {
        self.0 >> 2
    }

    fn reach(self) -> u8 {
        self.0 & 3
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub actor: Actor,
    pub time: Time,
    pub line: u32,
    /// The bytes of the cell, one bit each.
    pub bytes: u16,
    pub action: Action,
    pub strength: Strength,
}

impl Access {
    #[inline]
    pub(crate) fn writes(&self) -> bool {
        self.action == Action::Write
    }

    /// For accesses that overlap. Being aligned, they do so completely if their sizes are equal.
    #[inline]
    pub(crate) fn morally_strong(&self, other: &Self) -> bool {
        self.strength != Strength::WEAK
            && self.strength.size() == other.strength.size()
            && self.actor.distance(other.actor) as u8
                <= self.strength.reach().min(other.strength.reach())
    }

    /// Whether whatever races with `earlier`, which is ordered before this, races with this too.
    #[inline]
    pub(super) fn supersedes(&self, earlier: &Self) -> bool {
        if self.strength == Strength::WEAK {
            return self.writes() || !earlier.writes();
        }
        self.writes() == earlier.writes()
            && self.strength == earlier.strength
            && self.actor.distance(earlier.actor) as u8 <= self.strength.reach()
    }

    pub(crate) fn describe(&self) -> String {
        let strength = match self.strength {
            Strength::WEAK => "weak",
            strong => [".cta", ".gpu", ".sys"][usize::from(strong.reach())],
        };
        format!("{strength} {}", if self.writes() { "write" } else { "read" })
    }
}
