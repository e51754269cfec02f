use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, chunks = 4, in_place)]
fn faulty(p: &Program) {
    for i in 0..4 {
        let mine = p.input(0, i);
        mine.reduce(p.input(1, i));
        mine.copy_to(p.output(1, i));
    }
}

fn main() {}
