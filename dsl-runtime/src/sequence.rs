//! A group's calls on given plans, checked before anything is written.

use ringsmith_compiler::internal::Shape;
use ringsmith_compiler::{Error, Plan};

use crate::call::shape_of;
use crate::element::Reduction;

/// Calls made back to back on the same buffers, each rank going on as soon as it can.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// One call each, all with the same buffers.
    pub plans: &'a [&'a Plan],
    /// How many times to go through them.
    pub repeats: usize,
}

impl<'a> Sequence<'a> {
    pub(crate) fn once(plan: &'a &'a Plan) -> Self {
        Self { plans: std::slice::from_ref(plan), repeats: 1 }
    }

    /// Checks what can be checked without looking at buffers. In place, there are no `inputs`.
    pub(crate) fn check(
        self,
        ranks: usize,
        inputs: Option<usize>,
        outputs: usize,
        reduction: Reduction,
    ) -> Result<Shape, Error> {
        let first = self.plans.first().ok_or_else(|| Error::invalid("there is no plan to run"))?;
        let call = shape_of(first, ranks, inputs.is_none())?;
        let buffers = |plan: &Plan| {
            (plan.collective(), plan.root(), plan.input_shares(), plan.output_shares())
        };
        for plan in self.plans {
            shape_of(plan, ranks, inputs.is_none())?;
            reduction.as_applied_by(plan)?;
            if buffers(plan) != buffers(first) {
                let (name, collective) = (plan.name(), first.collective());
                return Err(Error::invalid(format!(
                    "`{name}` is not the same {collective} as the plans before it"
                )));
            }
        }
        match [inputs.unwrap_or(ranks), outputs].into_iter().find(|&buffers| buffers != ranks) {
            Some(buffers) => {
                Err(Error::invalid(format!("{buffers} buffers were given for {ranks} ranks")))
            }
            None => Ok(call),
        }
    }
}
