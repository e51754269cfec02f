use ringsmith::prelude::*;

#[collectives(ranks = 2)]
mod family {}

fn main() {}
