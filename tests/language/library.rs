//! Functions of `std`, paths, aliases and generic helpers.

use ringsmith::prelude::*;

use crate::assert_agree;

same_values!(imports_and_aliases, |n, out| {
    use std::cmp::{max as larger, min};
    use std::iter;
    type Row = Vec<Small>;
    type Small = u8;
    let row: Row = vec![200, 100];
    let iter = larger(n, min(4, 9));
    out.extend(iter::once(iter).chain(iter::empty()));
    out.push(row[0].wrapping_add(row[1]) as usize);
});

same_values!(sources_of_items, |n, out| {
    use std::iter::{repeat, repeat_n, successors, zip};
    out.extend(successors(Some(1), |&step| (step < n).then_some(step * 2)));
    out.extend(zip(repeat(n), [1, 2]).map(|(a, b)| a * b));
    out.extend(Vec::from_iter(repeat_n(3, n)));
});

same_values!(paths_as_functions, |n, out| {
    out.push((0..n).fold(2, usize::max));
    out.extend((1..n).map(usize::next_power_of_two).filter_map(Some));
    out.extend([vec![1], vec![]].iter().map(Vec::len));
    out.extend((0..n).reduce(std::cmp::max));
});

same_values!(more_of_lists, |n, out| {
    let (even, odd): (Vec<_>, Vec<_>) = (0..n).partition(|x| x % 2 == 0);
    let (mut halves, mut squares): (Vec<_>, Vec<_>) = (0..n).map(|x| (x / 2, x * x)).unzip();
    halves.dedup();
    squares.resize(5, 99);
    let mut tail = squares.split_off(3);
    tail.fill(n);
    out.extend(squares.chunks_exact(2).map(|pair| pair[0] + pair[1]));
    let ((first, after), (last, before)) = (odd.split_first().unwrap(), even.split_last().unwrap());
    let ((a, ..), (.., b), (c, .., d)) = ((first, 7, 8), (9, last), (after.len(), before.len()));
    out.extend([*a, *b, c, d, squares.swap_remove(0)]);
    out.extend([1, n].map(|x| x + 1));
    out.extend([even, odd, halves, squares, tail].concat());
    let mut rest = 0..n + 2;
    out.extend(rest.find_map(|x| x.checked_sub(2)));
    out.extend(rest);
});

same_values!(more_of_options, |n, out| {
    fn both(a: Option<usize>, b: Option<usize>) -> Option<usize> {
        Some(a? + b?)
    }
    for sum in [both(n.checked_sub(4), Some(1)), both(Some(n), None)] {
        out.push(sum.is_none_or(|x| x > 1) as usize);
        out.push(sum.as_ref().map_or_else(|| 9, |x| x + 1));
        out.extend(sum.or_else(|| Some(n)));
    }
});

same_values!(text, |n, out| {
    let name = if n > 3 { "large" } else { "small" };
    out.push(match name {
        "large" => 1,
        _ => 2,
    });
    out.push((name < "m") as usize);
});

#[test]
fn a_helper_takes_anything_iterable() {
    #[collective(Reduce, ranks = [2, 5], in_place)]
    fn sum(p: &Program) {
        fn total(parts: impl IntoIterator<Item = Chunk>) -> Chunk {
            parts.into_iter().reduce(Chunk::reduce).unwrap()
        }
        let others = total((1..p.ranks()).map(|hop| p.input(p.ahead(p.root(), hop), 0)));
        total([p.input(p.root(), 0), others]);
    }
    assert_agree(sum::algorithm());
}
