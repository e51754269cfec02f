//! One rank's choices among a collection, and the algorithms that it has built.

mod explaining;
mod order;

use ringsmith_compiler::{
    Collective, DataType, Error, ErrorKind, Lowering, Operator, Plan, Protocol,
};
use rustc_hash::FxHashMap;

use super::algorithm::Form;
use super::explanation::Misfit;
use super::{Choice, Collection, Description, Kind, TuningTable};
use crate::backend::Algorithms;
use crate::cache::PlanCache;
use crate::call::Call;
use crate::candidate::{Candidate, Facts};
use crate::fingerprint::fingerprint;
use crate::job::{Label, Member};
use crate::native::{NativeCall, Peers};
use crate::policy::{self, Class, Machine, Ranking};
use crate::{Backend, Request};
use order::{By, Decision};

pub(crate) struct Chooser<B: Backend> {
    collection: Collection<B>,
    machine: Machine,
    ranks_per_node: usize,
    table: Option<TuningTable>,
    rankings: FxHashMap<Class, Ranking>,
    ready: Vec<Ready<B>>,
    /// Positions in `ready`, or why there is none.
    built: FxHashMap<Variant, Result<usize, Error>>,
    /// By the position of a plan, and the instances and protocol that it is given.
    tuned: FxHashMap<(usize, usize, Protocol), usize>,
    labels: PlanCache<Label>,
    /// The latest choices that depend on nothing but the call, newest first. They serve calls that
    /// the queue cannot repeat whole: with a new scalar, or whose ranks differ in placement.
    recent: [Option<(Question, usize, Lowering)>; 8],
}

/// A request with no options, on this communicator.
type Question = (usize, Collective, DataType, Operator, usize, bool, bool);

/// An entry of the collection, a root and a placement.
type Variant = (usize, usize, bool);

struct Ready<B: Backend> {
    entry: usize,
    label: Label,
    form: Form<B>,
}

impl<B: Backend> Chooser<B> {
    pub(crate) fn new(machine: Machine, ranks_per_node: usize) -> Self {
        let (built, tuned, rankings) = Default::default();
        Self {
            collection: Collection::new(),
            machine,
            ranks_per_node,
            table: None,
            rankings,
            ready: Vec::new(),
            built,
            tuned,
            labels: PlanCache::new(),
            recent: [None; _],
        }
    }

    pub(crate) fn collection(&self) -> &Collection<B> {
        &self.collection
    }

    /// Nothing that was chosen before may still be queued.
    pub(crate) fn set_collection(&mut self, collection: Collection<B>) {
        *self = Self {
            collection,
            table: self.table.take(),
            ..Self::new(self.machine, self.ranks_per_node)
        };
    }

    pub(crate) fn table(&self) -> Option<&TuningTable> {
        self.table.as_ref()
    }

    pub(crate) fn set_table(&mut self, table: Option<TuningTable>) {
        for algorithm in table.iter().flat_map(TuningTable::missing_built_ins) {
            tracing::warn!(algorithm, "the tuning table names a built-in that this release lacks");
        }
        (self.table, self.recent) = (table, [None; _]);
    }

    /// A selector may answer the same question differently each time.
    pub(crate) fn has_selectors(&self) -> bool {
        self.collection.primary.is_some() || self.collection.fallback.is_some()
    }

    pub(crate) fn reset_natives(&mut self) {
        for ready in &mut self.ready {
            if let Form::Native(native) = &mut ready.form {
                native.reset();
            }
        }
    }

    pub(crate) fn adopt(&mut self, plan: &Plan, request: &Request<'_>) -> Result<Candidate, Error> {
        let label = *self
            .labels
            .get_or_prepare(plan, || Ok(Label::new(plan.name(), fingerprint(plan.to_json()))))?;
        Ok(Candidate {
            lowering: self.lower(plan, request)?,
            plan: Some(plan.clone()),
            label,
            family: Default::default(),
            place: None,
        })
    }

    pub(crate) fn select(&mut self, request: &Request<'_>) -> Result<Candidate, Error> {
        let Request { count, collective, data_type, operator, root, in_place, registered, .. } =
            *request;
        let question = (count, collective, data_type, operator, root, in_place, registered);
        let is_plain = request.options.is_default() && !self.has_selectors();
        let known = self.recent.iter().flatten().find(|(asked, ..)| is_plain && *asked == question);
        if let Some(&(_, at, lowering)) = known {
            return Ok(self.candidate(at, lowering));
        }
        let Decision { ready: at, lowering, .. } = self.decide(request)?;
        if is_plain {
            self.recent.rotate_right(1);
            self.recent[0] = Some((question, at, lowering));
        }
        Ok(self.candidate(at, lowering))
    }

    fn candidate(&self, at: usize, lowering: Lowering) -> Candidate {
        let Ready { label, form, .. } = &self.ready[at];
        let plan = match form {
            Form::Plan(plan) => Some(plan.clone()),
            Form::Native(_) => None,
        };
        Candidate { plan, lowering, label: *label, family: Default::default(), place: Some(at) }
    }

    fn request<'a>(&self, call: &'a Call, facts: Facts) -> Request<'a> {
        let Call { shape, count, reduction, ref options, .. } = *call;
        Request {
            collective: shape.collective(),
            count,
            data_type: reduction.data_type,
            operator: reduction.operator,
            root: shape.root().index(),
            in_place: facts.in_place == Some(true),
            registered: facts.registered,
            ranks: shape.ranks(),
            ranks_per_node: self.ranks_per_node,
            options,
        }
    }

    fn lower(&self, plan: &Plan, request: &Request<'_>) -> Result<Lowering, Error> {
        policy::lowering(self.machine, plan, request.into(), request.options.lowering())
    }

    pub(crate) fn choice(&mut self, request: &Request<'_>) -> Result<Choice, Error> {
        request.check()?;
        let Decision { ready, lowering, by } = self.decide(request)?;
        let Ready { entry, form, .. } = &self.ready[ready];
        let algorithm = self.description(*entry).name.clone();
        let Form::Plan(plan) = form else {
            return Err(Error::invalid(format!("`{algorithm}` is native, and has no plan")));
        };
        Ok(Choice { algorithm, plan: plan.clone(), lowering, is_from_table: by == By::Table })
    }

    fn description(&self, entry: usize) -> &Description {
        &self.collection.entries[entry].description
    }

    fn entries_for(&self, request: &Request<'_>) -> impl Iterator<Item = usize> {
        (0..self.collection.entries.len())
            .filter(|&entry| self.description(entry).collective == request.collective)
    }

    fn variant(&self, entry: usize, request: &Request<'_>) -> Variant {
        match self.description(entry).kind {
            Kind::Dsl => (entry, request.root, request.in_place),
            Kind::Native => (entry, 0, false),
        }
    }

    fn misfit(&self, entry: usize, request: &Request<'_>) -> Option<Misfit<'_>> {
        Misfit::of(self.description(entry), request).or_else(|| {
            self.built.get(&self.variant(entry, request))?.as_ref().err().map(Misfit::Unbuildable)
        })
    }

    /// Its position in `ready`, unless it cannot be built.
    fn ready_for(&mut self, entry: usize, request: &Request<'_>) -> Option<usize> {
        let variant = self.variant(entry, request);
        if let Some(built) = self.built.get(&variant) {
            return built.as_ref().ok().copied();
        }
        let built = self.build(entry, request);
        let (algorithm, ready) = (&self.description(entry).name, built.as_ref().ok().copied());
        match &built {
            Ok(_) => {
                tracing::debug!(algorithm, collective = %request.collective, bytes = request.bytes(), "first needed")
            }
            Err(error) => {
                tracing::warn!(algorithm, %error, "it cannot be built, and is not chosen again")
            }
        }
        self.built.insert(variant, built);
        // One that has failed to build no longer fits, which can change earlier choices.
        self.recent = [None; _];
        ready
    }

    fn build(&mut self, entry: usize, request: &Request<'_>) -> Result<usize, Error> {
        let (form, description) =
            (self.collection.entries[entry].algorithm.build(request)?.0, self.description(entry));
        let wanted = (request.collective, request.ranks, request.root, request.in_place);
        let identity = match (&form, description.kind) {
            (Form::Plan(plan), Kind::Dsl) => {
                if (plan.collective(), plan.ranks(), plan.root().unwrap_or(0), plan.in_place())
                    != wanted
                {
                    return Err(Error::invalid(format!("its plan is not for this call: {plan}")));
                }
                fingerprint(plan.to_json())
            }
            (Form::Native(_), Kind::Native) => fingerprint(&description.name),
            _ => return Err(Error::invalid("what it built is not of the kind that it describes")),
        };
        let label = Label::new(&description.name, identity);
        self.ready.push(Ready { entry, label, form });
        Ok(self.ready.len() - 1)
    }

    /// The position in `ready` of the same plan with other instances and another protocol.
    fn with_launch(
        &mut self,
        at: usize,
        launch: Option<(usize, Protocol)>,
    ) -> Result<usize, Error> {
        let (&Ready { entry, form: Form::Plan(ref plan), .. }, Some((instances, protocol))) =
            (&self.ready[at], launch)
        else {
            return Ok(at);
        };
        if let Some(&tuned) = self.tuned.get(&(at, instances, protocol)) {
            return Ok(tuned);
        }
        let plan = plan.with_instances(instances)?.with_protocol(protocol)?;
        let label = Label::new(&self.description(entry).name, fingerprint(plan.to_json()));
        self.ready.push(Ready { entry, label, form: Form::Plan(plan) });
        self.tuned.insert((at, instances, protocol), self.ready.len() - 1);
        Ok(self.ready.len() - 1)
    }
}

impl<B: Backend> Algorithms<B> for Chooser<B> {
    fn choose(&mut self, call: &Call, facts: Facts) -> Result<Candidate, Error> {
        let request = self.request(call, facts);
        match &call.plan {
            Some(plan) => self.adopt(plan, &request),
            None => self.select(&request),
        }
    }

    #[inline(always)]
    fn repeats(&self, call: &Call) -> bool {
        call.options.is_default() && call.plan.is_none() && !self.has_selectors()
    }

    fn run_native(
        &mut self,
        candidate: &Candidate,
        call: &Call,
        facts: Facts,
        (member, executor): (&mut Member, &mut B::Executor),
    ) -> Result<(), Error> {
        let request = Request { in_place: call.shape.in_place(), ..self.request(call, facts) };
        let Some(Form::Native(native)) = candidate.place.map(|at| &mut self.ready[at].form) else {
            return Err(Error::new(ErrorKind::Internal, "a plan was taken for a native algorithm"));
        };
        let call = &mut NativeCall::new(request, call.reduction, call.input, call.output);
        native.call(&mut Peers { member, executor }, call)
    }
}
