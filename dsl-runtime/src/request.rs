//! What selection sees of a call.

use ringsmith_compiler::internal::Shape;
use ringsmith_compiler::{Collective, DataType, Error, Operator, Plan, Rounding};

use crate::candidate::Facts;
use crate::options::{NO_OPTIONS, Options};

/// A call, in terms that are the same on every rank. [`Communicator::request`](crate::Communicator::request)
/// makes one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// What it computes.
    pub collective: Collective,
    /// NCCL's `count`.
    pub count: usize,
    /// The type of its elements.
    pub data_type: DataType,
    /// `Sum` unless it reduces.
    pub operator: Operator,
    /// 0 unless it is rooted.
    pub root: usize,
    /// Whether it is in place on all ranks. On GPUs, selectors see `true` only if that is
    /// [declared](Options::with_in_place).
    pub in_place: bool,
    /// Whether all ranks can address each other's buffers, which on several hosts they never can.
    /// On GPUs, selectors see what is [declared](Options::with_registered).
    pub registered: bool,
    /// The number of ranks.
    pub ranks: usize,
    /// How many consecutive ranks each host has. If hosts differ, or take ranks in turn, it is the
    /// size of the largest equal runs of ranks that each lie on one host.
    pub ranks_per_node: usize,
    /// The caller's hints and other options.
    pub options: &'a Options,
    /// Whether ranks may differ in placement. Then `in_place` is false.
    pub(crate) is_placement_open: bool,
}

/// Calls that differ only in size, root and arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    /// What they compute.
    pub collective: Collective,
    /// As in [`Request`].
    pub registered: bool,
    /// As in [`Request`].
    pub in_place: bool,
}

impl Request<'_> {
    /// An out-of-place sum with root 0, on ordinary buffers of one host.
    pub(crate) fn new(
        collective: Collective,
        count: usize,
        data_type: DataType,
        ranks: usize,
    ) -> Self {
        Self {
            collective,
            count,
            data_type,
            operator: Operator::Sum,
            root: 0,
            in_place: false,
            registered: false,
            ranks,
            ranks_per_node: ranks,
            options: &NO_OPTIONS,
            is_placement_open: false,
        }
    }

    /// The same call, of which this much is known.
    pub(crate) fn knowing(self, facts: Facts) -> Self {
        Self {
            in_place: facts.in_place == Some(true),
            is_placement_open: facts.in_place.is_none(),
            registered: facts.registered,
            ..self
        }
    }

    pub(crate) fn series(&self) -> Series {
        Series { collective: self.collective, registered: self.registered, in_place: self.in_place }
    }

    /// What the caller wants in place of a plan's own.
    pub(crate) fn rounding(&self) -> Option<Rounding> {
        self.options.wide_partials().then_some(Rounding::Results)
    }

    /// `plan` as this call runs it.
    pub(crate) fn specialise<'p>(&self, plan: &'p Plan) -> &'p Plan {
        plan.specialised(self.data_type, self.operator, self.rounding())
    }

    /// Whether two plans can give it different bits.
    pub(crate) fn depends_on_order(&self) -> bool {
        self.collective.reduces() && !self.operator.is_exact(self.data_type)
    }

    /// The size of a rank's larger buffer, which is what size ranges are of.
    pub fn bytes(&self) -> u64 {
        use Collective::{AllGather, AllToAll, Gather, ReduceScatter, Scatter};
        let has_shares =
            matches!(self.collective, AllGather | ReduceScatter | AllToAll | Gather | Scatter);
        let shares = if has_shares { self.ranks } else { 1 };
        (self.count as u64)
            .saturating_mul(self.data_type.size() as u64)
            .saturating_mul(shares as u64)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.bytes() > isize::MAX as u64 {
            return Err(Error::invalid(format!("no buffer can hold a count of {}", self.count)));
        }
        self.operator.check(self.data_type)?;
        let shape = Shape::new(self.collective, self.ranks, 1, self.in_place)?;
        if self.root == 0 { Ok(()) } else { shape.with_root(self.root).map(drop) }
    }
}
