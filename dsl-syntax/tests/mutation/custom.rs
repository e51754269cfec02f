#[collective(Custom, ranks = 3, chunks = 2, outputs = 2, max_blocks = 8, tags(a, b = 2), max_bytes = 9)]
fn neighbours(p: &Program) {
    for rank in 0..p.ranks() {
        p.link(rank, p.next(rank));
        let (own, before) = (p.input(rank, 0..2), p.input(p.prev(rank), ..));
        let [copy, sum] = [p.output(rank, ..2), p.output(rank, 2..)];
        p.require(copy, Some(before));
        p.require(sum, [own, before]);
        let staged = p.named_scratch("staged", rank, 0..=1);
        let low = before.slice(0).on_channel(1).copy_to(staged.slice(0).in_block(2));
        let both = low.join(before.slice(1).copy_to(staged.slice(1..)));
        own.copy_to(p.new_scratch(rank, own.len())).reduce(both.copy_to(copy)).copy_to(sum);
    }
}
