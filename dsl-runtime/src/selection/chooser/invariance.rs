//! Whether a call's bits would be the same at any other count, placement and registration.

use ringsmith_compiler::internal::Precision;
use ringsmith_compiler::{Plan, ReductionOrder, Rounding};

use super::Chooser;
use crate::candidate::{Candidate, ChosenBy};
use crate::selection::BufferMode;
use crate::{Backend, Request};

/// What decides the bits of every element. Plans for which it is equal give the same ones.
#[derive(PartialEq)]
enum Formula {
    /// Rank order, rounded once.
    Default,
    Other(ReductionOrder, Precision),
}

impl Formula {
    /// `None` if it differs between elements, or is not known.
    fn of(candidate: &Candidate, request: &Request<'_>) -> Option<Self> {
        let plan: &Plan = candidate.plan.as_ref()?;
        let order = plan.reduction_order()?;
        let widest = Precision::of(Rounding::Results, request.data_type, request.operator);
        let is_rounded_once = order.roundings() <= 1 || plan.precision() == widest;
        Some(match order.is_rank_order() && is_rounded_once {
            true => Self::Default,
            false => Self::Other(order.clone(), plan.precision()),
        })
    }
}

impl<B: Backend> Chooser<B> {
    /// It builds what other calls like `request` could be given instead of `chosen`.
    pub(super) fn is_batch_invariant(&mut self, request: &Request<'_>, chosen: &Candidate) -> bool {
        if !request.depends_on_order() {
            return true;
        }
        let Some(own) = Formula::of(chosen, request) else { return false };
        if chosen.by == ChosenBy::Caller {
            return true;
        }
        // Two ranks have only one order.
        let are_defaults_alike =
            own == Formula::Default && (request.ranks <= 2 || self.keeps_rank_order(request));
        let (mut are_defaults_reached, entries) = (true, Vec::from_iter(self.entries_for(request)));
        for entry in entries {
            let (description, is_built_in) =
                (self.description(entry).clone(), self.collection.entries[entry].is_built_in);
            let is_in_table = self.table.as_ref().is_some_and(|table| table.has(&description));
            if is_built_in && !is_in_table && !self.has_selectors() {
                continue;
            }
            let one_element = Request { count: 1, ..*request }.bytes();
            let count = description.byte_range.start().div_ceil(one_element) as usize;
            for in_place in [false, true] {
                let other = Request { count, in_place, is_placement_open: false, ..*request };
                let fits = self.misfit(entry, &other).is_none();
                let Some(rival) = fits.then(|| self.written(entry, &other)).flatten() else {
                    continue;
                };
                if Formula::of(&rival, &other).as_ref() != Some(&own) {
                    return false;
                }
                are_defaults_reached &= is_built_in
                    || description.byte_range != (0..=u64::MAX)
                    || description.buffer_mode != BufferMode::Any;
            }
        }
        are_defaults_alike || !are_defaults_reached
    }

    pub(super) fn warn_if_unordered(&self, request: &Request<'_>, chosen: &Candidate) {
        if request.options.batch_invariance() == Some(true)
            && request.depends_on_order()
            && Formula::of(chosen, request) != Some(Formula::Default)
        {
            let algorithm = self.name_of(chosen);
            tracing::warn!(
                algorithm,
                "batch invariance is asked for, but this does not reduce in rank order"
            );
        }
    }
}
