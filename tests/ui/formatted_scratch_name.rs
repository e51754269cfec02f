use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1)]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.named_scratch(&format!("from {}", 0), 0, 0));
}

fn main() {}
