use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 3, any_root, in_place)]
fn faulty(p: &Program) {
    for hop in 1..p.ranks() {
        p.output(hop - 1, 0).copy_to(p.output(hop, 0));
    }
}

fn main() {}
