//! Builds algorithms when they are first needed, with every launch that they may later be given.

use ringsmith_compiler::{Error, Lowering, Plan, Protocol};

use super::Chooser;
use crate::candidate::{Candidate, ChosenBy, Family, Launch};
use crate::fingerprint::fingerprint;
use crate::job::Label;
use crate::native::Hosted;
use crate::policy::Machine;
use crate::selection::explanation::Misfit;
use crate::selection::{BufferMode, Built, Kind};
use crate::{Backend, Request};

/// What an algorithm is built once for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    entry: usize,
    root: usize,
    in_place: bool,
}

impl Variant {
    /// One value of a native algorithm serves all calls.
    pub(super) fn native(entry: usize) -> Self {
        Self { entry, root: 0, in_place: false }
    }
}

/// The candidates that one variant of an algorithm has given.
pub(super) struct Prepared<B: Backend> {
    written: Candidate,
    others: Vec<(Launch, Candidate)>,
    /// Of those that run through FIFOs on GPUs. It depends on the tuning table.
    family: Option<Family>,
    pub(super) native: Option<Box<dyn Hosted<B>>>,
}

impl<B: Backend> Prepared<B> {
    pub(super) fn forget_family(&mut self) {
        self.family = None;
    }

    #[cfg(test)]
    pub(super) fn launches(&self) -> usize {
        self.others.len()
    }

    fn launched(&mut self, launch: Launch) -> Result<&Candidate, Error> {
        let Some(plan) = self.written.plan.as_ref().filter(|it| Launch::of(it) != launch) else {
            return Ok(&self.written);
        };
        let known = self.others.iter().position(|(known, _)| *known == launch);
        if known.is_none() {
            self.others.push((launch, self.written.with_launch(plan, launch)?));
        }
        Ok(&self.others[known.unwrap_or(self.others.len() - 1)].1)
    }

    /// Makes a candidate for each of `launches`, and returns their family.
    fn launch_all(&mut self, launches: &[Launch]) -> Result<Family, Error> {
        launches.iter().try_for_each(|&launch| self.launched(launch).map(drop))?;
        let mut plans = Vec::new();
        for &protocol in Protocol::ALL {
            let alike = launches.iter().filter(|it| it.protocol == protocol);
            if let Some(&widest) = alike.max_by_key(|it| it.instances) {
                plans.extend(self.launched(widest)?.plan.clone());
            }
        }
        Ok(Family::Shared(plans.into()))
    }
}

impl<B: Backend> Chooser<B> {
    fn variant(&self, entry: usize, request: &Request<'_>) -> Variant {
        let description = self.description(entry);
        // It can be only if it fits, which it does wherever the placement is open.
        let in_place = request.in_place || description.buffer_mode == BufferMode::InPlace;
        match description.kind {
            Kind::Dsl => Variant { entry, root: request.root, in_place },
            Kind::Native => Variant::native(entry),
        }
    }

    pub(super) fn misfit(&self, entry: usize, request: &Request<'_>) -> Option<Misfit<'_>> {
        Misfit::of(self.description(entry), request).or_else(|| {
            self.built.get(&self.variant(entry, request))?.as_ref().err().map(Misfit::Unbuildable)
        })
    }

    /// The candidate that an algorithm is as it is written, unless it cannot be built. It must fit.
    pub(super) fn written(&mut self, entry: usize, request: &Request<'_>) -> Option<Candidate> {
        let variant = self.variant(entry, request);
        if !self.built.contains_key(&variant) {
            let in_place = request.in_place || variant.in_place;
            let built = self.build(entry, &Request { in_place, ..*request });
            let algorithm = &self.description(entry).name;
            match &built {
                Ok(_) => {
                    tracing::debug!(algorithm, collective = %request.collective, bytes = request.bytes(), "first needed")
                }
                Err(error) => {
                    tracing::warn!(algorithm, %error, "it cannot be built, and is not chosen again");
                    // It no longer fits, which can change earlier choices.
                    self.recent.clear();
                }
            }
            self.built.insert(variant, built);
        }
        Some(self.built.get(&variant)?.as_ref().ok()?.written.clone())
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
                fingerprint(plan.to_json())
            }
            (None, Kind::Native) => fingerprint(&description.name),
            (Some(_), Kind::Native) | (None, Kind::Dsl) => {
                return Err(Error::invalid("what it built is not of the kind that it describes"));
            }
        };
        let written = Candidate {
            family: Family::Shared(plan.iter().cloned().collect()),
            plan,
            lowering: Lowering::Fifo,
            label: Label::new(&description.name, identity),
            entry: Some(entry),
            by: ChosenBy::Caller,
        };
        Ok(Prepared { written, others: Vec::new(), family: None, native })
    }

    /// The algorithm whose `plan` has been [`written`](Self::written), run in this way.
    pub(super) fn candidate(
        &mut self,
        (entry, plan): (usize, &Plan),
        lowering: Lowering,
        launch: Launch,
        request: &Request<'_>,
    ) -> Result<Option<Candidate>, Error> {
        let (variant, algorithm) = (self.variant(entry, request), &self.collection.entries[entry]);
        let Some(Ok(prepared)) = self.built.get_mut(&variant) else { return Ok(None) };
        let (Machine::Cuda(gpus), Lowering::Fifo) = (self.machine, lowering) else {
            return Ok(Some(Candidate { lowering, ..prepared.launched(launch)?.clone() }));
        };
        let family = match &prepared.family {
            Some(family) => family.clone(),
            None => {
                let mut launches = match algorithm.is_built_in {
                    true => Vec::from_iter(gpus.usual_launches(plan)),
                    false => vec![gpus.launch_as_written(plan)],
                };
                let tuned = self.table.iter().flat_map(|it| it.launches_of(&algorithm.description));
                launches.extend(tuned.filter(|&launch| gpus.can_launch(plan, launch, None)));
                let family = prepared.launch_all(&launches)?;
                prepared.family.insert(family).clone()
            }
        };
        let launched = prepared.launched(launch)?;
        Ok(Some(Candidate { plan: launched.plan.clone(), family, ..*launched }))
    }
}
