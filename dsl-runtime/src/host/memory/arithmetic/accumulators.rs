//! What each element type is accumulated in, and how it gets there and back.

use std::marker::PhantomData;

use bytemuck::Pod;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use ringsmith_kernels::fp8;
use ringsmith_kernels::mean::{HEADROOM, divide_halves, factors};

use super::avx2::{Avx2, LANES, in_runs};
use super::numbers::Number;

/// A divisor is that with which a mean holds its elements. Only a mean looks at it.
///
/// With `avx2`, `N` must be a multiple of [`LANES`], and the accumulators may be in another order.
pub(super) trait Accumulator {
    type Element: Pod;
    type Total: Pod;

    const LIMBS: usize = size_of::<Self::Total>() / size_of::<Self::Element>();

    fn widen<const N: usize>(
        values: [Self::Element; N],
        divisor: u16,
        avx2: Option<Avx2>,
    ) -> [Self::Total; N];
    fn narrow<const N: usize>(
        totals: [Self::Total; N],
        divisor: u16,
        avx2: Option<Avx2>,
    ) -> [Self::Element; N];

    /// From their limbs, by number.
    #[inline(always)]
    fn join<const N: usize>(
        limb: impl Fn(usize) -> [Self::Element; N],
        _: Option<Avx2>,
    ) -> [Self::Total; N] {
        join_in_order(limb)
    }

    #[inline(always)]
    fn limb<const N: usize>(
        totals: [Self::Total; N],
        number: usize,
        _: Option<Avx2>,
    ) -> [Self::Element; N] {
        limb_in_order(totals, number)
    }
}

#[inline(always)]
fn limbs_of<Total: Pod, Element: Pod>(total: &mut Total) -> &mut [Element] {
    bytemuck::cast_slice_mut(std::slice::from_mut(total))
}

#[inline(always)]
fn join_in_order<Total: Pod, Element: Pod, const N: usize>(
    limb: impl Fn(usize) -> [Element; N],
) -> [Total; N] {
    let mut totals = [Total::zeroed(); N];
    for number in 0..size_of::<Total>() / size_of::<Element>() {
        for (total, value) in totals.iter_mut().zip(limb(number)) {
            limbs_of(total)[number] = value;
        }
    }
    totals
}

#[inline(always)]
fn limb_in_order<Total: Pod, Element: Pod, const N: usize>(
    totals: [Total; N],
    number: usize,
) -> [Element; N] {
    // With a constant index, each case is a few shuffles.
    let limbs = size_of::<Total>() / size_of::<Element>();
    let part =
        |mut total: Total, number: usize| limbs_of::<Total, Element>(&mut total)[number % limbs];
    match number {
        0 => each(totals, |total| part(total, 0)),
        1 => each(totals, |total| part(total, 1)),
        2 => each(totals, |total| part(total, 2)),
        _ => each(totals, |total| part(total, 3)),
    }
}

/// Unlike `map`, it is always inlined, so it takes on its caller's instruction set.
#[inline(always)]
pub(super) fn each<A: Copy, B: Pod, const N: usize>(
    values: [A; N],
    convert: impl Fn(A) -> B,
) -> [B; N] {
    let mut converted = [B::zeroed(); N];
    for (to, from) in converted.iter_mut().zip(&values) {
        *to = convert(*from);
    }
    converted
}

/// A type that is its own accumulator.
pub(super) struct Plain<T>(PhantomData<T>);

impl<T: Number> Accumulator for Plain<T> {
    type Element = T;
    type Total = T;

    #[inline(always)]
    fn widen<const N: usize>(values: [T; N], _: u16, _: Option<Avx2>) -> [T; N] {
        values
    }

    #[inline(always)]
    fn narrow<const N: usize>(totals: [T; N], _: u16, _: Option<Avx2>) -> [T; N] {
        each(totals, T::canonical)
    }
}

/// A small float in an `f32`. That has so many more bits that rounding the result of one ⊕ again gives
/// what rounding the exact result would.
pub(super) struct InF32<T>(PhantomData<T>);

pub(super) struct Mean<T>(PhantomData<T>);

/// An integer mean that divides only what an element would hold of the sum.
pub(super) struct WrappingMean<T>(PhantomData<T>);

/// Defines an accumulator from functions of one value and the divisor.
macro_rules! elementwise {
    ($name:ident<$element:ty> in $total:ty, |$value:ident, $up:pat_param| $widen:expr, |$sum:ident, $down:pat_param| $narrow:expr) => {
        impl Accumulator for $name<$element> {
            type Element = $element;
            type Total = $total;

            #[inline(always)]
            fn widen<const N: usize>(
                values: [$element; N],
                $up: u16,
                _: Option<Avx2>,
            ) -> [$total; N] {
                each(
                    values,
                    #[inline(always)]
                    |$value| $widen,
                )
            }

            #[inline(always)]
            fn narrow<const N: usize>(
                totals: [$total; N],
                $down: u16,
                _: Option<Avx2>,
            ) -> [$element; N] {
                each(
                    totals,
                    #[inline(always)]
                    |$sum| $narrow,
                )
            }
        }
    };
}

/// The `number`th run of `values` that a conversion takes.
#[inline(always)]
fn run<T: Copy, const N: usize>(values: &[T; N], number: usize) -> [T; LANES] {
    values.as_chunks().0[number]
}

/// NaNs are rare, and looking for one takes fewer instructions than replacing it.
#[inline(always)]
fn with_canonical_nans<const N: usize>(totals: [f32; N], avx2: Option<Avx2>) -> [f32; N] {
    if avx2.is_some_and(
        #[inline(always)]
        |avx2| !avx2.has_nan(totals.as_chunks().0),
    ) {
        return totals;
    }
    std::hint::cold_path();
    each(totals, f32::canonical)
}

impl Accumulator for InF32<f16> {
    type Element = f16;
    type Total = f32;

    #[inline(always)]
    fn widen<const N: usize>(values: [f16; N], _: u16, avx2: Option<Avx2>) -> [f32; N] {
        match avx2 {
            Some(avx2) => in_runs(
                #[inline(always)]
                |at| avx2.widen_f16(run(&values, at)),
            ),
            None => each(values, f16::to_f32),
        }
    }

    #[inline(always)]
    fn narrow<const N: usize>(totals: [f32; N], _: u16, avx2: Option<Avx2>) -> [f16; N] {
        let totals = with_canonical_nans(totals, avx2);
        match avx2 {
            Some(avx2) => in_runs(
                #[inline(always)]
                |at| avx2.narrow_f16(run(&totals, at)),
            ),
            None => each(totals, f16::from_f32),
        }
    }
}

impl Accumulator for InF32<bf16> {
    type Element = bf16;
    type Total = f32;

    #[inline(always)]
    fn widen<const N: usize>(values: [bf16; N], _: u16, avx2: Option<Avx2>) -> [f32; N] {
        match avx2 {
            Some(avx2) => in_runs(
                #[inline(always)]
                |at| avx2.widen_bf16(run(&values, at)),
            ),
            None => each(values, |value| f32::from_bits(u32::from(value.to_bits()) << 16)),
        }
    }

    #[inline(always)]
    fn narrow<const N: usize>(totals: [f32; N], _: u16, avx2: Option<Avx2>) -> [bf16; N] {
        let totals = with_canonical_nans(totals, avx2);
        match avx2 {
            Some(avx2) => in_runs(
                #[inline(always)]
                |at| avx2.narrow_bf16(run(&totals, at)),
            ),
            None => each(totals, bf16::from_f32),
        }
    }

    #[inline(always)]
    fn join<const N: usize>(limb: impl Fn(usize) -> [bf16; N], avx2: Option<Avx2>) -> [f32; N] {
        let Some(avx2) = avx2 else { return join_in_order(limb) };
        let (low, high) = (limb(0), limb(1));
        in_runs(
            #[inline(always)]
            |at| avx2.join_bf16([run(&low, at), run(&high, at)]),
        )
    }

    #[inline(always)]
    fn limb<const N: usize>(totals: [f32; N], number: usize, avx2: Option<Avx2>) -> [bf16; N] {
        match (avx2, number) {
            (Some(avx2), 0) => in_runs(
                #[inline(always)]
                |at| avx2.split_bf16(run(&totals, at))[0],
            ),
            (Some(avx2), _) => in_runs(
                #[inline(always)]
                |at| avx2.split_bf16(run(&totals, at))[1],
            ),
            (None, _) => limb_in_order(totals, number),
        }
    }
}

elementwise!(InF32<F8E4M3> in f32, |value, _| fp8::E4M3.widen(value.to_bits()),
    |total, _| F8E4M3::from_bits(fp8::E4M3.narrow(total)));
elementwise!(InF32<F8E5M2> in f32, |value, _| fp8::E5M2.widen(value.to_bits()),
    |total, _| F8E5M2::from_bits(fp8::E5M2.narrow(total)));

/// A small float's mean, whose accumulators are scaled by `$scale`.
macro_rules! small_float_means {
    ($($type:ty: $scale:expr, $largest:expr;)+) => {$(
        impl Accumulator for Mean<$type> {
            type Element = $type;
            type Total = f32;

            #[inline(always)]
            fn widen<const N: usize>(values: [$type; N], divisor: u16, avx2: Option<Avx2>) -> [f32; N] {
                let factor = f32::from(divisor) * $scale;
                each(InF32::<$type>::widen(values, 1, avx2), |value| value * factor)
            }

            #[inline(always)]
            fn narrow<const N: usize>(totals: [f32; N], divisor: u16, avx2: Option<Avx2>) -> [$type; N] {
                let (divisor, largest): (f32, f32) = (f32::from(divisor) * $scale, $largest);
                // Partial means that were rounded up could otherwise carry it past the largest.
                let most = largest * divisor;
                let mean = |sum: f32| {
                    let overshoots = (sum.abs() > most) & (sum.abs() < f32::INFINITY);
                    (if overshoots { most.copysign(sum) } else { sum }) / divisor
                };
                InF32::<$type>::narrow(each(totals, mean), 1, avx2)
            }

            #[inline(always)]
            fn join<const N: usize>(limb: impl Fn(usize) -> [$type; N], avx2: Option<Avx2>) -> [f32; N] {
                InF32::<$type>::join(limb, avx2)
            }

            #[inline(always)]
            fn limb<const N: usize>(totals: [f32; N], number: usize, avx2: Option<Avx2>) -> [$type; N] {
                InF32::<$type>::limb(totals, number, avx2)
            }
        }
    )+};
}

small_float_means! {
    f16: 1.0, f16::MAX.to_f32_const();
    bf16: HEADROOM as f32, bf16::MAX.to_f32_const();
    F8E4M3: 1.0, f32::MAX;
    F8E5M2: 1.0, f32::MAX;
}

elementwise!(Mean<f32> in f64, |value, divisor| f64::from(value) * f64::from(divisor),
    |total, divisor| ((total / f64::from(divisor)) as f32).canonical());
elementwise!(Mean<f64> in [f64; 2], |value, divisor| each(factors(divisor.into()), |factor| value * factor),
    |total, divisor| {
        let ([plain, scaled], [divisor, scaled_divisor]) = (total, factors(divisor.into()));
        if plain.is_finite() { plain / divisor } else { (scaled / scaled_divisor).canonical() }
    }
);

/// An integer mean is never rounded on its way, so what it widens has no divisor. Its sums are so
/// much shorter than `$float`'s digits that a quotient there is never rounded to the next integer.
macro_rules! integer_means {
    ($($type:ty: $total:ty, $float:ty;)+) => {$(
        elementwise!(Mean<$type> in $total, |value, _| value.into(),
            |total, divisor| (total as $float / <$float>::from(divisor)) as $type);
        elementwise!(WrappingMean<$type> in $total, |value, _| value.into(),
            |total, divisor| (total as $type as $float / <$float>::from(divisor)) as $type);
    )+};
}

integer_means! {
    i8: i32, f32;
    u8: i32, f32;
    i16: i32, f64;
    u16: i32, f64;
    i32: i64, f64;
    u32: i64, f64;
}

elementwise!(Mean<i64> in [i64; 2], |value, _| [value & 0xffff_ffff, value >> 32],
    |total, divisor| divide_halves(total[0] as u64, total[1], divisor.into()) as i64);
elementwise!(Mean<u64> in [u64; 2], |value, _| [value & 0xffff_ffff, value >> 32],
    |total, divisor| divide_halves(total[0], total[1] as i64, divisor.into()));
elementwise!(WrappingMean<i64> in [i64; 2], |value, _| [value & 0xffff_ffff, value >> 32],
    |total, divisor| total[0].wrapping_add(total[1] << 32) / i64::from(divisor));
elementwise!(WrappingMean<u64> in [u64; 2], |value, _| [value & 0xffff_ffff, value >> 32],
    |total, divisor| total[0].wrapping_add(total[1] << 32) / u64::from(divisor));
