//! Bindings, patterns, control flow, functions and closures.

use ringsmith::prelude::*;

same_values!(bindings_and_scopes, |n, out| {
    let (mut a, (mut b, _)): (usize, (usize, bool)) = (n, (1, true));
    (a, b) = (b, a + b);
    (_, a) = (a, a + 10);
    let later;
    if n > 3 {
        later = a
    } else {
        later = b
    }
    let n = {
        let n = n + 1;
        n * n
    };
    out.extend([a, b, later, n]);
});

same_values!(loops_and_labels, |n, out| {
    'rows: for row in 0..n {
        let mut column = 0;
        while column < n {
            column += 1;
            if column == 2 {
                continue;
            }
            if column > row {
                continue 'rows;
            }
            if row == 5 {
                break 'rows;
            }
            out.push(row * 10 + column);
        }
    }
    let mut x = n;
    let end = loop {
        x *= 3;
        if x > 100 {
            break x % 17;
        }
    };
    let sign = 'sign: {
        for i in 0..n {
            if i == 3 {
                break 'sign 1;
            }
        }
        2
    };
    out.extend([end, sign]);
});

same_values!(patterns, |n, out| {
    const FOUR: usize = 4;
    for i in 0..n + 5 {
        out.push(match (i, i.checked_sub(n)) {
            (0 | 1, _) => 100,
            (FOUR, None) => 200,
            (small @ 2..=3, _) if small < n => small,
            (_, Some(past @ ..2)) => past + 300,
            (7.., Some(_)) => 400,
            _ => 500,
        });
        out.push(matches!(i as i32 - 3, -2..0 | 4 if i != 1) as usize);
    }
    let all: Vec<usize> = (0..n).collect();
    let mut rest = &all[..];
    while let [first, middle @ .., last] = rest {
        out.push(first * 10 + last);
        rest = middle;
    }
    let [only] = rest else { return out };
    if let Some(half) = only.checked_div(2)
        && half > 0
    {
        out.push(half);
    }
});

same_values!(functions_and_constants, |n, out| {
    out.push(fibonacci(n + BASE));
    const BASE: usize = double(PRIMES[1]);
    const PRIMES: [usize; 3] = [2, 3, 5];
    const fn double(x: usize) -> usize {
        2 * x
    }
    fn fibonacci(i: usize) -> usize {
        if i < 2 {
            return i;
        }
        fibonacci(i - 1) + fibonacci(i - 2)
    }
    fn twice(f: impl Fn(usize) -> usize, x: usize) -> usize {
        f(f(x))
    }
    fn adder(step: usize) -> impl Fn(usize) -> usize {
        move |x| x + step
    }
    fn evens(below: usize) -> impl Iterator<Item = usize> {
        (0..below).filter(|x| x % 2 == 0)
    }
    out.extend([twice(double, n), twice(adder(n), 1), twice(|x| x.pow(2), n)]);
    out.extend(evens(n).map(double));
});

same_values!(mutable_parameters, |n, out| {
    fn visit(node: usize, n: usize, order: &mut Vec<usize>, visits: &mut usize) {
        *visits += 1;
        if node < n {
            visit(2 * node + 1, n, order, visits);
            order.push(node * 100 + total(order));
            visit(2 * node + 2, n, order, &mut *visits);
        }
    }
    fn total(values: &[usize]) -> usize {
        values.iter().sum()
    }
    let mut state = (vec![Vec::new(); 2], 0);
    visit(0, n, &mut state.0[1], &mut state.1);
    out.extend(state.0.iter().flatten());
    out.extend([state.1, state.0[0].len()]);
});

same_values!(closures_keep_what_they_captured, |n, out| {
    let mut step = n;
    let early = move |x: usize| x + step;
    step += 100;
    let nested = |x: usize| (0..x).map(|y| y * step + early(x)).sum::<usize>();
    let clipped = |x: usize| -> usize {
        if x > 3 {
            return 3;
        }
        x
    };
    out.extend([early(1), nested(3), clipped(n)]);
});

same_values!(operands_run_in_order, |n, out| {
    let mut i = 0;
    let mut slots = [0; 3];
    slots[i] = {
        i += 1;
        n
    };
    let pair = (i, {
        i += 1;
        i
    });
    out.extend(slots);
    out.extend([pair.0, pair.1]);
    assert!(i == 2, "i is {i}");
    assert_eq!(pair, (1, 2), "{:?}", pair);
    assert_ne!(n, 0);
});
