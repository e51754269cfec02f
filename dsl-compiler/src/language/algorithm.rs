//! A `#[collective]` function as a value: its embedded plans, and a way to compile others.

use std::sync::OnceLock;

use super::{Program, Settings, program};
use crate::shape::{Shape, check_ranks};
use crate::{Collective, Error, Plan, Protocol};

/// Which placements the attribute asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The default.
    OutOfPlace,
    /// `in_place`
    InPlace,
    /// `any_placement`
    Any,
}

impl Placement {
    /// The values of `in_place` to build, the default first.
    pub fn variants(self) -> &'static [bool] {
        match self {
            Self::OutOfPlace => &[false],
            Self::InPlace => &[true],
            Self::Any => &[false, true],
        }
    }

    /// The placement to build for a caller who may have asked for one.
    pub fn choose(self, name: &str, in_place: Option<bool>) -> Result<bool, Error> {
        let chosen = in_place.unwrap_or(self == Self::InPlace);
        if self.variants().contains(&chosen) {
            return Ok(chosen);
        }
        let only = if chosen { "out of place" } else { "in place" };
        Err(Error::invalid(format!(
            "`{name}` is written to run {only} only; `any_placement` in its attribute builds both"
        )))
    }
}

/// A plan and its entry kernel as the macro stored them.
#[derive(Debug)]
pub struct Embedded {
    ranks: usize,
    in_place: bool,
    json: &'static str,
    ptx_entry: &'static str,
    plan: OnceLock<Result<Plan, Error>>,
}

impl Embedded {
    /// Anyone can call this, so neither text is trusted.
    pub const fn new(
        ranks: usize,
        in_place: bool,
        json: &'static str,
        ptx_entry: &'static str,
    ) -> Self {
        Self { ranks, in_place, json, ptx_entry, plan: OnceLock::new() }
    }

    fn plan(&self) -> Result<&Plan, Error> {
        let load = || Plan::from_json(self.json).map(|plan| plan.with_embedded(self.ptx_entry));
        self.plan.get_or_init(load).as_ref().map_err(Error::clone)
    }
}

/// The attribute and function that the macro saw.
#[derive(Debug)]
pub struct Definition {
    /// Name, instances and protocol.
    pub settings: Settings<'static>,
    /// The first paragraph of the doc comment, on one line.
    pub summary: &'static str,
    /// What the function must compute.
    pub collective: Collective,
    /// The placements it is written for.
    pub placement: Placement,
    /// The attribute's `chunks`, from `ranks`.
    pub chunks: fn(usize) -> usize,
    /// The function itself.
    pub body: fn(&Program),
    /// The plans built with the crate.
    pub embedded: &'static [Embedded],
}

/// A `#[collective]` function as a value, from its `algorithm()`.
#[derive(Clone, Copy, Debug)]
pub struct Algorithm(&'static Definition);

impl Algorithm {
    #[doc(hidden)]
    pub const fn new(definition: &'static Definition) -> Self {
        Self(definition)
    }

    /// The function's name.
    pub fn name(self) -> &'static str {
        self.0.settings.name
    }

    /// The first paragraph of the function's doc comment.
    pub fn summary(self) -> &'static str {
        self.0.summary
    }

    /// What it computes.
    pub fn collective(self) -> Collective {
        self.0.collective
    }

    /// The rank counts that were compiled and verified with the crate, in the attribute's order.
    pub fn built_ranks(self) -> Vec<usize> {
        let default_in_place = self.0.placement == Placement::InPlace;
        let built = self.0.embedded.iter().filter(|plan| plan.in_place == default_in_place);
        built.map(|plan| plan.ranks).collect()
    }

    /// The variant for `ranks` ranks, with the attribute's other values.
    pub fn with(self, ranks: usize) -> Variant {
        Variant { definition: self.0, ranks, in_place: None, settings: self.0.settings }
    }
}

/// Chooses which plan to make from a `#[collective]` function.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Variant {
    definition: &'static Definition,
    ranks: usize,
    in_place: Option<bool>,
    settings: Settings<'static>,
}

impl Variant {
    /// Chooses the placement of an `any_placement` function, which is otherwise out of place.
    pub fn in_place(mut self, in_place: bool) -> Self {
        self.in_place = Some(in_place);
        self
    }

    /// Runs this many copies of the plan side by side, each on its own part of the data.
    pub fn instances(mut self, instances: usize) -> Self {
        self.settings.instances = instances;
        self
    }

    /// Uses another protocol than the attribute's.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.settings.protocol = protocol;
        self
    }

    /// Runs the function now, then compiles and verifies what it did.
    pub fn compile(self) -> Result<Plan, Error> {
        let Definition { collective, chunks, body, .. } = *self.definition;
        let (ranks, in_place) = (self.ranks, self.chosen_placement()?);
        check_ranks(ranks)?;
        let chunks = std::panic::catch_unwind(|| chunks(ranks)).map_err(|_| {
            Error::invalid(format!("the attribute's `chunks` has no value for {ranks} ranks"))
        })?;
        let shape = Shape::new(collective, ranks, chunks, in_place)?;
        program::record(shape, body)?.compile(self.settings)
    }

    /// The plan that `cargo build` made for this variant, if the attribute lists it.
    pub fn plan(self) -> Result<&'static Plan, Error> {
        let Definition { settings: built, embedded, .. } = self.definition;
        let in_place = self.chosen_placement()?;
        let name = built.name;
        if (self.settings.instances, self.settings.protocol) != (built.instances, built.protocol) {
            return Err(Error::invalid(format!(
                "`{name}` was built with the attribute's instances and protocol: \
                 use `compile` for others"
            )));
        }
        match embedded.iter().find(|plan| (plan.ranks, plan.in_place) == (self.ranks, in_place)) {
            Some(plan) => plan.plan(),
            None => Err(Error::invalid(format!(
                "`{name}` was built for {:?} ranks, not {ranks}: \
                 add {ranks} to its attribute or call `{name}::compile({ranks})`",
                Algorithm(self.definition).built_ranks(),
                ranks = self.ranks,
            ))),
        }
    }

    fn chosen_placement(self) -> Result<bool, Error> {
        self.definition.placement.choose(self.settings.name, self.in_place)
    }
}
