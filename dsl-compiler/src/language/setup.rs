//! From an attribute, and what a caller overrides of it, to the one variant that is built.

use std::str::FromStr;

use crate::checks::{check_range, check_ranks_per_node};
use crate::ir::metadata::Metadata;
use crate::ir::shape::{MAX_INSTANCES, Shape};
use crate::site::{Setting, Site};
use crate::{Collective, Error, Protocol, Rounding};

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

    /// The variants that a build checks at one size. It keeps those that choose no root.
    pub fn listed(self, ranks: usize, any_root: bool) -> impl Iterator<Item = Choices> {
        let other_roots = (1..if any_root { ranks } else { 1 }).map(Some);
        std::iter::once(None).chain(other_roots).flat_map(move |root| {
            let placements = self.variants().iter();
            placements.map(move |&it| Choices { in_place: Some(it), root, ..Choices::default() })
        })
    }

    /// The placement to build for a caller who may have asked for one.
    pub(super) fn choose(self, name: &str, in_place: Option<bool>) -> Result<bool, Error> {
        let chosen = in_place.unwrap_or(self == Self::InPlace);
        if self.variants().contains(&chosen) {
            return Ok(chosen);
        }
        let only = if chosen { "out of place" } else { "in place" };
        let message = format!(
            "`{name}` is written to run {only} only; `any_placement` in its attribute builds both"
        );
        Err(Error::invalid(message).at(Site::Setting(Setting::InPlace)))
    }
}

/// The value of one of a `#[collective]` function's extra arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Argument {
    /// For a `usize`.
    Number(usize),
    /// For a `bool`.
    Flag(bool),
}

impl From<usize> for Argument {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Argument {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl FromStr for Argument {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parsed = text.parse().map(Self::Number).or(text.parse().map(Self::Flag));
        parsed.map_err(|_| Error::invalid(format!("{text:?} is not a number, `true` or `false`")))
    }
}

/// An extra parameter of the function.
#[derive(Clone, Copy, Debug)]
pub struct Parameter<'a> {
    /// As the function spells it.
    pub name: &'a str,
    /// Otherwise it is a `usize`.
    pub is_bool: bool,
}

/// The values of an attribute that are the same for every variant.
#[derive(Clone, Copy, Debug)]
pub struct Declaration<'a> {
    /// The function's name.
    pub name: &'a str,
    /// What it must compute.
    pub collective: Collective,
    /// The placements it is written for.
    pub placement: Placement,
    /// How many copies of the plan run side by side.
    pub instances: usize,
    /// The protocol of its connections.
    pub protocol: Protocol,
    /// The least size that it is meant for.
    pub min_bytes: u64,
    /// The greatest.
    pub max_bytes: Option<u64>,
    /// Labels for selectors.
    pub tags: &'a [(&'a str, u64)],
    /// Whether ranks that round differently are an error.
    pub bit_identical: bool,
    /// Whether elements that are reduced in different orders are an error.
    pub batch_invariant: bool,
    /// Where partial results are rounded.
    pub rounding: Rounding,
    /// The function's parameters after the first.
    pub parameters: &'a [Parameter<'a>],
}

/// A value of the attribute that is an expression. Each may use the ones before it, up to the
/// arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    /// `ranks_per_node`
    RanksPerNode,
    /// The default of this extra parameter; a `bool` is 0 or 1.
    Argument(usize),
    /// `chunks`
    Chunks,
    /// `inputs`
    Inputs,
    /// `outputs`
    Outputs,
    /// `max_blocks`
    MaxBlocks,
}

/// The variables of a [`Formula`].
#[derive(Clone, Copy, Debug)]
pub struct Known<'a> {
    /// The number of ranks.
    pub ranks: usize,
    /// `ranks`, unless it is set.
    pub ranks_per_node: usize,
    /// The extra arguments so far.
    pub arguments: &'a [usize],
}

/// What a caller asks for. `None` leaves the attribute's value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after the attribute's key")]
pub struct Choices {
    pub in_place: Option<bool>,
    pub root: Option<usize>,
    pub ranks_per_node: Option<usize>,
    pub instances: Option<usize>,
    pub protocol: Option<Protocol>,
    pub max_blocks: Option<usize>,
    /// By name. A later value replaces an earlier one.
    pub arguments: Vec<(String, Argument)>,
}

/// Everything about a variant but its operations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setup {
    /// The function's name.
    pub name: String,
    /// Collective, ranks, chunks and placement.
    pub shape: Shape,
    /// How many copies of the plan run side by side.
    pub instances: usize,
    /// The protocol of its connections.
    pub protocol: Protocol,
    /// The most blocks that a rank may run, counting instances.
    pub max_blocks: Option<usize>,
    /// Whether ranks that round differently are an error.
    pub bit_identical: bool,
    /// Whether elements that are reduced in different orders are an error.
    pub batch_invariant: bool,
    /// Whether each connection carries its transfers in the order in which they were written.
    pub keeps_order: bool,
    /// Where partial results are rounded.
    pub rounding: Rounding,
    /// When to use the plan.
    pub metadata: Metadata,
    /// The function's extra arguments; a `bool` is 0 or 1.
    pub arguments: Vec<usize>,
}

impl Setup {
    /// With the attribute's defaults.
    pub fn new(name: &str, shape: Shape) -> Self {
        Self {
            name: name.to_owned(),
            shape,
            instances: 1,
            protocol: Protocol::Simple,
            max_blocks: None,
            bit_identical: false,
            batch_invariant: false,
            keeps_order: false,
            rounding: Rounding::Links,
            metadata: Metadata::default(),
            arguments: Vec::new(),
        }
    }

    /// `p.ranks_per_node()`
    pub fn ranks_per_node(&self) -> usize {
        self.metadata.ranks_per_node.unwrap_or(self.shape.ranks()).max(1)
    }

    /// `p.nodes()`
    pub fn nodes(&self) -> usize {
        self.shape.ranks() / self.ranks_per_node()
    }

    /// `p.ahead(rank, steps)`
    pub fn ahead(&self, rank: usize, steps: usize) -> usize {
        let ranks = self.shape.ranks();
        (rank % ranks + steps % ranks) % ranks
    }

    /// `p.behind(rank, steps)`
    pub fn behind(&self, rank: usize, steps: usize) -> usize {
        let ranks = self.shape.ranks();
        self.ahead(rank, ranks - steps % ranks)
    }
}

impl Declaration<'_> {
    /// `evaluate` gives the value of a formula, or `None` if the attribute leaves it out.
    pub fn setup<E: From<Error>>(
        &self,
        ranks: usize,
        choices: &Choices,
        mut evaluate: impl FnMut(Formula, Known<'_>) -> Result<Option<usize>, E>,
    ) -> Result<Setup, E> {
        let in_place = self.placement.choose(self.name, choices.in_place)?;
        let mut shape = Shape::new(self.collective, ranks, 1, in_place)?;
        if let Some(root) = choices.root {
            shape = shape.with_root(root)?;
        }
        let instances = choices.instances.unwrap_or(self.instances);
        check_range(Setting::Instances, instances, MAX_INSTANCES)?;
        let mut value = |chosen: Option<usize>, formula, known: Known<'_>| {
            if chosen.is_some() { Ok(chosen) } else { evaluate(formula, known) }
        };

        let known = Known { ranks, ranks_per_node: ranks, arguments: &[] };
        let ranks_per_node = value(choices.ranks_per_node, Formula::RanksPerNode, known)?;
        let known = Known { ranks_per_node: ranks_per_node.unwrap_or(ranks), ..known };
        check_ranks_per_node(known.ranks_per_node, ranks)?;
        let mut arguments = Vec::new();
        for (index, chosen) in self.chosen_arguments(choices)?.into_iter().enumerate() {
            let found =
                value(chosen, Formula::Argument(index), Known { arguments: &arguments, ..known })?;
            let name = self.parameters[index].name;
            arguments.push(found.ok_or_else(|| bad_argument(format!("`{name}` has no value")))?);
        }

        let known = Known { arguments: &arguments, ..known };
        let shares = [value(None, Formula::Inputs, known)?, value(None, Formula::Outputs, known)?];
        if shares != [None; 2] {
            shape = shape.with_shares(shares[0].unwrap_or(1), shares[1].unwrap_or(1))?;
        }
        let shape = shape.with_chunks(value(None, Formula::Chunks, known)?.unwrap_or(1))?;
        let max_blocks = value(choices.max_blocks, Formula::MaxBlocks, known)?;
        let tags = self.tags.iter().map(|&(name, value)| (name.to_owned(), value)).collect();
        let Self { min_bytes, max_bytes, bit_identical, batch_invariant, rounding, .. } = *self;
        let metadata = Metadata { ranks_per_node, min_bytes, max_bytes, tags };
        metadata.check(ranks)?;
        let (name, protocol) = (self.name.to_owned(), choices.protocol.unwrap_or(self.protocol));
        Ok(Setup {
            name,
            shape,
            instances,
            protocol,
            max_blocks,
            bit_identical,
            batch_invariant,
            keeps_order: false,
            rounding,
            metadata,
            arguments,
        })
    }

    /// By parameter.
    fn chosen_arguments(&self, choices: &Choices) -> Result<Vec<Option<usize>>, Error> {
        let mut chosen = vec![None; self.parameters.len()];
        for (name, argument) in &choices.arguments {
            let Some(index) = self.parameters.iter().position(|known| known.name == name) else {
                let names = Vec::from_iter(self.parameters.iter().map(|p| format!("`{}`", p.name)));
                let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
                let function = self.name;
                return Err(bad_argument(format!(
                    "`{function}` has no argument `{name}`; it has {known}"
                )));
            };
            chosen[index] = Some(match (*argument, self.parameters[index].is_bool) {
                (Argument::Number(number), false) => number,
                (Argument::Flag(flag), true) => flag.into(),
                (_, true) => {
                    return Err(bad_argument(format!("`{name}` must be `true` or `false`")));
                }
                (_, false) => return Err(bad_argument(format!("`{name}` must be a number"))),
            });
        }
        Ok(chosen)
    }
}

fn bad_argument(message: String) -> Error {
    Error::invalid(message).at(Site::Setting(Setting::Arguments))
}
