//! Cuts the operations under `with_instances` into pieces.

use super::{Hints, Operation, Run};

/// The same program with every chunk cut into `parts`, which must let each operation's instances
/// have equal pieces.
pub(crate) fn split_instances(operations: &[Operation], parts: u32) -> Vec<Operation> {
    let pieces = |&operation: &Operation| {
        let Operation { src, dst, hints, .. } = operation;
        let count = operation.count * parts / u32::from(hints.instances);
        (0..hints.instances).map(move |instance| {
            let piece = |Run { rank, slot }| Run {
                rank,
                slot: slot.buffer.at(slot.index * parts + u32::from(instance) * count),
            };
            let hints = Hints { instance, ..hints };
            Operation { src: piece(src), dst: piece(dst), count, hints, ..operation }
        })
    };
    operations.iter().flat_map(pieces).collect()
}
