//! What selection gives a call.

use std::sync::Arc;

use ringsmith_compiler::{Lowering, Plan};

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
pub(crate) struct Candidate {
    /// With the instances and protocol that it is given. A native algorithm has none.
    pub(crate) plan: Option<Plan>,
    pub(crate) lowering: Lowering,
    /// Equal on all ranks that have chosen alike.
    pub(crate) label: Label,
    /// For each protocol that other counts may give this algorithm and method, its plan with the
    /// most instances. A GPU prepares them all at once, so that a new count needs nothing new.
    pub(crate) family: Arc<[Plan]>,
    /// Its place among the chooser's, unless the caller gave the plan.
    pub(crate) place: Option<usize>,
}
