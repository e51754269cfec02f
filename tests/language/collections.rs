//! Lists, options, ranges and iterators.

use ringsmith::prelude::*;

same_values!(copies_are_independent, |n, out| {
    let mut grid = vec![vec![1; 2]; n];
    let before = grid.clone();
    grid[1][0] += 5;
    grid[2].push(7);
    let mut array = [(1, 2); 2];
    let copy = array;
    array[0].1 = n;
    out.extend(grid.into_iter().chain(before).flatten());
    out.extend([array[0].1, array[1].1, copy[0].1]);
});

same_values!(list_edits, |n, out| {
    let mut v = Vec::<usize>::with_capacity(n);
    v.extend((0..n + 4).map(|i| i * 7 % 5 + i));
    v.push(v.len());
    v.insert(1, 40);
    out.push(v.remove(3));
    v.swap(0, 4);
    v.rotate_left(2);
    out.extend_from_slice(&v);
    v.reverse();
    v.rotate_right(1);
    v.sort_by_key(|x| x % 3);
    out.extend(&v);
    v.retain(|&x| x != 40);
    v.sort();
    v.truncate(5);
    while let Some(x) = v.pop() {
        out.push(x);
    }
    v.push(1);
    v.clear();
    out.push(v.is_empty() as usize);
});

same_values!(list_views, |n, out| {
    let v: Vec<_> = (10..12 + n).collect();
    let (front, back) = v.split_at(2);
    out.extend([front.len(), back[0], v[1..][1], v[..=2].len(), v.contains(&15) as usize]);
    out.extend([v.first(), v.last(), v.get(5), v.get(99)].into_iter().flatten());
    out.extend(v.chunks(3).map(|part| part.iter().product::<usize>()));
    out.extend(v.windows(2).rev().map(|pair| pair[0] * pair[1]));
});

same_values!(options, |n, out| {
    for mut x in [n.checked_sub(4), (n > 3).then(|| n * 2), (n < 7).then_some(1)] {
        out.extend([x.is_some() as usize, x.is_some_and(|x| x > 2) as usize]);
        out.extend([x.unwrap_or_else(|| 9), x.map_or(8, |x| x + 1), x.or(Some(7)).unwrap()]);
        out.extend(x.map(|x| x * 3).filter(|x| *x > 0).and_then(|x| x.checked_sub(4)));
        out.extend(x.take());
        out.push(x.or(Some(6)).expect("it has a fallback"));
    }
});

same_values!(ranges, |n, out| {
    let (open, closed) = (2..n, 4..=n);
    out.extend([open.start, open.end, open.len(), *closed.end(), closed.is_empty() as usize]);
    out.extend([
        open.contains(&4) as usize,
        closed.contains(&4) as usize,
        (..n).contains(&3) as usize,
    ]);
    out.extend(open.clone().chain(closed).chain(open.rev()));
    out.extend((250..=u8::MAX).map(|x| x as usize));
    out.extend((-3..n as i32).step_by(3).map(|x| x as usize));
    out.extend((n..).step_by(5).take(3));
});

same_values!(adapters_forwards_and_backwards, |n, out| {
    let base = || 1..3 * n;
    out.extend(base().step_by(4).rev());
    out.extend(base().rev().step_by(4));
    out.extend(base().step_by(2).rev().step_by(3).rev());
    out.extend(base().skip(2).step_by(3).rev());
    out.extend(base().take(5).rev().skip(1));
    out.extend(base().enumerate().rev().map(|(i, x)| i * x));
    out.extend(base().rev().enumerate().map(|(i, x)| i * x));
    out.extend(base().zip(5..9).rev().map(|(a, b)| a * b));
    out.extend(base().chain(std::iter::once(99)).filter(|x| x % 3 == 0).rev());
    out.extend(base().filter_map(|x| x.checked_sub(6)).rev());
    out.extend((0..n).flat_map(|x| 0..x).rev());
    out.extend(base().skip_while(|x| x % 4 != 0).take_while(|x| x % 7 != 0));
    out.extend((0..n).cycle().skip(2).take(2 * n));
});

same_values!(consumers, |n, out| {
    let v: Vec<usize> = (0..n + 3).map(|x| x * 5 % 7).collect();
    let items = || v.iter().copied();
    out.extend([items().count(), items().sum(), items().fold(1, |a, x| a * 3 + x)]);
    out.extend(
        [items().min(), items().max(), items().last(), items().reduce(|a, x| a * 2 + x)]
            .into_iter()
            .flatten(),
    );
    out.extend(items().min_by_key(|x| x % 2));
    out.extend(items().max_by_key(|x| x % 2));
    out.extend([items().any(|x| x == 2) as usize, items().all(|x| x != 2) as usize]);
});

same_values!(searches_leave_the_rest, |n, out| {
    let mut items = 0..10 * n;
    out.extend(items.next());
    out.extend(items.nth(2));
    out.extend(items.find(|x| x % n == 0));
    let mut copy = items.clone();
    out.extend(items.position(|x| x % 11 == 0));
    out.push(items.any(|x| x % 5 == 0) as usize);
    out.extend(copy.next());
    out.extend(items);
});

same_values!(lengths_and_conversions, |n, out| {
    let squares: [usize; 2 + 3] = std::array::from_fn(|at| at * at % n);
    let mut items = squares.iter().skip(1).step_by(2).zip(0..n).enumerate().peekable();
    out.push(items.len());
    items.peek();
    out.extend([items.len(), (0..n).rev().step_by(3).len(), squares.iter().take(n).len()]);
    out.extend(squares.iter().rposition(|&square| square == 1));
    out.extend(squares.get(2..=n).unwrap_or(&[9]));
    out.extend(squares.rchunks(2).flatten());
    let mut next = 20..;
    out.resize_with(out.len() + 2, || next.next().unwrap());
    let narrow: u8 = (n * 60).try_into().unwrap_or(7);
    out.push(narrow.into());
    out.push((n > 3).into());
});
