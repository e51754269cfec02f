use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1, min_bytes = 1 << 20, max_bytes = 64 << 10)]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.output(0, 0));
}

fn main() {}
