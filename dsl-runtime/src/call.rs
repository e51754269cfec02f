//! Checks a call against its plan, before anything is written.

use ringsmith_compiler::internal::{Rank, Shape};
use ringsmith_compiler::{Error, Operator, Plan};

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
        operator: Operator,
    ) -> Result<Call, Error> {
        let first = self.plans.first().ok_or_else(|| Error::invalid("there is no plan to run"))?;
        let call = Call::of(first, ranks, inputs.is_none())?;
        let buffers = |plan: &Plan| {
            (plan.collective(), plan.root(), plan.input_shares(), plan.output_shares())
        };
        for plan in self.plans {
            Call::of(plan, ranks, inputs.is_none())?;
            plan.effective_operator(operator)?;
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

#[derive(Clone, Copy)]
pub(crate) struct Call(pub(crate) Shape);

impl Call {
    /// Checks that `plan` is for so many ranks and this placement.
    pub(crate) fn of(plan: &Plan, ranks: usize, in_place: bool) -> Result<Self, Error> {
        let problem = if plan.ranks() != ranks {
            format!("is for {} ranks, but the group has {ranks}", plan.ranks())
        } else if plan.in_place() && !in_place {
            "is an in-place plan: use `run_in_place`".to_owned()
        } else if !plan.in_place() && in_place {
            "is an out-of-place plan: use `run`, or build it in place".to_owned()
        } else {
            return Ok(Self(plan.executable().shape));
        };
        Err(Error::invalid(format!("`{}` {problem}", plan.name())))
    }

    /// NCCL's `count`, from each rank's (input, output) lengths. In place, both are its one buffer's.
    /// Out of place, a buffer that the rank has no use for may have any length.
    pub(crate) fn count(
        self,
        lengths: impl Iterator<Item = (usize, usize)>,
    ) -> Result<usize, Error> {
        self.count_on((0..).map(Rank).zip(lengths))
    }

    /// The same, from some ranks' lengths.
    pub(crate) fn count_on(
        self,
        lengths: impl IntoIterator<Item = (Rank, (usize, usize))>,
    ) -> Result<usize, Error> {
        let Self(shape) = self;
        let (inputs, outputs) = (shape.input_shares(), shape.output_shares());
        let mut count = None;
        for (rank, (input, output)) in lengths {
            let buffers = match shape.in_place() {
                true => [Some(("buffer", inputs.max(outputs), output)), None],
                false => [
                    shape.has_input(rank).then_some(("input", inputs, input)),
                    shape.has_output(rank).then_some(("output", outputs, output)),
                ],
            };
            for (role, shares, length) in buffers.into_iter().flatten() {
                let need = match count.replace(length / shares) {
                    None if !length.is_multiple_of(shares) => {
                        format!("needs a multiple of {shares}")
                    }
                    Some(count) if Some(length) != count.checked_mul(shares) => {
                        format!("with a count of {count} needs {}", count.saturating_mul(shares))
                    }
                    _ => continue,
                };
                return Err(Error::invalid(format!(
                    "rank {rank}'s {role} has {length} elements, but {} on {} ranks {need}",
                    shape.collective(),
                    shape.ranks(),
                )));
            }
        }
        Ok(count.unwrap_or(0))
    }
}
