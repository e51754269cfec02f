#[collective(AllReduce, ranks = [4], ranks_per_node = 2, chunks = ranks, in_place, bit_identical)]
fn hierarchical(p: &Program) {
    let whole = |node| p.node(node).map(|rank| p.input(rank, ..));
    let share = |rail| p.rail(rail).map(move |rank| p.input(rank, ..).split(2)[rail]);
    (0..p.nodes()).for_each(|node| p.ring_reduce_scatter(whole(node)));
    for rail in 0..p.ranks_per_node() {
        p.with_instances(2, || p.ring_reduce_scatter(share(rail)));
        p.on_channel(rail + 1, || p.ring_all_gather(share(rail)));
    }
    let mut node = 0;
    while node < p.nodes() {
        p.ring_all_gather(whole(node));
        node += 1;
    }
}
