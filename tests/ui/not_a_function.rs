use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2)]
struct Ring;

fn main() {}
