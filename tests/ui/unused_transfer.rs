#![deny(warnings)]

use ringsmith::prelude::*;

#[collective(AllGather, ranks = [2, 3])]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.scratch(1, 0));
    for from in 0..p.ranks() {
        for to in 0..p.ranks() {
            p.input(from, 0).copy_to(p.output(to, from));
        }
    }
}

fn main() {}
