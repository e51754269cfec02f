//! Changes made through closures and `&mut` elements.

use ringsmith::prelude::*;

use crate::assert_agree;

same_values!(closures_change_what_they_capture, |n, out| {
    let (mut count, mut pair) = (0, (vec![n], 1));
    let mut bump = |by: usize| {
        count += by;
        pair.0.push(count);
        (0..by).for_each(|step| out.push(step + count));
        count
    };
    pair.1 += bump(2) + bump(n);
    let seen = move || count;
    count = 100;
    let mut reset = || count = seen() * 2;
    reset();
    out.extend([count, pair.1]);
    out.extend(pair.0);
});

same_values!(each_turn_has_a_variable_of_its_own, |n, out| {
    for turn in 0..n {
        let mut total = turn;
        let running: Vec<usize> = (0..3)
            .map(|x| {
                total += x;
                total
            })
            .collect();
        out.extend(running);
        out.push(total);
    }
    let mut taken = vec![1];
    let finish = || {
        taken.push(2);
        taken
    };
    taken = vec![n];
    out.extend(finish());
    out.extend(taken);
});

same_values!(helpers_take_closures_that_change_things, |n, out| {
    fn twice<F>(mut action: F)
    where
        F: FnMut(usize),
    {
        action(1);
        action(2);
    }
    fn record(list: &mut Vec<usize>, base: usize) {
        twice(|x| list.push(base + x));
        twice(|x| grow(list, x));
    }
    fn grow(list: &mut Vec<usize>, by: usize) {
        for item in list {
            *item += by;
        }
    }
    record(&mut out, n);
    let mut numbers = n..;
    let mut fresh = || numbers.next().unwrap();
    twice(|x| out.push(x * fresh()));
});

same_values!(loops_over_mutable_elements, |n, out| {
    let mut rows = vec![vec![1; n]; 4];
    'rows: for (i, row) in rows.iter_mut().enumerate().skip(1) {
        row.push(i);
        for (cell, add) in row.iter_mut().rev().zip(10..) {
            *cell += add;
            if *cell == 12 + i {
                continue 'rows;
            }
            if i == 3 {
                break 'rows;
            }
        }
    }
    let mut at = 0;
    for cell in &mut rows[at] {
        at += 1;
        let mut scale = |by| *cell *= by;
        scale(at);
    }
    fn mark_first_even(pairs: &mut [(usize, bool)]) -> usize {
        for pair in pairs.iter_mut().step_by(2).take(9) {
            pair.1 = pair.0 % 2 == 0;
            if pair.1 {
                return pair.0;
            }
        }
        0
    }
    let mut pairs = [(1, true), (2, false), (4, false), (6, false), (8, false)];
    out.push(mark_first_even(&mut pairs));
    out.extend(pairs.iter().map(|pair| pair.1 as usize));
    out.extend(rows.concat());
});

same_values!(swapping_and_replacing, |n, out| {
    use std::mem::{self, swap};
    let (mut front, mut back) = (vec![n], [vec![1, 2], vec![3]]);
    swap(&mut front, &mut back[n % 2]);
    let old = mem::replace(&mut back[0], vec![7]);
    out.extend([front, old, back.concat()].concat());
});

#[test]
fn a_handle_changes_inside_a_region() {
    #[collective(AllReduce, ranks = [2, 4], in_place)]
    fn chain(p: &Program) {
        let mut held = Vec::from_iter((0..p.ranks()).map(|rank| p.input(rank, 0)));
        let mut sum = held[0];
        p.on_channel(1, || {
            for part in held.iter_mut().skip(1) {
                sum = part.reduce(sum);
                *part = sum;
            }
        });
        p.with_instances(2, || held.iter().rev().for_each(|part| sum = sum.copy_to(*part)));
    }
    assert_agree(chain::algorithm());
}
