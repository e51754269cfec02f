//! The reductions, over runs of elements, in the widest SIMD that this processor has.

use float8::{F8E4M3, F8E5M2};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ringsmith_compiler::{Error, Operator};
use ringsmith_kernels::fp8;

use crate::element::Reduction;

/// Elements that are loaded, computed and stored together. All loads come first, so the result may
/// be one of the operands and the loop still vectorises.
const LANES: usize = 32;

/// The arguments of every kernel. Each reads what it needs.
#[derive(Clone, Copy)]
struct Arguments {
    result: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
    scalar: [u8; 8],
    ranks: u32,
}

type Kernel = unsafe fn(Arguments);

/// The kernels of one element type and operator.
pub(super) struct Arithmetic {
    combine: Kernel,
    scale: Option<Kernel>,
    divide: Option<Kernel>,
    scalar: [u8; 8],
    ranks: u32,
}

impl Arithmetic {
    pub(super) fn new(reduction: Reduction, ranks: usize) -> Result<Self, Error> {
        crate::with_element_type!(reduction.data_type, T => Ok(Self::of::<T>(reduction, ranks as u32)))
    }

    fn of<T: Stored>(Reduction { operator, scalar, .. }: Reduction, ranks: u32) -> Self {
        let combine = match operator {
            Operator::Prod => kernel::<T, PROD>(),
            Operator::Min => kernel::<T, MIN>(),
            Operator::Max => kernel::<T, MAX>(),
            _ => kernel::<T, SUM>(),
        };
        let scale = (operator == Operator::PreMulSum).then(kernel::<T, SCALE>);
        let divide = (operator == Operator::Avg).then(kernel::<T, DIVIDE>);
        Self { combine, scale, divide, scalar, ranks }
    }

    pub(super) fn scales(&self) -> bool {
        self.scale.is_some()
    }

    /// # Safety
    ///
    /// Here and below, all pointers must be valid for `bytes`; they need no alignment.
    pub(super) unsafe fn combine(
        &self,
        result: *mut u8,
        left: *const u8,
        right: *const u8,
        bytes: usize,
    ) {
        let Self { scalar, ranks, .. } = *self;
        // SAFETY: the caller vouches for the pointers, and `kernel` checked the processor.
        unsafe { (self.combine)(Arguments { result, left, right, bytes, scalar, ranks }) };
    }

    /// Multiplies by a pre-multiplied sum's scalar.
    pub(super) unsafe fn scale(&self, result: *mut u8, value: *const u8, bytes: usize) {
        // SAFETY: as in `combine`.
        unsafe { self.apply(self.scale, result, value, bytes) };
    }

    /// Turns a finished sum into the call's result.
    pub(super) unsafe fn complete(&self, value: *mut u8, bytes: usize) {
        // SAFETY: as in `combine`.
        unsafe { self.apply(self.divide, value, value, bytes) };
    }

    unsafe fn apply(
        &self,
        kernel: Option<Kernel>,
        result: *mut u8,
        value: *const u8,
        bytes: usize,
    ) {
        let Self { scalar, ranks, .. } = *self;
        if let Some(kernel) = kernel {
            // SAFETY: as in `combine`.
            unsafe {
                kernel(Arguments { result, left: value, right: value, bytes, scalar, ranks })
            };
        }
    }
}

// An enum cannot be a const parameter on stable Rust.
const SUM: u8 = 0;
const PROD: u8 = 1;
const MIN: u8 = 2;
const MAX: u8 = 3;
const SCALE: u8 = 4;
const DIVIDE: u8 = 5;

fn kernel<T: Stored, const OPERATION: u8>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn with_avx2<T: Stored, const OPERATION: u8>(arguments: Arguments) {
            // SAFETY: the same contract.
            unsafe { portable::<T, OPERATION>(arguments) }
        }
        return with_avx2::<T, OPERATION>;
    }
    portable::<T, OPERATION>
}

/// # Safety
///
/// The arguments' pointers must be valid for their `bytes`.
#[inline(always)]
unsafe fn portable<T: Stored, const OPERATION: u8>(arguments: Arguments) {
    let count = arguments.bytes / size_of::<T>();
    let whole = count / LANES * LANES;
    for first in (0..whole).step_by(LANES) {
        // SAFETY: these elements are among the `count`.
        unsafe { lanes::<T, OPERATION, LANES>(arguments, first) };
    }
    for first in whole..count {
        // SAFETY: so is this one.
        unsafe { lanes::<T, OPERATION, 1>(arguments, first) };
    }
}

#[inline(always)]
unsafe fn lanes<T: Stored, const OPERATION: u8, const N: usize>(
    arguments: Arguments,
    first: usize,
) {
    let Arguments { result, left, right, scalar, ranks, .. } = arguments;
    let at = first * size_of::<T>();
    // SAFETY: the caller keeps `N` elements from `first` in bounds, and any bits are a `T`.
    let [left, right] = unsafe {
        [
            left.add(at).cast::<[T; N]>().read_unaligned(),
            right.add(at).cast::<[T; N]>().read_unaligned(),
        ]
    };
    let scalar: T = bytemuck::pod_read_unaligned(&scalar[..size_of::<T>()]);
    let (mut values, others) =
        (T::widen(left), T::widen(if OPERATION == SCALE { [scalar; N] } else { right }));
    for (value, other) in values.iter_mut().zip(others) {
        *value = match OPERATION {
            SUM => value.sum(other),
            PROD | SCALE => value.product(other),
            MIN => value.least(other),
            MAX => value.greatest(other),
            _ => value.divided_by(ranks),
        };
    }
    // SAFETY: as for the loads.
    unsafe { result.add(at).cast::<[T; N]>().write_unaligned(T::narrow(values)) };
}

/// A type that arithmetic is done in.
trait Number: Copy {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
    fn divided_by(self, ranks: u32) -> Self;
}

/// An element type. The small floats compute in `f32`, which has so many more bits that rounding
/// its result again gives what rounding the exact result would.
trait Stored: bytemuck::Pod {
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
