//! Builds algorithms when they are first needed, with every launch that they may later be given.

use ringsmith_compiler::internal::Precision;
use ringsmith_compiler::{Error, Lowering, Plan};

use super::Chooser;
use super::cache::{Prepared, Variant};
use crate::candidate::{Candidate, ChosenBy, Family, Launch};
use crate::fingerprint::fingerprint;
use crate::job::Label;
use crate::policy::{Machine, cuda};
use crate::selection::explanation::Misfit;
use crate::selection::{BufferMode, Built, Kind};
use crate::{Backend, Request};

impl<B: Backend> Chooser<B> {
    fn variant(&self, entry: usize, request: &Request<'_>) -> Variant {
        let description = self.description(entry);
        // It can be only if it fits, which it does wherever the placement is open.
        let in_place = request.in_place || description.buffer_mode == BufferMode::InPlace;
        match description.kind {
            Kind::Dsl => {
                Variant { entry, root: request.root, in_place, precision: Precision::Element }
            }
            Kind::Native => Variant::native(entry),
        }
    }

    pub(super) fn misfit(&self, entry: usize, request: &Request<'_>) -> Option<Misfit<'_>> {
        Misfit::of(self.description(entry), request).or_else(|| {
            self.cache.built(self.variant(entry, request))?.as_ref().err().map(Misfit::Unbuildable)
        })
    }

    /// The candidate that an algorithm is as it is written, unless it cannot be built. It must fit.
    pub(super) fn written(&mut self, entry: usize, request: &Request<'_>) -> Option<Candidate> {
        let variant = self.variant(entry, request);
        if self.cache.built(variant).is_none() {
            let in_place = request.in_place || variant.in_place;
            let built = self.build(entry, &Request { in_place, ..*request });
            let algorithm = &self.description(entry).name;
            match &built {
                Ok(_) => {
                    tracing::debug!(algorithm, collective = %request.collective, bytes = request.bytes(), "first needed")
                }
                Err(error) => {
                    tracing::warn!(algorithm, %error, "it cannot be built, and is not chosen again")
                }
            }
            self.cache.keep_built(variant, built);
        }
        let written = self.cache.prepared(variant)?.written.clone();
        let Some(plan) = written.plan.as_ref().map(|plan| request.specialise(plan)) else {
            return Some(written);
        };
        let variant = Variant { precision: plan.precision(), ..variant };
        if self.cache.built(variant).is_none() {
            let candidate = self.as_written(entry, Some(plan.clone()), plan.fingerprint());
            self.cache.keep_built(variant, Ok(Prepared::new(candidate, None)));
        }
        Some(self.cache.prepared(variant)?.written.clone())
    }

    fn build(&self, entry: usize, request: &Request<'_>) -> Result<Prepared<B>, Error> {
        let description = self.description(entry);
        let Built { plan, native } = self.collection.entries[entry].algorithm.build(request)?;
        let wanted = (request.collective, request.ranks, request.root, request.in_place);
        let identity = match (&plan, description.kind) {
            (Some(plan), Kind::Dsl) => {
                if (plan.collective(), plan.ranks(), plan.root().unwrap_or(0), plan.in_place())
                    != wanted
                {
                    return Err(Error::invalid(format!("its plan is not for this call: {plan}")));
                }
                plan.fingerprint()
            }
            (None, Kind::Native) => fingerprint(&description.name),
            (Some(_), Kind::Native) | (None, Kind::Dsl) => {
                return Err(Error::invalid("what it built is not of the kind that it describes"));
            }
        };
        Ok(Prepared::new(self.as_written(entry, plan, identity), native))
    }

    fn as_written(&self, entry: usize, plan: Option<Plan>, identity: u64) -> Candidate {
        Candidate {
            family: Family::Shared(plan.iter().cloned().collect()),
            plan,
            lowering: Lowering::Fifo,
            label: Label::new(&self.description(entry).name, identity),
            entry: Some(entry),
            by: ChosenBy::Caller,
        }
    }

    /// The algorithm whose `plan` has been [`written`](Self::written), run in this way.
    pub(super) fn candidate(
        &mut self,
        (entry, plan): (usize, &Plan),
        lowering: Lowering,
        launch: Launch,
        request: &Request<'_>,
    ) -> Result<Option<Candidate>, Error> {
        let variant = Variant { precision: plan.precision(), ..self.variant(entry, request) };
        let algorithm = &self.collection.entries[entry];
        let Some(prepared) = self.cache.prepared(variant) else { return Ok(None) };
        let (Machine::Cuda(gpus), Lowering::Fifo) = (self.machine, lowering) else {
            return Ok(Some(Candidate { lowering, ..prepared.launched(launch)?.clone() }));
        };
        let family = match &prepared.family {
            Some(family) => family.clone(),
            None => {
                let mut launches = match algorithm.is_built_in {
                    true => Vec::from_iter(cuda::usual_launches(gpus, plan)),
                    false => vec![cuda::launch_as_written(gpus, plan)],
                };
                let tuned = self.table.iter().flat_map(|it| it.launches_of(&algorithm.description));
                launches.extend(tuned.filter(|&launch| cuda::can_launch(gpus, plan, launch, None)));
                let family = prepared.launch_all(&launches)?;
                prepared.family.insert(family).clone()
            }
        };
        let launched = prepared.launched(launch)?;
        Ok(Some(Candidate { plan: launched.plan.clone(), family, ..*launched }))
    }
}
