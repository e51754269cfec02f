use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, in_place, export = [rccl, azure])]
fn faulty(p: &Program) {
    let mut data = p.input(0, 0);
    for hop in 1..200 {
        data = data.copy_to(p.new_scratch(hop % 2, 1));
    }
    data.copy_to(p.output(1, 0));
}

fn main() {}
