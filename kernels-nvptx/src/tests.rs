//! Rules for the templates that the PTX executor cannot check, since it runs PTX as written.

extern crate std;

use std::vec::Vec;

use crate::abi::{Stall, Status, Wait};
use crate::call_abi::{Disagreement, Dissent};
use crate::direct_abi::{self, Owed, Point};
use crate::transfer_abi::{Cause, Fault, Label};
use crate::{PRIMITIVES, TRANSFERS};

/// The lines whose opcode, split at its dots, `is_wanted`.
fn instructions(is_wanted: impl Fn(&[&str]) -> bool) -> Vec<&'static str> {
    let has_it = |line: &&str| {
        let opcode = line.split(' ').find(|word| !word.starts_with('@')).unwrap_or_default();
        is_wanted(&Vec::from_iter(opcode.split('.')))
    };
    PRIMITIVES.lines().chain(TRANSFERS.lines()).filter(has_it).collect()
}

/// PCIe may have no atomics, towards the host or between GPUs.
#[test]
fn the_only_atomics_are_on_a_gpus_own_counts_of_calls() {
    let mut found = instructions(|opcode| matches!(opcode, ["atom" | "red", ..]));
    assert!(!found.is_empty());
    found.retain(|line| !line.ends_with("sync:packet-count") && !line.ends_with("sync:call-count"));
    assert_eq!(found, [""; 0]);
}

/// All of a grid's kernels report in one word.
#[test]
fn a_status_reads_as_one_kind_of_failure() {
    let (rank, peer) = (4095, 4095);
    let step = Stall { rank, block: 1, instruction: 2, wait: Wait::Data };
    let pass = |owed| direct_abi::Stall { rank: 31, point: Point::EXIT, owed }.status();
    let transfer = |cause| Fault { rank, peer, cause }.status();
    let call = |dissent| Disagreement { rank, peer, dissent }.status();
    let by_kind = [
        &[Status::timed_out(step)][..],
        &[Owed::Signal(31), Owed::Packet(u32::MAX)].map(pass),
        &[Cause::Departure, Cause::Mismatch(Label::new(15, 1 << 40))].map(transfer),
        &[Dissent::Silence, Dissent::Withdrawal].map(call),
    ];
    for (kind, statuses) in by_kind.into_iter().enumerate() {
        for &status in statuses {
            let readings = [
                status.stall().is_some(),
                direct_abi::Stall::of(status).is_some(),
                Fault::of(status).is_some(),
                Disagreement::of(status).is_some(),
            ];
            assert_eq!(readings, core::array::from_fn(|other| other == kind), "{status:x?}");
        }
    }
}

/// The read-only cache is outside the memory model, and peers write what kernels load.
#[test]
fn no_load_is_non_coherent() {
    let found = instructions(|opcode| opcode[0] == "ldu" || opcode.contains(&"nc"));
    assert_eq!(found, [""; 0]);
}

/// `ptxas` may fuse those that do not, and the backends would then differ.
#[test]
fn every_floating_point_operation_names_its_rounding() {
    let is_float = |part: &&str| part.trim_start_matches('b').starts_with('f');
    let mut found = instructions(
        |opcode| matches!(opcode, ["add" | "sub" | "mul" | "mad" | "fma" | "div", .., ty] if is_float(ty)),
    );
    assert!(!found.is_empty());
    found.retain(|line| !line.contains(".rn."));
    assert_eq!(found, [""; 0]);
}
