//! Makes a choice that leaves no trace, and gives the reasons for it.

use ringsmith_compiler::Error;
use ringsmith_topology::SYNTHESISED;

use super::Chooser;
use crate::candidate::{Candidate, ChosenBy};
use crate::selection::{CandidateName, Explanation};
use crate::{Backend, Request};

impl<B: Backend> Chooser<B> {
    pub(crate) fn explain(&mut self, asked: &Request<'_>) -> Result<Explanation, Error> {
        asked.check()?;
        let Request { in_place, options, .. } = *asked;
        let request = &self.as_called(asked);
        // One rank may ask alone, so nothing that is built here may decide a later call.
        let built = self.cache.variants();
        let chosen = options.check_placement(in_place).and_then(|()| self.decide(request));
        let reasons = self.reasons(request, chosen.as_ref().ok());
        let is_batch_invariant =
            chosen.as_ref().is_ok_and(|it| self.is_batch_invariant(request, it));
        let explanation = Explanation {
            reasons,
            is_batch_invariant,
            depends_on_order: request.depends_on_order(),
            lowering: chosen.as_ref().ok().filter(|it| it.plan.is_some()).map(|it| it.lowering),
            chosen: chosen.map(|it| self.name_of(&it).to_owned()),
        };
        self.cache.forget_all_but(&built);
        Ok(explanation)
    }

    fn reasons(&self, request: &Request<'_>, chosen: Option<&Candidate>) -> Vec<(String, String)> {
        let passed_over = chosen.map_or_else(Vec::new, |it| self.rows_passed_over(request, it));
        let reason = |entry: usize, name: &str| {
            let row = passed_over.iter().find(|row| row.algorithm == name);
            match (self.misfit(entry, request), chosen, row) {
                (Some(misfit), ..) => misfit.to_string(),
                (None, None, _) => "it fits, but the call would fail".to_owned(),
                (None, Some(it), _) if self.name_of(it) == name => {
                    format!("chosen {}", words(it.by))
                }
                (None, Some(_), Some(CandidateName { lowering, .. })) => {
                    format!("the tuning table has it as `{lowering}`, which cannot run this call")
                }
                (None, Some(it), None) => {
                    format!("it fits, but another was chosen {}", words(it.by))
                }
            }
        };
        let known = self.entries_for(request).map(|entry| {
            let name = &self.description(entry).name;
            (name.clone(), reason(entry, name))
        });
        let is_missing =
            |name: &str| self.named(name, request).is_none() && !name.ends_with(SYNTHESISED);
        let missing = passed_over.iter().filter(|it| is_missing(&it.algorithm));
        let why = "the tuning table has it, but this release has no such built-in";
        let synthesised = chosen.filter(|it| it.entry.is_none());
        let known = known.chain(
            synthesised.map(|it| (self.name_of(it).to_owned(), format!("chosen {}", words(it.by)))),
        );
        known.chain(missing.map(|row| (row.algorithm.clone(), why.to_owned()))).collect()
    }

    /// Those of the tuning table that were tried before `chosen`.
    fn rows_passed_over(&self, request: &Request<'_>, chosen: &Candidate) -> Vec<&CandidateName> {
        let table = self.table.iter().filter(|_| chosen.by >= ChosenBy::Table);
        let is_chosen = |row: &CandidateName| {
            (chosen.by, self.name_of(chosen), chosen.lowering)
                == (ChosenBy::Table, row.algorithm.as_str(), row.lowering)
        };
        let rows = table.flat_map(|table| table.candidates_for(request));
        rows.take_while(|row| !is_chosen(row)).collect()
    }
}

/// They follow "chosen".
pub(super) fn words(by: ChosenBy) -> &'static str {
    match by {
        ChosenBy::Caller => "by the caller",
        ChosenBy::Selector => "by the selector",
        ChosenBy::FallbackSelector => "by the fallback selector",
        ChosenBy::Table => "by the tuning table",
        ChosenBy::LastRegistered => "as the last registered that fits",
        ChosenBy::Topology => "for the topology",
        ChosenBy::Model => "by the cost model",
        ChosenBy::Rule => "as the built-in for this size",
    }
}
