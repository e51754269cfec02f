//! PTX for a plan's direct form.

mod calls;
mod entry;

use std::fmt;

use ringsmith_kernels::direct_abi::{LOADS_IN_FLIGHT, MAX_DESTINATIONS, MAX_RANKS, MAX_ROW_WORDS};

use super::Scope;
use super::link::{Constants, Linker, operator_bodies};
use crate::ir::direct::{DirectDraft, MAX_PASS_DESTINATIONS};
use crate::{DataType, Error, ErrorKind, Lowering, Operator, Plan};
use calls::{Calls, Function, PassKind};

const _: () = assert!(MAX_PASS_DESTINATIONS <= MAX_DESTINATIONS);

/// Why no kernel can run `form`, if none can.
pub fn obstacle(form: &DirectDraft) -> Option<&'static str> {
    const _: () = assert!(MAX_RANKS == 32 && MAX_ROW_WORDS == 2048);
    if form.ranks.len() > MAX_RANKS {
        return Some("on a GPU, the direct form is for at most 32 ranks");
    }
    let is_too_long = form.ranks.iter().any(|part| calls::most_words(part) > MAX_ROW_WORDS);
    is_too_long.then_some("on a GPU, a rank's passes, signals and waits can have 2,048 operands")
}

/// A whole module. With [`Scope::Gpu`], all ranks must be in one grid.
pub fn module(
    plan: &Plan,
    lowering: Lowering,
    (data_type, operator): (DataType, Operator),
    scope: Scope,
) -> Result<String, Error> {
    let operator = plan.effective_operator(operator)?;
    let form: &DirectDraft = plan.direct(lowering)?;
    if let Some(reason) = obstacle(form) {
        let message = format!("`{}` is too large: {reason}", plan.name());
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let calls = Calls::new(form, operator, scope);
    let (shape, functions) = (form.shape, calls.functions());
    let mut linker = Linker::default();
    for &function in &functions {
        let mut constants = Constants::new(scope);
        constants.add_numbers([
            ("RANKS", shape.ranks()),
            ("CHUNKS", shape.chunks()),
            ("ROW_WORDS", calls.row_words()),
            ("OFFERS", calls.has_offers.into()),
            ("ELEMENT_BYTES", data_type.size()),
            ("ELEMENT_BITS", 8 * data_type.size()),
        ]);
        if let Function::Pass(kind) = function {
            add_pass_constants(&mut constants, kind, data_type);
            let used = [kind.sources > 1, kind.scales, kind.divides];
            constants.add_texts(operator_bodies(data_type, operator, used)?);
        } else {
            constants.add_numbers([
                ("SIGNALS", functions.contains(&Function::Signal).into()),
                ("PACKETS", (lowering == Lowering::Packets).into()),
                ("PREFETCHES", shape.all_ranks().all(|rank| shape.has_input(rank)).into()),
                ("SCALES", (operator == Operator::PreMulSum).into()),
            ]);
        }
        linker.add(function.template(), &function.to_string(), &constants)?;
    }
    Ok(linker.finish(fmt::from_fn(|out| entry::write(out, &calls))))
}

fn add_pass_constants(constants: &mut Constants, kind: PassKind, data_type: DataType) {
    // A packet takes twice the registers. `ptxas` spills a full batch of them if it unpacks bytes,
    // or cannot see which sources they are.
    let is_crowded =
        kind.slot_sources != 0 && (data_type.size() == 1 || kind.sources > LOADS_IN_FLIGHT);
    let batch = kind.sources.next_power_of_two().min(LOADS_IN_FLIGHT >> u32::from(is_crowded));
    constants.add_numbers([
        ("SOURCES", kind.sources),
        ("DESTINATIONS", kind.destinations),
        ("BATCH_SHIFT", batch.ilog2() as usize),
        ("BATCHED", (kind.sources > batch).into()),
        ("SLOT_SOURCES", kind.slot_sources),
        ("SLOT_DESTINATIONS", kind.slot_destinations),
        ("OWN_DESTINATIONS", !kind.slot_destinations % (1 << kind.destinations)),
        ("HAS_SCRATCH", kind.has_scratch.into()),
        ("SCALES", kind.scales.into()),
        ("DIVIDES", kind.divides.into()),
    ]);
}
