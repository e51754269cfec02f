//! What each operator does to each element type.

use float8::{F8E4M3, F8E5M2};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ringsmith_kernels::fp8;

/// A type that arithmetic is done in.
pub(super) trait Number: Copy {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
    fn divided_by(self, ranks: u32) -> Self;
}

/// An element type. The small floats compute in `f32`, which has so many more bits that rounding
/// its result again gives what rounding the exact result would.
pub(super) trait Stored: bytemuck::Pod {
    type Number: Number;

    fn widen<const N: usize>(values: [Self; N]) -> [Self::Number; N];
    fn narrow<const N: usize>(values: [Self::Number; N]) -> [Self; N];
}

impl<T: Number + bytemuck::Pod> Stored for T {
    type Number = T;

    #[inline(always)]
    fn widen<const N: usize>(values: [T; N]) -> [T; N] {
        values
    }

    #[inline(always)]
    fn narrow<const N: usize>(values: [T; N]) -> [T; N] {
        values
    }
}

macro_rules! number {
    ($type:ty, $sum:expr, $product:expr, $least:expr, $greatest:expr, $divided_by:expr) => {
        impl Number for $type {
            number!(@binary sum $sum, product $product, least $least, greatest $greatest);

            #[inline(always)]
            fn divided_by(self, ranks: u32) -> Self {
                $divided_by(self, ranks)
            }
        }
    };
    (@binary $($name:ident $function:expr),+) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            $function(self, other)
        }
    )+};
}

macro_rules! integers {
    ($($type:ty as $wide:ty),+) => {$(
        number!($type, <$type>::wrapping_add, <$type>::wrapping_mul, Ord::min, Ord::max,
            |value, ranks| (value as $wide / ranks as $wide) as $type);
    )+};
}

integers!(i8 as i32, u8 as u32, i32 as i32, u32 as u32, i64 as i64, u64 as u64);

/// `$keeps` orders unequal values, and `$of_equals` joins the bits of equal ones, to sign a zero.
macro_rules! extreme {
    ($type:ty, $keeps:tt, $of_equals:tt) => {
        |a: $type, b: $type| {
            let chosen = if a $keeps b || a.is_nan() { a } else { b };
            if a == b { <$type>::from_bits(a.to_bits() $of_equals b.to_bits()) } else { chosen }
        }
    };
}

macro_rules! floats {
    ($($type:ty),+) => {$(
        number!($type, std::ops::Add::add, std::ops::Mul::mul, extreme!($type, <, |), extreme!($type, >, &),
            |value, ranks| value / ranks as $type);
    )+};
}

floats!(f32, f64);

macro_rules! small_float {
    ($type:ty, $widen:expr, $narrow:expr) => {
        impl Stored for $type {
            type Number = f32;

            #[inline(always)]
            fn widen<const N: usize>(values: [Self; N]) -> [f32; N] {
                let mut wide = [0.0; N];
                $widen(&values, &mut wide);
                wide
            }

            #[inline(always)]
            fn narrow<const N: usize>(values: [f32; N]) -> [Self; N] {
                let mut narrow = [bytemuck::Zeroable::zeroed(); N];
                $narrow(&values, &mut narrow);
                narrow
            }
        }
    };
}

/// Makes a conversion of slices from one of elements.
#[inline(always)]
fn each<A: Copy, B>(convert: impl Fn(A) -> B) -> impl Fn(&[A], &mut [B]) {
    #[inline(always)]
    move |from, to| {
        for (to, from) in to.iter_mut().zip(from) {
            *to = convert(*from);
        }
    }
}

small_float!(f16, <[f16]>::convert_to_f32_slice, |from, to: &mut [f16]| to
    .convert_from_f32_slice(from));
small_float!(
    bf16,
    each(|x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16)),
    each(bf16::from_f32)
);
small_float!(
    F8E4M3,
    each(|x: F8E4M3| fp8::E4M3.widen(x.to_bits())),
    each(|x| F8E4M3::from_bits(fp8::E4M3.narrow(x)))
);
small_float!(
    F8E5M2,
    each(|x: F8E5M2| fp8::E5M2.widen(x.to_bits())),
    each(|x| F8E5M2::from_bits(fp8::E5M2.narrow(x)))
);
