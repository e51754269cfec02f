use ringsmith::prelude::*;

#[collectives]
fn family() {}

fn main() {}
