//! The collections of `std::collections`, and sorting and searching.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

use ringsmith::prelude::*;

same_values!(sets, |n, out| {
    let mut a: BTreeSet<_> = (0..12).map(|item| item * n % 10).collect();
    let (mut b, odd): (_, BTreeSet<usize>) = [8, 3, 2, 8, 3, 0].iter().partition(|&it| it % 2 == 0);
    out.extend([a.insert(2), a.insert(2), a.remove(&4), a.contains(&5)].map(usize::from));
    out.extend([b.is_subset(&a), a.is_superset(&b), a.is_disjoint(&[5].into())].map(usize::from));
    b.extend(odd);
    out.extend(a.union(&b).chain(a.intersection(&b)).chain(a.symmetric_difference(&b)));
    out.extend(&(&a - &b) | &BTreeSet::from([n]));
    out.extend(a.range(2..8).chain(a.range(..=6).rev()).chain(a.range(7..).next()));
    let mut upper = a.split_off(&6);
    out.extend([upper.pop_first(), upper.pop_last(), a.first().copied()].into_iter().flatten());
    b.append(&mut upper);
    b.retain(|item| item % 3 != 0);
    out.extend(b.into_iter().chain([upper.len(), a.len()]));
});

same_values!(maps, |n, out| {
    let mut map: BTreeMap<u8, usize> = (0..9).map(|item| ((item * n % 6) as u8, item)).collect();
    out.extend([map.insert(0, 20), map.insert(9, 21), map.remove(&2)].map(|it| it.unwrap_or(99)));
    for key in [0, 7, 7] {
        map.entry(key).and_modify(|value| *value *= 2).or_insert_with(|| n);
        *map.entry(key + 1).or_default() += 1;
    }
    for (key, value) in &mut map {
        *value += *key as usize;
    }
    map.values_mut().rev().take(2).for_each(|value| *value += 100);
    if let Some(value) = map.get_mut(&3) {
        *value = 0;
    }
    map.retain(|key, value| {
        *value += 1;
        *key != 1
    });
    out.extend([
        map[&7],
        usize::from(map.contains_key(&4)),
        *map.range(..8).next_back().unwrap().1,
    ]);
    out.extend(map.pop_first().map(|(_, value)| value));
    out.extend(map.keys().map(|&key| key as usize).chain(map.values().copied()));
});

same_values!(queues, |n, out| {
    let mut queue: VecDeque<_> = (0..n).collect();
    queue.push_front(9);
    queue.push_back(8);
    queue.rotate_left(2);
    queue[1] += 10;
    *queue.back_mut().unwrap() += 20;
    out.extend([queue.pop_front(), queue.remove(3), queue.pop_back()].map(|it| it.unwrap_or(99)));
    queue.make_contiguous().sort();
    out.extend(Vec::from(queue));

    let mut heap: BinaryHeap<_> = (0..n).map(|item| (Reverse(item % 3), item)).collect();
    heap.extend([(Reverse(1), 1), (Reverse(0), 9)]);
    while let Some((Reverse(cost), item)) = heap.pop() {
        out.push(10 * cost + item);
        if cost == 0 {
            heap.push((Reverse(2), item));
        }
    }
});

same_values!(sorting_and_searching, |n, out| {
    let mut items: Vec<(usize, usize)> = (0..4 * n).map(|item| (item * 7 % 5, item)).collect();
    items.sort_by(|a, b| match a.0.cmp(&b.0) {
        Ordering::Equal => (a.1 % 2).cmp(&(b.1 % 2)),
        order => order.reverse(),
    });
    out.extend(items.iter().map(|item| item.1));
    items.dedup_by_key(|item| item.0);
    items.sort_unstable_by_key(|item| Reverse(item.1));
    items.sort_unstable_by(|a, b| a.1.partial_cmp(&b.1).unwrap().then(a.0.cmp(&b.0)));
    let keys = Vec::from_iter(items.iter().map(|item| item.1));
    for wanted in 0..8 {
        out.push(match keys.binary_search(&wanted) {
            Ok(at) => at,
            Err(at) => 100 + at,
        });
        out.push(items.binary_search_by_key(&wanted, |item| item.1).unwrap_or_else(|at| 50 + at));
        out.push(keys.partition_point(|&key| key <= wanted));
    }
    out.extend([keys.starts_with(&[0]), keys.ends_with(&keys.repeat(2))].map(usize::from));
});

same_values!(one_item_needs_no_key, |n, out| {
    let mut list = vec![0];
    list.sort_by_key(|item| n / item);
    list.sort_by_cached_key(|item| n / item);
    list.sort_unstable_by_key(|item| n / item);
    list.dedup_by_key(|item| n / *item);
    out.extend(list);
});

same_values!(searching_a_list_that_changes, |n, out| {
    let mut list = Vec::new();
    for turn in 0..40 {
        let item = (turn * n % 11, turn % 2);
        match list.binary_search(&item) {
            Ok(at) => out.push(at + list.remove(at).0),
            Err(at) => list.insert(at, item),
        }
    }
    out.extend(list.into_iter().map(|item| item.0));
});
