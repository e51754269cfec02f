//! A collective call in a rank's queue, and what becomes of it if ranks make it in different ways.

use std::cell::Cell;

use ringsmith_compiler::{Error, ErrorKind, Lowering};

use crate::backend::Algorithms;
use crate::call::Call;
use crate::candidate::{Candidate, Facts};
use crate::element::Reduction;
use crate::host::Host;
use crate::host::memory::LentCall;
use crate::job::{Exposure, Member, Operation, Signature};
use crate::shared::Arena;

pub(super) struct CollectiveCall {
    /// Its placement is that of the algorithm.
    pub(super) arguments: LentCall,
    /// By which peers can find its buffers, unless the call is not on registered ones.
    pub(super) tokens: Option<[u64; 2]>,
    pub(super) candidate: Candidate,
    /// Whether a call that differs only in its addresses would be given the same choice.
    pub(super) is_repeatable: bool,
    /// Whether selection has been told that its candidate runs.
    pub(super) has_run: Cell<bool>,
}

impl CollectiveCall {
    /// Becomes `call`, if only its addresses would change.
    #[inline(always)]
    pub(super) fn adapt(&mut self, call: &Call, tokens: Option<[u64; 2]>) -> bool {
        let Call { shape, reduction, input, output, .. } = *call;
        let own = &mut self.arguments;
        let has_its_plan = match (&own.plan, &call.plan) {
            (Some(own), Some(plan)) => own.is_clone_of(plan),
            (own, plan) => own.is_none() && plan.is_none(),
        };
        let is_alike = (own.input.bytes, own.output.bytes) == (input.bytes, output.bytes)
            && own.shape == shape
            && own.reduction == reduction
            && has_its_plan
            && own.options.is_clone_of(&call.options)
            && self.tokens.is_some() == tokens.is_some();
        if is_alike {
            own.requeue(input, output);
            self.tokens = tokens;
        }
        is_alike
    }

    #[inline(always)]
    pub(super) fn signature(&self) -> Signature {
        let Call { shape, count, reduction: Reduction { data_type, operator, .. }, .. } =
            *self.arguments;
        let (collective, root) = (shape.collective(), shape.root().index());
        Signature::new(
            Operation::Collective { collective, root, data_type, operator },
            count,
            shape.in_place(),
        )
        .with_lowering(self.candidate.lowering, self.tokens.is_some())
        .with_algorithm(&self.candidate.label)
    }

    pub(super) fn facts(&self) -> Facts {
        Facts { in_place: Some(self.arguments.shape.in_place()), registered: self.tokens.is_some() }
    }

    #[inline]
    pub(super) fn exposure(&self) -> Exposure {
        let Call { input, output, reduction, .. } = *self.arguments;
        let tokens = self.tokens.unwrap_or([input.address, output.address]);
        let exposure = Exposure { tokens, scalar: u64::from_ne_bytes(reduction.scalar) };
        if self.candidate.lowering == Lowering::Direct { exposure } else { Exposure::default() }
    }

    /// Whether this rank could scale a peer's input as that peer would.
    #[inline]
    pub(super) fn has_scalar_of_all(&self, member: &Member) -> bool {
        let own = self.exposure().scalar;
        self.candidate.lowering != Lowering::Direct
            || member.exposures().all(|other| other.scalar == own)
    }

    /// One algorithm must serve all ranks, which have announced the same call in different ways. So
    /// all choose again as if none were registered, and if only some are in place, those copy their
    /// input to `staging`. Returns whether that is how they differ.
    pub(super) fn reconcile(
        &mut self,
        member: &Member,
        announced: &Signature,
        algorithms: &mut impl Algorithms<Host>,
        staging: &mut Arena,
    ) -> Result<bool, Error> {
        let is_mixed = |property: fn(&Signature) -> bool| {
            member.signatures().any(|it| property(&it))
                && member.signatures().any(|it| !property(&it))
        };
        let is_placement_mixed = is_mixed(Signature::is_in_place);
        let can_reconcile = match is_placement_mixed {
            true => self.arguments.plan.is_none(),
            // Ranks that agree on the signature differ in their scalars.
            false => {
                is_mixed(Signature::is_registered)
                    || self.tokens.is_some() && member.all_agree(announced)
            }
        };
        if !can_reconcile {
            return Ok(false);
        }
        if is_placement_mixed && self.arguments.shape.in_place() {
            self.arguments.take_apart(member.rank(), staging)?;
        }
        (self.tokens, self.is_repeatable) = (None, false);
        // It is too late to refuse an argument: this ends the job.
        let mismatch = |error: Error| {
            let message = format!("ranks disagree on placement, registration or scalar: {error}");
            Error::new(ErrorKind::Mismatch, message)
        };
        let chosen = algorithms.choose(&self.arguments, self.facts());
        self.candidate = chosen.map_err(mismatch)?;
        self.has_run.set(false);
        Ok(true)
    }
}
