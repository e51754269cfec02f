//! The methods of `Program` and `Chunk`.

use ringsmith::prelude::*;

use crate::assert_agree;

#[test]
fn groups_and_routines() {
    #[collective(AllReduce, ranks = [4, 6], ranks_per_node = 2, chunks = ranks, in_place)]
    fn hierarchical(p: &Program) {
        let whole = |node| p.node(node).map(|rank| p.input(rank, ..));
        let share =
            |rail| p.rail(rail).map(move |rank| p.input(rank, ..).split(p.ranks_per_node())[rail]);
        (0..p.nodes()).for_each(|node| p.ring_reduce_scatter(whole(node)));
        for rail in 0..p.ranks_per_node() {
            p.ring_reduce_scatter(share(rail).collect::<Vec<_>>());
            p.ring_all_gather(share(rail));
            let ranks = p.rail(rail);
            assert_eq!(ranks.clone().rev().last(), ranks.min());
        }
        (0..p.nodes()).for_each(|node| p.ring_all_gather(whole(node)));
    }
    assert_agree(hierarchical::algorithm());
}

#[test]
fn wrapping_ranks_and_links() {
    #[collective(AllGather, ranks = [2, 5])]
    fn both_ways(p: &Program) {
        for rank in 0..p.ranks() {
            p.link(rank, p.next(rank));
            p.one_way_link(rank, p.prev(rank));
            let mut held = p.input(rank, 0).copy_to(p.output(rank, rank));
            for hop in 1..p.ranks() {
                let to = if rank % 2 == 0 { p.ahead(rank, hop) } else { p.behind(rank, hop) };
                held = held.copy_to(p.output(to, held.index()));
            }
        }
    }
    assert_agree(both_ways::algorithm());
}

#[test]
fn scratch_by_name_and_anew() {
    #[collective(Broadcast, ranks = [3, 4], chunks = 4, any_root, any_placement)]
    fn staged(p: &Program) {
        const FIRST: &str = "first";
        fn stage(p: &Program, name: &'static str, data: Chunk) -> Chunk {
            let at = if name == FIRST { 1..1 + data.len() } else { 0..data.len() };
            data.copy_to(p.named_scratch(name, p.next(data.rank()), at))
        }
        let input = p.input(p.root(), ..);
        let (low, high) = (stage(p, FIRST, input.slice(..1)), stage(p, "rest", input.slice(1..)));
        for rank in 0..p.ranks() {
            let both = p.new_scratch(rank, 4);
            let joined = low.copy_to(both.slice(0)).join(high.copy_to(both.slice(1..=3)));
            joined.copy_to(p.output(rank, ..));
        }
    }
    assert_agree(staged::algorithm());
    assert_eq!(staged::with(3).root(2).compile().unwrap().root(), Some(2));
}

#[test]
fn hints() {
    #[collective(AllGather, ranks = [2, 3], chunks = 2)]
    fn hinted(p: &Program) {
        for from in 0..p.ranks() {
            let own = p.input(from, ..).copy_to(p.output(from, 2 * from..2 * from + 2).in_block(0));
            for to in (0..p.ranks()).filter(|&to| to != from) {
                let sent = p.on_channel(3, || own.slice(0).copy_to(p.output(to, own.index())));
                let target = p.output(to, sent.index() + 1);
                p.with_instances(2, || own.slice(1).on_channel(1).copy_to(target));
            }
        }
    }
    assert_agree(hinted::algorithm());
}

#[test]
fn a_custom_postcondition() {
    #[collective(Custom, ranks = [2, 5], chunks = 2, outputs = 2)]
    fn neighbours(p: &Program) {
        for rank in 0..p.ranks() {
            let (own, before) = (p.input(rank, ..), p.input(p.prev(rank), ..));
            let [copy, sum] = [p.output(rank, ..2), p.output(rank, 2..)];
            p.require(copy, Some(before));
            p.require(sum, [own, before]);
            own.copy_to(sum).reduce(before.copy_to(copy));
        }
    }
    assert_agree(neighbours::algorithm());
}

#[test]
fn handles_and_transfers_under_zip() {
    #[collective(AllGather, ranks = [2, 4])]
    fn zipped(p: &Program) {
        for to in 0..p.ranks() {
            let inputs = (0..p.ranks() + 1).map(|rank| p.input(rank % p.ranks(), 0)).skip(1);
            let staged = inputs.map(|input| input.copy_to(p.new_scratch(to, 1)));
            // `skip` comes before the transfers, so it cannot drop any.
            for (copy, share) in staged.zip(1..) {
                copy.copy_to(p.output(to, share % p.ranks()));
            }
        }
    }
    assert_agree(zipped::algorithm());
}
