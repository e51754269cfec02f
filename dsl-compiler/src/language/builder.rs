//! Plans from schedules that are data, such as a solver's output, with no macro involved.

use super::{Choices, Declaration, Formula, Placement, Program, Setup, program};
use crate::{Collective, Error, Plan, Protocol, Rounding};

/// The attribute of a `#[collective]` function as a value, from [`Plan::builder`].
///
/// ```
/// use ringsmith::{Collective, Plan};
///
/// let order = [0, 2, 1, 3];
/// let plan = Plan::builder("chain", Collective::Broadcast, 4).in_place(true).compile(|p| {
///     for hop in order.windows(2) {
///         p.output(hop[0], 0).copy_to(p.output(hop[1], 0));
///     }
/// })?;
/// assert_eq!(plan.blocks_per_rank(), 1);
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PlanBuilder {
    name: String,
    collective: Collective,
    ranks: usize,
    chunks: usize,
    shares: Option<[usize; 2]>,
    min_bytes: u64,
    max_bytes: Option<u64>,
    tags: Vec<(String, u64)>,
    bit_identical: bool,
    batch_invariant: bool,
    keeps_order: bool,
    rounding: Rounding,
    choices: Choices,
}

impl Plan {
    /// Starts a plan whose operations are known only at run time.
    pub fn builder(name: &str, collective: Collective, ranks: usize) -> PlanBuilder {
        PlanBuilder {
            name: name.to_owned(),
            collective,
            ranks,
            chunks: 1,
            shares: None,
            min_bytes: 0,
            max_bytes: None,
            tags: Vec::new(),
            bit_identical: false,
            batch_invariant: false,
            keeps_order: false,
            rounding: Rounding::Links,
            choices: Choices::default(),
        }
    }
}

impl PlanBuilder {
    /// The number of chunks in NCCL's `count` elements, which is otherwise 1.
    pub fn chunks(self, chunks: usize) -> Self {
        Self { chunks, ..self }
    }

    /// For a custom collective: how many times `count` elements its input and its output hold.
    pub fn shares(self, inputs: usize, outputs: usize) -> Self {
        Self { shares: Some([inputs, outputs]), ..self }
    }

    /// Whether input and output alias. By default they do not.
    pub fn in_place(mut self, in_place: bool) -> Self {
        self.choices.in_place = Some(in_place);
        self
    }

    /// The root of a rooted collective, which is otherwise rank 0.
    pub fn root(mut self, root: usize) -> Self {
        self.choices.root = Some(root);
        self
    }

    /// How many consecutive ranks each node has. By default there is one node.
    pub fn ranks_per_node(mut self, ranks_per_node: usize) -> Self {
        self.choices.ranks_per_node = Some(ranks_per_node);
        self
    }

    /// How many copies of the plan run side by side, which is otherwise 1.
    pub fn instances(mut self, instances: usize) -> Self {
        self.choices.instances = Some(instances);
        self
    }

    /// The protocol of its connections, which is otherwise [`Protocol::Simple`].
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.choices.protocol = Some(protocol);
        self
    }

    /// The most thread blocks that a rank may run, counting instances.
    pub fn max_blocks(mut self, max_blocks: usize) -> Self {
        self.choices.max_blocks = Some(max_blocks);
        self
    }

    /// The least size of a rank's larger buffer that the plan is meant for.
    pub fn min_bytes(self, min_bytes: u64) -> Self {
        Self { min_bytes, ..self }
    }

    /// The greatest size of a rank's larger buffer that the plan is meant for.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes: Some(max_bytes), ..self }
    }

    /// Adds a label for selectors, or replaces its value.
    pub fn tag(mut self, name: &str, value: u64) -> Self {
        self.tags.push((name.to_owned(), value));
        self
    }

    /// Refuses the plan unless it [is bit-identical](Plan::is_bit_identical).
    pub fn bit_identical(self) -> Self {
        Self { bit_identical: true, ..self }
    }

    /// Refuses the plan unless it [is batch-invariant](Plan::is_batch_invariant).
    pub fn batch_invariant(self) -> Self {
        Self { batch_invariant: true, ..self }
    }

    /// Has partial results travel wide, so that [only results are rounded](Rounding::Results).
    pub fn wide_partials(self) -> Self {
        Self { rounding: Rounding::Results, ..self }
    }

    /// Has each connection carry its transfers one by one, in the order in which they are written.
    ///
    /// Otherwise each goes as early as its data allows, which undoes a schedule that has been timed.
    pub fn in_order(self) -> Self {
        Self { keeps_order: true, ..self }
    }

    /// Runs `schedule`, then compiles and verifies what it did.
    ///
    /// # Errors
    ///
    /// Those of [`Variant::compile`](crate::Variant::compile).
    pub fn compile(&self, schedule: impl FnOnce(&Program)) -> Result<Plan, Error> {
        let tags = Vec::from_iter(self.tags.iter().map(|(name, value)| (name.as_str(), *value)));
        let declaration = Declaration {
            name: &self.name,
            collective: self.collective,
            placement: Placement::Any,
            instances: 1,
            protocol: Protocol::Simple,
            min_bytes: self.min_bytes,
            max_bytes: self.max_bytes,
            tags: &tags,
            bit_identical: self.bit_identical,
            batch_invariant: self.batch_invariant,
            rounding: self.rounding,
            parameters: &[],
        };
        let setup = declaration.setup(self.ranks, &self.choices, |formula, _| {
            Ok::<_, Error>(match formula {
                Formula::Chunks => Some(self.chunks),
                Formula::Inputs => self.shares.map(|[inputs, _]| inputs),
                Formula::Outputs => self.shares.map(|[_, outputs]| outputs),
                _ => None,
            })
        })?;
        let setup = Setup { keeps_order: self.keeps_order, ..setup };
        program::record(setup, |program, _| schedule(program))?.compile()
    }
}
