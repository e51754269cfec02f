//! The candidates that one rank has made, and when each is forgotten.

use ringsmith_compiler::internal::Precision;
use ringsmith_compiler::{Collective, DataType, Error, Lowering, Operator, Plan, Protocol};
use rustc_hash::FxHashMap;

use crate::cache::PlanCache;
use crate::candidate::{Candidate, Family, Launch};
use crate::job::Label;
use crate::native::Hosted;
use crate::{Backend, Request};

const MOST_RECENT: usize = 8;

/// It lasts as long as the collection that it was built from.
pub(super) struct Cache<B: Backend> {
    /// What has been built, or why it cannot be.
    built: FxHashMap<Variant, Result<Prepared<B>, Error>>,
    given: PlanCache<Given>,
    /// The latest choices that depend on nothing but their key, newest first.
    recent: Vec<(Key, Candidate)>,
}

impl<B: Backend> Cache<B> {
    pub(super) fn new() -> Self {
        let recent = Vec::with_capacity(MOST_RECENT);
        Self { built: FxHashMap::default(), given: PlanCache::new(), recent }
    }

    pub(super) fn choice(&self, request: &Request<'_>) -> Option<&Candidate> {
        let key = Key::of(request);
        self.recent.iter().find(|(known, _)| *known == key).map(|(_, candidate)| candidate)
    }

    pub(super) fn keep_choice(&mut self, request: &Request<'_>, candidate: Candidate) {
        self.recent.truncate(MOST_RECENT - 1);
        self.recent.insert(0, (Key::of(request), candidate));
    }

    /// `None` if it has not been tried.
    pub(super) fn built(&self, variant: Variant) -> Option<&Result<Prepared<B>, Error>> {
        self.built.get(&variant)
    }

    pub(super) fn prepared(&mut self, variant: Variant) -> Option<&mut Prepared<B>> {
        self.built.get_mut(&variant)?.as_mut().ok()
    }

    pub(super) fn all_prepared(&mut self) -> impl Iterator<Item = &mut Prepared<B>> {
        self.built.values_mut().flatten()
    }

    pub(super) fn keep_built(&mut self, variant: Variant, built: Result<Prepared<B>, Error>) {
        // It no longer fits, which can change earlier choices.
        if built.is_err() {
            self.recent.clear();
        }
        self.built.insert(variant, built);
    }

    pub(super) fn given(&mut self, plan: &Plan) -> Result<&mut Given, Error> {
        self.given.get_or_prepare(plan, || {
            Ok(Given { label: Label::new(plan.name(), plan.fingerprint()), simple: None })
        })
    }

    /// Forgets all that depends on the tuning table.
    pub(super) fn forget_tuning(&mut self) {
        self.recent.clear();
        self.all_prepared().for_each(|prepared| prepared.family = None);
    }

    pub(super) fn variants(&self) -> Vec<Variant> {
        self.built.keys().copied().collect()
    }

    pub(super) fn forget_all_but(&mut self, variants: &[Variant]) {
        self.built.retain(|variant, _| variants.contains(variant));
    }
}

/// All that a choice depends on, if there are no selectors and no algorithm is named.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    count: usize,
    collective: Collective,
    data_type: DataType,
    operator: Operator,
    root: usize,
    in_place: bool,
    is_placement_open: bool,
    registered: bool,
    forced: Option<Lowering>,
    blocks: Option<usize>,
    batch_invariance: Option<bool>,
    wide_partials: bool,
}

impl Key {
    fn of(request: &Request<'_>) -> Self {
        Self {
            count: request.count,
            collective: request.collective,
            data_type: request.data_type,
            operator: request.operator,
            root: request.root,
            in_place: request.in_place,
            is_placement_open: request.is_placement_open,
            registered: request.registered,
            forced: request.options.lowering(),
            blocks: request.options.blocks(),
            batch_invariance: request.options.batch_invariance(),
            wide_partials: request.options.wide_partials(),
        }
    }
}

/// What is kept of a caller's plan. It does not keep that plan alive.
pub(super) struct Given {
    pub(super) label: Label,
    /// A copy under `Simple`, once FIFOs have had to run it where its protocol is not allowed.
    pub(super) simple: Option<Candidate>,
}

/// What an algorithm is built once for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub(super) entry: usize,
    pub(super) root: usize,
    pub(super) in_place: bool,
    /// The algorithm builds the one for `Element`, and the others are specialised from that.
    pub(super) precision: Precision,
}

impl Variant {
    /// One value of a native algorithm serves all calls.
    pub(super) fn native(entry: usize) -> Self {
        Self { entry, root: 0, in_place: false, precision: Precision::Element }
    }
}

/// The candidates that one variant of an algorithm has given.
pub(super) struct Prepared<B: Backend> {
    pub(super) written: Candidate,
    others: Vec<(Launch, Candidate)>,
    /// Of those that run through FIFOs on GPUs. It depends on the tuning table.
    pub(super) family: Option<Family>,
    pub(super) native: Option<Box<dyn Hosted<B>>>,
}

impl<B: Backend> Prepared<B> {
    pub(super) fn new(written: Candidate, native: Option<Box<dyn Hosted<B>>>) -> Self {
        Self { written, others: Vec::new(), family: None, native }
    }

    #[cfg(test)]
    pub(super) fn launches(&self) -> usize {
        self.others.len()
    }

    pub(super) fn launched(&mut self, launch: Launch) -> Result<&Candidate, Error> {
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
    pub(super) fn launch_all(&mut self, launches: &[Launch]) -> Result<Family, Error> {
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
