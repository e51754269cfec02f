#[collectives]
mod family {
    use std::cmp::min;

    type Group = Vec<usize>;
    const WIDTH: usize = 1 << 1;

    fn sum(group: &[usize], part: &impl Fn(usize) -> Chunk) -> Chunk {
        match group {
            [only] => part(*only),
            _ => {
                let (left, right) = group.split_at(group.len() / 2);
                sum(left, part).reduce(sum(right, part))
            }
        }
    }

    #[collective(Reduce, ranks = 3, args(by = min(WIDTH, 1), flip = true), any_root, in_place)]
    fn tree(p: &Program, by: usize, flip: bool) {
        let step = |hop| if flip { p.behind(p.root(), hop) } else { p.ahead(p.root(), hop) };
        let group: Group = (0..p.ranks()).step_by(by).map(step).collect();
        sum(&group, &|rank| p.input(rank, 0));
    }
}
