//! What selection gives a call.

use std::ops::Deref;
use std::sync::Arc;

use ringsmith_compiler::{Error, Lowering, Plan, Protocol};
use ringsmith_topology::{Topology, predict};

use crate::fingerprint::fingerprint;
use crate::job::Label;

/// What all ranks of a call are known to have in common, besides the call itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Facts {
    /// `None` if ranks may differ, so that a plan of either placement must do.
    pub(crate) in_place: Option<bool>,
    /// Whether they can all address each other's buffers.
    pub(crate) registered: bool,
}

/// An algorithm with its method and parameters. Clones are cheap.
#[derive(Clone)]
pub struct Candidate {
    pub(crate) plan: Option<Plan>,
    pub(crate) lowering: Lowering,
    /// Equal on all ranks that have chosen alike.
    pub(crate) label: Label,
    pub(crate) family: Family,
    /// Its algorithm's place in the collection, unless the caller gave the plan.
    pub(crate) entry: Option<usize>,
    pub(crate) by: ChosenBy,
}

/// For each protocol that other counts may give a candidate's algorithm and method, its plan with
/// the most instances. A GPU prepares them all at once, so that a new count needs nothing new.
#[derive(Clone)]
pub(crate) enum Family {
    /// The caller's plan, which no cache may keep alive.
    Given(Plan),
    Shared(Arc<[Plan]>),
}

impl Deref for Family {
    type Target = [Plan];

    fn deref(&self) -> &[Plan] {
        match self {
            Self::Given(plan) => std::slice::from_ref(plan),
            Self::Shared(plans) => plans,
        }
    }
}

/// The sources of candidates, in the order in which they are asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChosenBy {
    Caller,
    Selector,
    FallbackSelector,
    Table,
    LastRegistered,
    Topology,
    Model,
    Rule,
}

/// The parameters with which a plan runs through FIFOs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// How many copies of it run side by side.
    pub instances: usize,
    /// That of its connections.
    pub protocol: Protocol,
}

impl Launch {
    /// As `plan` is written.
    pub fn of(plan: &Plan) -> Self {
        Self { instances: plan.instances(), protocol: plan.protocol() }
    }
}

impl std::fmt::Debug for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.plan {
            Some(plan) => write!(f, "Candidate({plan}, {})", self.lowering),
            None => f.write_str("Candidate(native)"),
        }
    }
}

impl Candidate {
    /// A plan that is in no collection, run as it is written.
    pub(crate) fn given(plan: &Plan, lowering: Lowering, label: Label) -> Self {
        let (plan, family) = (Some(plan.clone()), Family::Given(plan.clone()));
        Self { plan, lowering, label, family, entry: None, by: ChosenBy::Caller }
    }

    /// The simulator's time for a call with `bytes` in each rank's larger buffer. There is none for
    /// a native algorithm, or if `topology` lacks ranks or links that the plan uses.
    pub fn cost_us(&self, bytes: usize, topology: &Topology) -> Option<f64> {
        predict(self.plan.as_ref()?, self.lowering, bytes, topology).ok()
    }

    /// With the instances and protocol that it is given. A native algorithm has none.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    /// How its plan is run.
    pub fn lowering(&self) -> Lowering {
        self.lowering
    }

    /// Whether a row of the tuning table chose it.
    pub fn is_from_table(&self) -> bool {
        self.by == ChosenBy::Table
    }

    /// The same with other parameters. Its label follows from this one's.
    pub(crate) fn with_launch(&self, plan: &Plan, launch: Launch) -> Result<Self, Error> {
        let Launch { instances, protocol } = launch;
        let mut plan = plan.clone();
        if plan.instances() != instances {
            plan = plan.with_instances(instances)?;
        }
        if plan.protocol() != protocol {
            plan = plan.with_protocol(protocol)?;
        }
        // It is made on first use, which must not be in a later call.
        plan.executable();
        let way = fingerprint(((instances as u64) << 8 | protocol as u64).to_le_bytes());
        Ok(Self {
            family: Family::Shared([plan.clone()].into()),
            plan: Some(plan),
            label: self.label.varied(way),
            ..*self
        })
    }
}
