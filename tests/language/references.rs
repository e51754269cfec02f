//! `&mut` references that are kept, returned and matched.

use ringsmith::prelude::*;

same_values!(references_in_variables, |n, out| {
    fn larger<'a>(a: &'a mut usize, b: &'a mut usize) -> &'a mut usize {
        if a > b { a } else { b }
    }
    fn counter(count: &mut usize) -> impl FnMut() {
        move || *count += 2
    }
    let (mut rows, mut pair) = (vec![vec![n]; 3], (n, 4));
    let copy = rows.clone();
    let row = &mut rows[n % 3];
    row.push(row.len());
    let first = row[0];
    row[0] = 50;
    *larger(&mut pair.0, &mut pair.1) += 10;
    let (left, right) = &mut pair;
    std::mem::swap(left, right);
    counter(left)();
    let mut chosen = &mut rows[0][0];
    *chosen += 1;
    chosen = &mut pair.1;
    let outer = &mut chosen;
    **outer *= 3;
    let &mut seen = chosen;
    *chosen = 0;
    out.extend([rows.concat(), copy.concat(), vec![first, seen, pair.0, pair.1]].concat());
});

same_values!(sub_slices, |n, out| {
    fn shuffle(items: &mut [usize]) {
        if items.len() > 1 {
            items.rotate_left(1);
            let (front, back) = items.split_at_mut(items.len() / 2);
            std::mem::swap(&mut front[0], back.last_mut().unwrap());
            shuffle(front);
            shuffle(&mut back[1..]);
        }
    }
    let mut items: Vec<usize> = (0..3 * n).collect();
    shuffle(&mut items[1..]);
    items[..n].reverse();
    items[n..n + 2].copy_from_slice(&[70, 71]);
    for (at, part) in items.chunks_mut(4).enumerate() {
        part.sort_by(|a, b| b.cmp(a));
        part[0] += at;
    }
    items.iter_mut().skip(1).step_by(2).filter(|item| **item > 3).for_each(|item| *item *= 2);
    if let [first, .., last] = items.as_mut_slice() {
        (*first, *last) = (*last, *first);
    }
    items.retain_mut(|item| {
        *item += 1;
        *item % 5 != 0
    });
    let mut rest: Vec<_> = items.drain(1..3).collect();
    items.append(&mut rest);
    out.extend(items.into_iter().chain([rest.len()]));
});

same_values!(options_in_place, |n, out| {
    let mut slots: Vec<Option<Vec<usize>>> = vec![None; 3];
    for value in 0..n {
        slots[value % 2].get_or_insert_with(Vec::new).push(value);
    }
    *slots[2].insert(vec![1]).first_mut().unwrap() += n;
    if let Some(list) = slots.get_mut(1).and_then(|slot| slot.as_mut()) {
        list.reverse();
    }
    let taken = slots[0].take_if(|list| list.pop() == Some(2));
    let old = slots[1].replace(vec![8]);
    slots[0].get_or_insert_default().push(6);
    for list in slots.into_iter().chain([taken, old]) {
        out.extend(list.unwrap_or_default().into_iter().chain([99]));
    }
    let (a, b) = (n.checked_sub(4), (n % 2 == 1).then_some(5));
    out.extend(
        [a.xor(b), a.and(b), a.zip(b).map(|(a, b)| a * b), Some(a).flatten()]
            .map(|it| it.unwrap_or(40)),
    );
});

same_values!(borrowed_iterators, |n, out| {
    fn sum_of_two(items: &mut impl Iterator<Item = usize>) -> usize {
        items.take(2).sum()
    }
    let mut items = (0..5 * n).map(|item| item * item).peekable();
    out.push(sum_of_two(&mut items));
    out.extend(items.by_ref().take_while(|&item| item < 10));
    while let Some(item) = items.next_if(|item| item % 7 != 0) {
        out.push(item + items.peek().copied().unwrap_or(0));
    }
    for item in &mut items {
        if item > 70 {
            break;
        }
    }
    out.extend(items.next_back());
    out.extend(items);

    // A helper's own variables are no effect, even where Rust may skip its calls.
    fn steps(mut item: usize) -> usize {
        let halve = |item: &mut usize| *item /= 2;
        halve(&mut item);
        item % 3
    }
    out.extend((0..n).max_by_key(|&item| steps(item)));
});

same_values!(more_iterators, |n, out| {
    let totals = (1..).scan(0, |total, item| {
        *total += item;
        (*total < 9 * n).then_some(*total)
    });
    let mut seen = 0;
    out.extend(totals.chain([1]).inspect(|item| seen += item));
    out.extend((0..).map_while(|item: usize| n.checked_sub(item * 2)));
    let mut left = n;
    out.extend(std::iter::from_fn(|| {
        left = left.checked_sub(2)?;
        Some(left)
    }));
    out.extend(std::iter::repeat_with(|| seen).take(2));
    out.extend((0..n).min_by(|a, b| (a % 2).cmp(&(b % 2))));
    out.extend((0..n).max_by(|a, b| (a % 2).cmp(&(b % 2))));
    out.extend([(0..n).eq(0..4), (0..n).map(|it| it % 4).is_sorted()].map(usize::from));
    out.extend([n.midpoint(8), n.wrapping_add_signed(-4), (-3_i32).midpoint(0) as usize]);
    out.push(u8::try_from(n * 60).unwrap_or(1) as usize);
});

same_values!(a_shared_reference_or_box_is_a_temporary, |n, out| {
    #[derive(Clone, Copy)]
    struct Count(usize);
    impl Count {
        fn bump(&mut self) -> usize {
            self.0 += 1;
            self.0
        }
    }
    fn advance(rest: &mut &[usize]) -> usize {
        let first = rest[0];
        *rest = &rest[1..];
        first
    }
    fn pick<'a>(chosen: &mut &'a [usize], other: &'a [usize]) {
        *chosen = other;
    }
    let (count, mut a, mut b, mut list) = (Count(n), n, 50, vec![n, 2]);
    (a, b, list[1]) = (a + 1, b + 1, 3);
    #[allow(unused_allocation, reason = "the box is what is tested")]
    out.push(Box::new(count).bump());
    let boxed = &mut Box::new(a);
    **boxed += 1;
    std::mem::swap(&mut &a, &mut (&b));
    pick(&mut &list[..], &[8, 9]);
    out.push(advance(&mut &list[..]));
    out.extend([count.0, **boxed, a, b].into_iter().chain(list));
});

same_values!(closures_leave_other_fields_free, |n, out| {
    struct State {
        list: Vec<usize>,
        pair: (usize, usize),
    }
    fn thin(state: &mut State) {
        state.list.retain(|item| {
            state.pair.0 += item;
            item % 3 != state.pair.1 % 3
        });
    }
    let mut state = State { list: (0..n).collect(), pair: (1, 2) };
    for turn in 0..2 {
        let mut double = || state.pair.0 *= 2;
        double();
        state.pair.1 += n;
        state.list.push(turn);
        double();
        state.pair.0 += 1;
    }
    thin(&mut state);
    out.extend(state.list.into_iter().chain([state.pair.0, state.pair.1]));
});

same_values!(calls_on_both_sides_of_a_compound_assignment, |n, out| {
    struct Graph(usize);
    impl Graph {
        fn link(&self, rank: usize) -> usize {
            rank % self.0
        }
        fn cost(&self) -> usize {
            (0..self.0).sum()
        }
    }
    let (graph, mut load) = (Graph(n), vec![0; n]);
    let mut totals = std::collections::BTreeMap::new();
    for rank in 0..9 {
        load[graph.link(rank)] += graph.cost();
        *totals.entry(graph.link(rank * 2)).or_insert(0) += graph.cost();
    }
    out.extend(load.into_iter().chain(totals.into_values()));
});
