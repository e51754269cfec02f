//! Checks a call against its plan, before anything is written.

use ringsmith_compiler::{Collective, Error, Plan};

/// Calls made back to back on the same buffers, each rank going on as soon as it can.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// One call each, all of one collective and placement.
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
    ) -> Result<Call, Error> {
        let first = self.plans.first().ok_or_else(|| Error::invalid("there is no plan to run"))?;
        let call = Call { collective: first.collective(), ranks, in_place: inputs.is_none() };
        for plan in self.plans {
            let problem = if plan.ranks() != ranks {
                format!("is for {} ranks, but the group has {ranks}", plan.ranks())
            } else if plan.in_place() && !call.in_place {
                "is an in-place plan: use `run_in_place`".to_owned()
            } else if !plan.in_place() && call.in_place {
                "is an out-of-place plan: use `run`, or build it in place".to_owned()
            } else if plan.collective() != call.collective {
                format!("is not an {} like the plans before it", call.collective)
            } else {
                continue;
            };
            return Err(Error::invalid(format!("`{}` {problem}", plan.name())));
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
pub(crate) struct Call {
    collective: Collective,
    ranks: usize,
    in_place: bool,
}

impl Call {
    /// NCCL's `count`, from each rank's (input, output) lengths. In place, both are its one buffer's.
    pub(crate) fn count(
        self,
        lengths: impl Iterator<Item = (usize, usize)>,
    ) -> Result<usize, Error> {
        let Self { collective, ranks, in_place } = self;
        let (inputs, outputs) = (collective.input_shares(ranks), collective.output_shares(ranks));
        let roles = match in_place {
            true => [("buffer", inputs.max(outputs)); 2],
            false => [("input", inputs), ("output", outputs)],
        };
        let mut count = None;
        for (rank, (input, output)) in lengths.enumerate() {
            for ((role, shares), length) in roles.into_iter().zip([input, output]) {
                let count = *count.get_or_insert(length / shares);
                if Some(length) == count.checked_mul(shares) {
                    continue;
                }
                let need = if rank == 0 && role == roles[0].0 {
                    format!("needs a multiple of {shares}")
                } else {
                    format!("with a count of {count} needs {}", count.saturating_mul(shares))
                };
                return Err(Error::invalid(format!(
                    "rank {rank}'s {role} has {length} elements, but {collective} on {ranks} ranks {need}"
                )));
            }
        }
        Ok(count.unwrap_or(0))
    }
}
