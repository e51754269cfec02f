//! From a finished recording to a verified plan, or to the mistake in the program.

use super::explain::Dataflow;
use super::recorder::check_work;
use super::{Recorder, Setup, unused};
use crate::ir::Draft;
use crate::ir::postcondition::Postcondition;
use crate::ir::shape::Shape;
use crate::passes::{self, Goal, Operation};
use crate::site::Site;
use crate::{Error, ErrorKind, Plan};

impl Recorder {
    /// Compiles and verifies what was recorded.
    pub fn compile(mut self) -> Result<Plan, Error> {
        let shape = self.setup.shape;
        let postcondition = self.contract.postcondition(shape.collective())?;
        self.contract.check_links(&self.operations)?;
        self.lay_out_scratch();
        let dataflow = Dataflow {
            shape,
            operations: &self.operations,
            contract: &self.contract,
            postcondition: &postcondition,
        };
        let whole = |setup: &Setup| build(setup, shape, &self.operations, &postcondition);

        let parts = self.parts_of_a_chunk()?;
        let plan = if self.operations.iter().all(|operation| operation.hints.instances == 1) {
            whole(&self.setup)
        } else {
            let split = passes::split_instances(&self.operations, parts);
            let shape = shape.with_chunks(shape.chunks() * parts as usize)?;
            match build(&self.setup, shape, &split, &postcondition) {
                // The same fault, in the user's own chunks.
                Err(error) if error.kind() == ErrorKind::Faulty => {
                    whole(&Setup { max_blocks: None, ..self.setup.clone() }).and(Err(error))
                }
                plan => plan,
            }
        };
        let plan = plan.map_err(|error| dataflow.explain(error))?;
        if let Some(pair) = plan.disagreement().filter(|_| self.setup.bit_identical) {
            return Err(
                dataflow.explain_disagreement(pair.map(|(rank, chunk)| (rank, chunk / parts)))
            );
        }
        if self.setup.batch_invariant {
            plan.order().map_err(|variance| dataflow.explain_variance(variance, parts))?;
        }
        let warning = unused::warning(shape, &self.operations, &postcondition);
        Ok(plan.with_warnings(Vec::from_iter(warning)))
    }

    fn lay_out_scratch(&mut self) {
        let offsets = self.memory.offsets();
        for (operation, [src, dst]) in
            self.operations.iter_mut().zip(std::mem::take(&mut self.areas))
        {
            operation.src.slot.index += offsets[src.0 as usize];
            operation.dst.slot.index += offsets[dst.0 as usize];
        }
    }

    /// How finely chunks must be cut for every `with_instances` to share them out evenly.
    fn parts_of_a_chunk(&self) -> Result<u32, Error> {
        let (mut parts, mut operations) = (1_usize, 0);
        for operation in &self.operations {
            let instances = usize::from(operation.hints.instances);
            operations += instances;
            if instances > 1 {
                let length = operation.count as usize;
                let is_enough = |parts: &usize| (parts * length).is_multiple_of(instances);
                let before = parts;
                parts = (1..).map(|times| times * before).find(is_enough).unwrap_or(before);
                check_work(operations, self.accesses * parts, operation.site)?;
                if parts != before {
                    self.memory.check_refined(parts, operation.site)?;
                    check_cut(self.setup.shape, parts, operation.site)?;
                }
            }
        }
        Ok(parts as u32)
    }
}

fn check_cut(shape: Shape, parts: usize, site: Site) -> Result<(), Error> {
    let chunks = shape.chunks().saturating_mul(parts);
    shape.with_chunks(chunks).map(drop).map_err(|_| {
        let message = format!(
            "to share this among its instances, every chunk is cut into {parts}, \
             and {chunks} chunks in a share are too many"
        );
        Error::program(site, message)
            .with_hint("use a number of instances that divides the operation's length")
    })
}

fn build(
    setup: &Setup,
    shape: Shape,
    operations: &[Operation],
    postcondition: &Postcondition,
) -> Result<Plan, Error> {
    let Setup { instances, protocol, rounding, max_blocks, keeps_order, .. } = *setup;
    Plan::verify(Draft {
        name: setup.name.clone(),
        shape,
        protocol,
        rounding,
        instances,
        postcondition: postcondition.clone(),
        metadata: setup.metadata.clone(),
        ranks: passes::compile(
            &Goal { shape, postcondition, instances, max_blocks, keeps_order },
            operations,
        )?,
    })
}
