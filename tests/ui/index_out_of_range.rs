use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, chunks = 4, in_place)]
fn faulty(p: &Program) {
    let mut i = 1;
    while i <= p.chunks() {
        p.input(0, i).reduce(p.input(1, i));
        i *= 2;
    }
}

fn main() {}
