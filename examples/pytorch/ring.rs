// ringsmith build ring.rs --ranks 4 -o ring.json
// RINGSMITH_PLANS=ring.json RINGSMITH_LOG=info torchrun --nproc-per-node 4 ddp.py

use ringsmith::prelude::*;

/// Each chunk travels the ring once to be summed and once more to be shared.
#[collective(AllReduce, ranks = [2, 4, 8], chunks = ranks, in_place)]
pub fn ring(p: &Program) {
    let n = p.ranks();
    for i in 0..n {
        let mut sum = p.input((i + 1) % n, i);
        for hop in 2..=n {
            sum = p.input((i + hop) % n, i).reduce(sum);
        }
        for hop in 1..n {
            sum = sum.copy_to(p.output((i + hop) % n, i));
        }
    }
}
