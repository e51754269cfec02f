//! Integer types, their inference, and their methods.

use ringsmith::prelude::*;

same_values!(operators, |n, out| {
    let (a, b) = (n as i64 * -37, 5);
    for value in [a + b, a - b, a * b, a / b, a % b, a & b, a | b, a ^ b, a << 3, a >> 2, -a, !a] {
        out.push(value as usize);
    }
    let mut x = n;
    x += 100;
    x -= 3;
    x *= 7;
    x /= 2;
    x %= 311;
    x <<= 4_u8;
    x >>= 1;
    x |= 5;
    x &= !2;
    x ^= &n;
    out.push(x);
});

same_values!(a_literal_takes_its_type_from_a_later_use, |n, out| {
    let ones = !0;
    out.push(ones as usize);
    let narrow: u8 = ones;
    let shifted = 3 << (n + 24);
    out.push(shifted as usize);
    let wide: u64 = shifted;
    out.extend([narrow as usize, wide as usize]);
});

same_values!(a_literal_takes_its_type_from_code_that_never_runs, |n, out| {
    let mut masks = Vec::new();
    masks.push(!1);
    if n > 100 {
        masks.push(0_u16);
    }
    out.push(masks[0] as usize);
    let flip = |x| x ^ !0;
    let flipped: u8 = flip(3_u8);
    out.push(flipped as usize);
});

same_values!(an_unconstrained_literal_is_i32, |n, out| {
    let x = 1 << (n + 24);
    out.push(x as usize);
    out.push((3 << 30) as u64 as usize);
    out.push((!0 >> 1) as u8 as usize);
    out.push(4_000_000_000 as usize);
    out.push(!0 as u16 as usize);
});

same_values!(casts, |n, out| {
    let x = n as i32 * -1000;
    out.extend([x as u8 as usize, x as i8 as usize, x as u16 as usize, x as u32 as usize]);
    out.extend([x as usize, x as i128 as usize, ((n as u128) << 100 >> 98) as usize]);
    out.extend([(n > 3) as usize, usize::from(n == 4), u64::from(x as u8) as usize]);
    out.extend([usize::MAX, i8::MIN as usize, u16::BITS as usize, -128_i8 as usize]);
});

same_values!(unsigned_methods, |n, out| {
    for x in [0, 1, n as u8, 96, 128, 255] {
        out.extend(
            [x.count_ones(), x.count_zeros(), x.leading_zeros()].iter().map(|&x| x as usize),
        );
        out.extend([x.trailing_zeros() as usize, x.trailing_ones() as usize]);
        let results = [
            x.wrapping_add(200),
            x.wrapping_sub(9),
            x.wrapping_mul(77),
            x.wrapping_neg(),
            x.saturating_add(200),
            x.saturating_sub(9),
            x.saturating_mul(3),
            x.reverse_bits(),
            x.checked_add(128).unwrap_or(1),
            x.checked_sub(2).unwrap_or(2),
            x.checked_mul(2).unwrap_or(3),
            200_u8.checked_div(x).unwrap_or(4),
            200_u8.checked_rem(x).unwrap_or(5),
            x.isqrt(),
            x.abs_diff(100),
            x.div_ceil(7),
            x.clamp(2, 100),
            x.min(5),
            x.max(5),
            x.is_power_of_two() as u8,
            x.is_multiple_of(3) as u8,
            x.is_multiple_of(0) as u8,
        ];
        out.extend(results.iter().map(|x| *x as usize));
    }
    out.extend([n.pow(3), n.next_power_of_two(), n.next_multiple_of(4), usize::pow(2, n.ilog2())]);
    out.extend([(n * 9).ilog(3) as usize, std::cmp::min(n, 4), core::cmp::max(n, 4)]);
});

same_values!(signed_methods, |n, out| {
    for x in [-127, -(n as i8), 0, 50, 127] {
        let results = [
            x.abs(),
            x.signum(),
            x.rem_euclid(5),
            x.div_euclid(-5),
            x.reverse_bits(),
            x.saturating_sub(100),
            x.saturating_mul(-3),
            x.wrapping_add(100),
        ];
        out.extend(results.iter().map(|x| *x as usize));
        out.extend([
            x.abs_diff(-100) as usize,
            x.unsigned_abs() as usize,
            x.leading_zeros() as usize,
        ]);
    }
    out.push(i8::MIN.checked_rem(-1).is_none() as usize);
});

same_values!(comparisons_and_booleans, |n, out| {
    let verdicts = [
        (n, 2) < (4, 1),
        [n, 1] >= [4, 1],
        Some(n) > None,
        Some(n) <= Some(4),
        vec![n] != vec![n, 1],
        (n > 3) & (n < 7),
        (n > 3) | false,
        (n > 3) ^ true,
        !(n == 4),
        n > 9 && 1 / (n / 9) == 0,
        n < 9 || 1 / (n / 9) == 0,
    ];
    out.extend(verdicts.into_iter().map(|verdict| verdict as usize));
    out.push((n, 1).max((4, 2)).1);
});
