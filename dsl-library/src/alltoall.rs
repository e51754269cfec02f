//! All-to-alls.

use ringsmith_compiler::Program;
use ringsmith_macros::collective;

/// Each rank sends every share straight to its owner.
#[collective(AllToAll, ranks = [2, 4, 8], any_placement, crate = ringsmith_compiler)]
pub fn alltoall_direct(p: &Program) {
    let n = p.ranks();
    for rank in 0..n {
        p.input(rank, rank).copy_to(p.output(rank, rank));
        for peer in rank + 1..n {
            let mut incoming = p.input(peer, rank);
            if p.in_place() {
                // Each of the two shares lands where the other was, so one waits in scratch.
                incoming = incoming.copy_to(p.scratch(rank, peer - rank - 1));
            }
            p.input(rank, peer).copy_to(p.output(peer, rank));
            incoming.copy_to(p.output(rank, peer));
        }
    }
}
