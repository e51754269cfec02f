use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1)]
fn faulty(p: &Program) {
    let mut held = std::collections::HashMap::new();
    held.insert(0, p.input(0, 0));
}

fn main() {}
