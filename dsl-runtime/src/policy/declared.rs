//! What selection knows of the buffers of a call on GPUs, where no rank waits to hear of the others'.

use ringsmith_compiler::{Lowering, Plan};

use super::lowerings::can_choose;
use super::{Gpus, Load, Machine, cuda};
use crate::call::Call;
use crate::candidate::Facts;
use crate::options::Options;

/// The facts by which `call` is chosen. They are equal on all ranks that make it correctly.
#[inline]
pub(crate) fn declared(call: &Call, gpus: Gpus) -> Facts {
    let in_place = call.shape.in_place();
    let facts = facts_on_gpus(&call.options, in_place, gpus);
    // All ranks give the same plan, which is for one placement.
    Facts { in_place: facts.in_place.or(call.plan.as_ref().map(|_| in_place)), ..facts }
}

/// The same for a call with no plan, whose placement on this rank is `in_place`.
#[inline]
pub(crate) fn facts_on_gpus(options: &Options, in_place: bool, gpus: Gpus) -> Facts {
    let is_direct = options.lowering() == Some(Lowering::Direct);
    Facts {
        in_place: options.in_place().or(is_direct.then_some(in_place)),
        registered: gpus.all_reach_each_other
            && (options.registered() || is_direct || gpus.is_one_grid),
    }
}

/// Whether `plan`, which was chosen to run `call` through FIFOs, should run in its direct form
/// instead if all ranks' buffers turn out to be registered.
pub(crate) fn may_attempt_direct(gpus: Gpus, plan: &Plan, call: &Call) -> bool {
    let load = Load {
        share_bytes: call.share_bytes(),
        is_registered: true,
        is_placement_open: declared(call, gpus).in_place.is_none(),
        operator: call.reduction.operator,
    };
    call.options.lowering().is_none()
        && cuda::lowerings(gpus, plan, load).contains(&Lowering::Direct)
        && can_choose(Machine::Cuda(gpus), plan, Lowering::Direct, load, None)
}
