//! What each operator does to the types that arithmetic is done in.

use std::marker::PhantomData;

use bytemuck::Pod;

pub(super) trait Number: Pod {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;

    /// Which NaN a processor makes depends on the order of the operands, so all become the one that
    /// has every bit set but its sign, as on a GPU.
    #[inline(always)]
    fn canonical(self) -> Self {
        self
    }
}

macro_rules! binary {
    ($($name:ident $function:expr),+) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            $function(self, other)
        }
    )+};
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            binary!(sum <$type>::wrapping_add, product <$type>::wrapping_mul, least Ord::min, greatest Ord::max);
        }
    )+};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);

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
    ($($type:ty as $bits:ty),+) => {$(
        impl Number for $type {
            binary!(sum std::ops::Add::add, product std::ops::Mul::mul,
                least extreme!($type, <, |), greatest extreme!($type, >, &));

            #[inline(always)]
            fn canonical(self) -> Self {
                Self::from_bits(if self.is_nan() { <$bits>::MAX >> 1 } else { self.to_bits() })
            }
        }
    )+};
}

floats!(f32 as u32, f64 as u64);

/// `Extreme`, but a NaN gives way to the other side.
pub(super) struct IgnoringNan<Extreme>(PhantomData<Extreme>);

impl<T: Number + PartialOrd, Extreme: Combine<T>> Combine<T> for IgnoringNan<Extreme> {
    #[inline(always)]
    fn combine(left: T, right: T) -> T {
        let or = |value: T, other| if value.partial_cmp(&value).is_some() { value } else { other };
        Extreme::combine(or(left, right), or(right, left))
    }
}

/// A ⊕ on accumulators of type `T`.
pub(super) trait Combine<T> {
    /// What is done to untouched input and the call's scalar, if anything.
    const SCALE: Option<fn(T, T) -> T> = None;

    fn combine(left: T, right: T) -> T;
}

macro_rules! operators {
    ($($name:ident: $bound:path, $function:expr;)+) => {$(
        pub(super) struct $name;

        impl<T: $bound> Combine<T> for $name {
            #[inline(always)]
            fn combine(left: T, right: T) -> T {
                $function(left, right)
            }
        }
    )+};
}

operators! {
    Sum: Number, T::sum;
    Product: Number, T::product;
    Least: Number, T::least;
    Greatest: Number, T::greatest;
    And: std::ops::BitAnd<Output = T>, T::bitand;
    Or: std::ops::BitOr<Output = T>, T::bitor;
    Xor: std::ops::BitXor<Output = T>, T::bitxor;
}

/// Adds the two sums of a 64-bit mean.
pub(super) struct Pairwise;

impl<T: Number> Combine<[T; 2]> for Pairwise {
    #[inline(always)]
    fn combine([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
        [a.sum(c), b.sum(d)]
    }
}

pub(super) struct ScaledSum;

impl<T: Number> Combine<T> for ScaledSum {
    const SCALE: Option<fn(T, T) -> T> = Some(T::product);

    #[inline(always)]
    fn combine(left: T, right: T) -> T {
        left.sum(right)
    }
}
