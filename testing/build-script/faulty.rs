//! Each makes one mistake. The tests name their lines.

use ringsmith::prelude::*;

#[collective(AllReduce, ranks = [2, 3], in_place, build_script)]
pub(crate) fn forgets_a_rank(p: &Program) {
    let sum = p.input(0, 0).reduce(p.input(1, 0));
    (1..p.ranks()).for_each(|rank| _ = sum.copy_to(p.output(rank, 0)));
}

#[collective(Broadcast, ranks = 2, any_root, build_script)]
pub(crate) fn assumes_root_0(p: &Program) {
    (0..2).for_each(|rank| _ = p.input(0, 0).copy_to(p.output(rank, 0)));
}

#[collective(AllReduce, ranks = 2, in_place, build_script)]
pub(crate) fn panics(p: &Program) {
    assert!(p.ranks() > 2, "too few");
}

#[collective(Scatter, ranks = 2, export = azure, build_script)]
pub(crate) fn cannot_export(p: &Program) {
    (0..2).for_each(|rank| _ = p.input(0, rank).copy_to(p.output(rank, 0)));
}
