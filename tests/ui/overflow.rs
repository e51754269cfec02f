use ringsmith::prelude::*;

#[collective(AllGather, ranks = 4)]
fn faulty(p: &Program) {
    let n = p.ranks();
    for rank in 0..n {
        p.input(rank, 0).copy_to(p.output((rank - 1) % n, rank));
    }
}

fn main() {}
