//! Why an algorithm does not fit a call, and the account of a whole choice.

use std::fmt;

use ringsmith_compiler::{DataType, Error, Lowering, Operator};

use super::{BufferMode, Description, Kind};
use crate::Request;

/// Which algorithm a call would run, and why not each other one of its collective.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub(super) chosen: Result<String, Error>,
    pub(super) lowering: Option<Lowering>,
    pub(super) is_batch_invariant: bool,
    /// If not, that goes without saying.
    pub(super) depends_on_order: bool,
    /// By name, in the collection's order.
    pub(super) reasons: Vec<(String, String)>,
}

impl Explanation {
    /// The name of the algorithm that would run.
    ///
    /// # Errors
    ///
    /// The one that the call would return.
    pub fn chosen(&self) -> Result<&str, Error> {
        self.chosen.as_deref().map_err(Error::clone)
    }

    /// How its plan would be run. A native algorithm has none.
    pub fn lowering(&self) -> Option<Lowering> {
        self.lowering
    }

    /// Whether each element would get the same bits at any other count, offset, placement and
    /// registration, with these options. It is false if your algorithms, selectors or tuning table
    /// could give some such call another order of reduction, and for a native reduction of floats.
    pub fn is_batch_invariant(&self) -> bool {
        self.is_batch_invariant
    }

    /// Each algorithm of the collective, and why it was or was not chosen. The reasons are for
    /// people, and their wording may change in any release.
    pub fn reasons(&self) -> impl Iterator<Item = (&str, &str)> {
        self.reasons.iter().map(|(name, reason)| (name.as_str(), reason.as_str()))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.chosen() {
            Ok(name) => write!(f, "`{name}` runs")?,
            Err(error) => write!(f, "nothing runs: {error}")?,
        }
        self.lowering.map_or(Ok(()), |lowering| write!(f, " as `{lowering}`"))?;
        if self.chosen.is_ok() && self.depends_on_order {
            let not = if self.is_batch_invariant { "" } else { "not " };
            write!(f, ", and the call is {not}batch-invariant")?;
        }
        self.reasons().try_for_each(|(name, reason)| write!(f, "\n  {name}: {reason}"))
    }
}

/// The first condition of an algorithm that a request does not meet.
#[derive(Clone, Copy)]
pub(super) enum Misfit<'a> {
    /// Words that go round a number, that number, and the request's.
    Constraint([&'static str; 2], usize, usize),
    /// An element type or operator, and the request's.
    Arithmetic(&'static str, &'static str),
    Placement {
        in_place: bool,
    },
    /// It is native and for one placement, which the caller has not declared.
    Undeclared,
    Size(&'a Description, u64),
    Unbuildable(&'a Error),
}

impl<'a> Misfit<'a> {
    fn of_constraint(
        words: [&'static str; 2],
        wanted: Option<usize>,
        found: usize,
    ) -> Option<Self> {
        wanted
            .filter(|&wanted| wanted != found)
            .map(|wanted| Self::Constraint(words, wanted, found))
    }

    /// What rules it out for every call of the request's communicator.
    pub(super) fn of_job(description: &Description, request: &Request<'_>) -> Option<Self> {
        let (wanted, found) = (description.ranks_per_node, request.ranks_per_node);
        Self::of_constraint(["", " ranks"], description.ranks, request.ranks)
            .or(Self::of_constraint(["", " ranks on each host"], wanted, found))
    }

    /// Takes an algorithm that says nothing of hosts to be for one.
    pub(super) fn of_hosts(description: &Description, request: &Request<'_>) -> Option<Self> {
        let wanted = description.ranks_per_node.or(Some(request.ranks));
        Self::of_constraint(["", " ranks on each host"], wanted, request.ranks_per_node)
    }

    pub(super) fn of(description: &'a Description, request: &Request<'_>) -> Option<Self> {
        let arithmetic = |wanted: Option<&'static str>, found| {
            wanted.filter(|&wanted| wanted != found).map(|wanted| Self::Arithmetic(wanted, found))
        };
        let bytes = request.bytes();
        Self::of_job(description, request)
            .or(Self::of_constraint(["root ", ""], description.root, request.root))
            .or_else(|| {
                arithmetic(description.data_type.map(DataType::name), request.data_type.name())
            })
            .or_else(|| {
                arithmetic(description.operator.map(Operator::name), request.operator.name())
            })
            .or_else(|| Self::of_placement(description, request))
            .or((!description.byte_range.contains(&bytes))
                .then_some(Self::Size(description, bytes)))
    }

    fn of_placement(description: &Description, request: &Request<'_>) -> Option<Self> {
        let is_for_in_place = match description.buffer_mode {
            BufferMode::Any => return None,
            BufferMode::InPlace => true,
            BufferMode::OutOfPlace => false,
        };
        match (request.is_placement_open, description.kind) {
            // A rank whose placement is not the plan's copies its data aside.
            (true, Kind::Dsl) => None,
            (true, Kind::Native) => Some(Self::Undeclared),
            (false, _) => (is_for_in_place != request.in_place)
                .then_some(Self::Placement { in_place: request.in_place }),
        }
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Constraint([before, after], wanted, found) => {
                write!(f, "it is for {before}{wanted}{after}, not {found}")
            }
            Self::Arithmetic(wanted, found) => write!(f, "it is for {wanted}, not {found}"),
            Self::Placement { in_place: true } => f.write_str("it runs out of place only"),
            Self::Placement { in_place: false } => f.write_str("it runs in place only"),
            Self::Undeclared => f.write_str(
                "it is native and for one placement, which `Options::with_in_place` must declare",
            ),
            Self::Size(Description { byte_range, .. }, found) if found < *byte_range.start() => {
                write!(f, "it is for {} bytes or more, not {found}", byte_range.start())
            }
            Self::Size(Description { byte_range, .. }, found) => {
                write!(f, "it is for up to {} bytes, not {found}", byte_range.end())
            }
            Self::Unbuildable(error) => write!(f, "it cannot be built: {error}"),
        }
    }
}
