//! Plans from schedules that are data, such as a solver's output, with no macro involved.

use super::{Choices, Declaration, Formula, Placement, Program, program};
use crate::{Collective, Error, Plan, Protocol};

/// The attribute of a `#[collective]` function as a value, from [`Plan::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PlanBuilder {
    name: String,
    collective: Collective,
    ranks: usize,
    chunks: usize,
    shares: Option<[usize; 2]>,
    choices: Choices,
}

impl Plan {
    /// Starts a plan whose operations are known only at run time.
    pub fn builder(name: &str, collective: Collective, ranks: usize) -> PlanBuilder {
        let (name, choices) = (name.to_owned(), Choices::default());
        PlanBuilder { name, collective, ranks, chunks: 1, shares: None, choices }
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

    /// Runs `schedule`, then compiles and verifies what it did.
    ///
    /// [`Plan::with_instances`] and [`Plan::with_protocol`] give the plan's other variants.
    pub fn compile(&self, schedule: impl FnOnce(&Program)) -> Result<Plan, Error> {
        let declaration = Declaration {
            name: &self.name,
            collective: self.collective,
            placement: Placement::Any,
            instances: 1,
            protocol: Protocol::Simple,
            min_bytes: 0,
            max_bytes: None,
            tags: &[],
            bit_identical: false,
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
        program::record(setup, |program, _| schedule(program))?.compile()
    }
}
