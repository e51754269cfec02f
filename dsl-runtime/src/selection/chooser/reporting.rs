//! Says which algorithm each kind of call has run, and why a plan of the environment has not.

use std::sync::atomic::Ordering::Relaxed;

use ringsmith_compiler::{Collective, DataType, Lowering, Operator};

use super::Chooser;
use super::explaining::words;
use crate::candidate::Candidate;
use crate::selection::environment::WatchedPlan;
use crate::{Backend, Request};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct KindOfCall {
    collective: Collective,
    data_type: DataType,
    operator: Operator,
    entry: Option<usize>,
    lowering: Lowering,
}

impl<B: Backend> Chooser<B> {
    fn watched(&self, collective: Collective) -> impl Iterator<Item = &WatchedPlan> {
        let all = self.environment.iter().flat_map(|environment| &environment.plans);
        all.filter(move |plan| plan.file.description.collective == collective)
    }

    pub(super) fn report_run(&mut self, request: &Request<'_>, candidate: &Candidate) {
        let is_logged = tracing::enabled!(tracing::Level::INFO);
        if !is_logged && self.environment.is_none() {
            return;
        }
        let Request { collective, data_type, operator, ranks, .. } = *request;
        let Candidate { entry, lowering, by, .. } = *candidate;
        if !self.reported.insert(KindOfCall { collective, data_type, operator, entry, lowering }) {
            return;
        }
        let algorithm = self.name_of(candidate);
        for plan in self.watched(collective).filter(|it| it.file.description.name == algorithm) {
            plan.has_run.store(true, Relaxed);
        }
        let operator = collective.reduces().then(|| operator.name());
        tracing::info!(
            ranks,
            %data_type,
            operator,
            bytes = request.bytes(),
            %lowering,
            "{collective} runs `{algorithm}`, chosen {}",
            words(by)
        );
    }

    pub(super) fn report_passed_over(&self, request: &Request<'_>, chosen: &Candidate) {
        for plan in self.watched(request.collective) {
            let (name, winner) = (&plan.file.description.name, self.name_of(chosen));
            let reason = || match self.named(name, request).and_then(|it| self.misfit(it, request))
            {
                Some(misfit) => misfit.to_string(),
                None => format!("it fits, but `{winner}` was chosen {}", words(chosen.by)),
            };
            if winner != name {
                plan.note_passed_over(request.ranks, reason);
            }
        }
    }
}
