//! Checks and times a plan with all ranks in this process.

use ringsmith_compiler::{Error, Lowering, Plan};
use ringsmith_runtime::internal::Sequence;
use ringsmith_runtime::{CudaGroup, HostGroup};

use crate::buffers::upload_registered;
use crate::problem::{Problem, Sample};
use crate::timing::{Measurement, Repeats};

/// A group of either backend.
#[derive(Debug)]
pub enum Group {
    /// On CPU threads.
    Host(HostGroup),
    /// On GPUs.
    Cuda(CudaGroup),
}

impl Group {
    /// Forces a lowering, or with `None` leaves the choice to the group.
    pub fn set_lowering(&mut self, lowering: Option<Lowering>) {
        match self {
            Self::Host(group) => group.set_lowering(lowering),
            Self::Cuda(group) => group.set_lowering(lowering),
        }
    }

    /// Runs `plan` once and counts the wrong elements.
    pub fn check<T: Sample>(&mut self, plan: &Plan, problem: &Problem<T>) -> Result<usize, Error> {
        let mut outputs = problem.outputs(plan.in_place())?;
        let (once, inputs) = (
            Sequence { plans: &[plan], repeats: 1 },
            (!plan.in_place()).then_some(&problem.inputs[..]),
        );
        match self {
            Self::Host(group) => group.run_sequence(once, inputs, &mut outputs, problem.op),
            Self::Cuda(group) => group.run_sequence(once, inputs, &mut outputs, problem.op),
        }?;
        Ok(problem.wrong(&outputs))
    }

    /// Checks `plan`, then times `calls` back-to-back calls five times, and takes the median.
    pub fn measure<T: Sample>(
        &mut self,
        plan: &Plan,
        problem: &Problem<T>,
        calls: Repeats,
    ) -> Result<Measurement, Error> {
        let wrong = self.check(plan, problem)?;
        let mut outputs = problem.outputs(plan.in_place())?;
        let inputs = (!plan.in_place()).then_some(&problem.inputs[..]);
        let plans = &[plan];
        let time = match self {
            Self::Host(group) => calls.time(|repeats| {
                group.run_sequence(Sequence { plans, repeats }, inputs, &mut outputs, problem.op)
            }),
            Self::Cuda(group) => {
                let inputs = inputs.map(|inputs| upload_registered(group, inputs)).transpose()?;
                let mut outputs = upload_registered(group, &outputs)?;
                calls.time(|repeats| {
                    group.run_sequence(
                        Sequence { plans, repeats },
                        inputs.as_deref(),
                        &mut outputs,
                        problem.op,
                    )
                })
            }
        }?;
        let (share_bytes, operator) = (problem.count * size_of::<T>(), problem.operator);
        let lowering = match self {
            Self::Host(group) => group.lowering_for(plan, share_bytes, operator),
            Self::Cuda(group) => group.lowering_for(plan, share_bytes, operator),
        }?;
        Ok(Measurement { wrong, time, lowering })
    }
}
