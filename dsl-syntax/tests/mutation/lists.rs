#[collective(Broadcast, ranks = 2, any_placement, instances = 2, protocol = LL, export = [rccl])]
fn lists(p: &Program) {
    fn half(list: &mut Vec<i8>, at: usize) -> Option<i8> {
        list.rotate_left(at);
        list.sort_by_key(|x| x.abs());
        Some(list.pop()? / 2)
    }
    let (mut rows, mut count) = (vec![vec![1, -2, 3]; 2], 0_u32);
    'rows: for (at, row) in rows.iter_mut().enumerate() {
        let Some(x @ 0..=9) = half(row, at) else { continue 'rows };
        row.insert(0, x.pow(2) % 5);
        row.iter().rev().zip(1..).filter(|(a, b)| **a < *b).for_each(|_| count += 1);
    }
    let mut spare = rows.concat();
    std::mem::swap(&mut spare, &mut rows[1]);
    let total: usize = spare.windows(2).flat_map(|pair| [pair.len(), 1]).cycle().take(3).sum();
    assert!(matches!(total, 5 | 6) && count > 0, "{total} and {:?}", count);
    for to in std::iter::successors(Some(0), |to| (to + 1 < p.ranks()).then_some(to + 1)) {
        p.input(p.root(), 0).copy_to(p.output(to, (count as usize).min(0)));
    }
}
