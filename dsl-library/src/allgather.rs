//! Allgathers.

use ringsmith_compiler::Program;
use ringsmith_macros::collective;

/// Each rank's share travels once round the ring.
#[collective(AllGather, ranks = [2, 4, 8], any_placement, crate = ringsmith_compiler)]
pub fn allgather_ring(p: &Program) {
    let n = p.ranks();
    for owner in 0..n {
        let mut share = p.input(owner, 0);
        share.copy_to(p.output(owner, owner));
        for hop in 1..n {
            share = share.copy_to(p.output((owner + hop) % n, owner));
        }
    }
}
