use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1)]
fn faulty(p: &Program) {
    let mut rows = vec![vec![]];
    let row = &mut rows[0];
    row.push(p.input(0, 0));
}

fn main() {}
