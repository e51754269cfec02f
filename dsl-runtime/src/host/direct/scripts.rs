//! The scripts of a rank's last few kinds of call.

use ringsmith_compiler::internal::{Rank, WeakPlan};
use ringsmith_compiler::{Error, Lowering, Plan};

use super::script::Script;

/// A program's small calls, whose time this matters to, are of few kinds.
const KEPT_SCRIPTS: usize = 4;

/// What a script of a plan is written for.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key {
    pub(super) lowering: Lowering,
    /// Whether peers' buffers are in other processes, from which the kernel copies.
    pub(super) is_copied: bool,
    pub(super) share_bytes: usize,
}

#[derive(Default)]
struct KeptScript {
    made_for: Option<(WeakPlan, Key)>,
    script: Script,
}

impl KeptScript {
    #[inline]
    fn is_for(&self, plan: &Plan, key: Key) -> bool {
        self.made_for.as_ref().is_some_and(|(own, own_key)| own.is(plan) && *own_key == key)
    }
}

/// The most recently used is first.
#[derive(Default)]
pub(super) struct Scripts([Box<KeptScript>; KEPT_SCRIPTS]);

impl Scripts {
    #[inline(always)]
    pub(super) fn current(&self) -> &Script {
        &self.0[0].script
    }

    /// Makes `rank`'s script for this call the current one.
    #[inline(always)]
    pub(super) fn load(&mut self, plan: &Plan, key: Key, rank: Rank) -> Result<(), Error> {
        if self.0[0].is_for(plan, key) {
            return Ok(());
        }
        self.find_or_write(plan, key, rank)
    }

    fn find_or_write(&mut self, plan: &Plan, key: Key, rank: Rank) -> Result<(), Error> {
        let kept = self.0.iter().position(|kept| kept.is_for(plan, key));
        self.0[..=kept.unwrap_or(KEPT_SCRIPTS - 1)].rotate_right(1);
        if kept.is_some() {
            return Ok(());
        }
        let direct =
            if key.is_copied { plan.direct_by_reads() } else { plan.direct(key.lowering) }?;
        let first = &mut *self.0[0];
        first.script.write(plan, direct, key.share_bytes, rank);
        first.made_for = Some((plan.downgrade(), key));
        // Whichever is rewritten for this call next time, that then allocates nothing.
        let lengths = first.script.lengths();
        self.0.iter_mut().for_each(|kept| kept.script.reserve_like(lengths));
        Ok(())
    }
}
