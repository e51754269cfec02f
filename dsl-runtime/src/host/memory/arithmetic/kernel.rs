//! The loop of a fold, compiled for each element type, operator and instruction set.

use std::ops::Range;

use ringsmith_compiler::Operator;

use super::numbers::{Number, Stored};
use super::{Arithmetic, Fold, Operands};
use crate::sync::CACHE_LINE;

// SAFETY: its pointers are followed only through a `Fold`, which has set them on the same thread.
unsafe impl Send for Operands {}

/// The operands must be those of a [`Fold`] that has a source.
pub(super) type Kernel = unsafe fn(&Operands, &Arithmetic);

/// What a streaming store writes, and the alignment that it needs. A `Vec` has no more.
const STREAMED_BYTES: usize = 16;
/// From here it pays to take the first few elements apart, so that the rest are stored aligned.
const ALIGNED_FROM: usize = 1 << 10;

// An enum cannot be a const parameter on stable Rust.
const SUM: u8 = 0;
const PROD: u8 = 1;
const MIN: u8 = 2;
const MAX: u8 = 3;
const SCALED_SUM: u8 = 4;
const AVERAGE: u8 = 5;

#[inline(always)]
pub(super) fn fold(fold: &Fold<'_>, arithmetic: &Arithmetic) {
    let fold = &*fold.0;
    assert!(fold.source_count > 0, "a fold needs a source");
    let (source, destination) = (fold.sources[0], fold.destinations[0]);
    // SAFETY: a `Fold` has checked that each operand has its bytes, and that each destination can be
    // written. `widest` has checked the processor.
    unsafe {
        match (arithmetic.only_copies(fold.source_count, fold.raw), fold.destination_count) {
            (true, 1) if destination.cast_const() == source => {}
            (true, 1) if fold.streamed == 0 => destination.copy_from(source, fold.bytes),
            (true, _) => copy()(fold, arithmetic),
            (false, _) => (arithmetic.kernel)(fold, arithmetic),
        }
    }
}

pub(super) fn select<T: Stored>(operator: Operator) -> Kernel {
    match operator {
        Operator::Prod => widest::<T, PROD>(),
        Operator::Min => widest::<T, MIN>(),
        Operator::Max => widest::<T, MAX>(),
        Operator::PreMulSum => widest::<T, SCALED_SUM>(),
        Operator::Avg => widest::<T, AVERAGE>(),
        _ => widest::<T, SUM>(),
    }
}

/// For a fold of one source that is not scaled.
fn copy() -> Kernel {
    widest::<u8, SUM>()
}

fn widest<T: Stored, const OPERATOR: u8>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        /// # Safety
        ///
        /// As for a [`Kernel`], on a processor that has these features.
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn with_avx2<T: Stored, const OPERATOR: u8>(
            fold: &Operands,
            arithmetic: &Arithmetic,
        ) {
            // SAFETY: the caller vouches for the fold, and for the features that `HAS_AVX` claims.
            unsafe { run::<T, OPERATOR, true>(fold, arithmetic) }
        }
        return with_avx2::<T, OPERATOR>;
    }
    run::<T, OPERATOR, false>
}

/// Takes the elements in groups that fill registers. All of a group's loads come before its stores,
/// so a destination may be a source and the loop still vectorises.
///
/// # Safety
///
/// As for a [`Kernel`]. `HAS_AVX` must be true of the processor, if it is set.
#[inline(always)]
unsafe fn run<T: Stored, const OPERATOR: u8, const HAS_AVX: bool>(
    fold: &Operands,
    arithmetic: &Arithmetic,
) {
    let (head, streamed) = if fold.bytes < ALIGNED_FROM { (0, 0) } else { align::<T>(fold) };
    let streamed = if HAS_AVX { streamed } else { 0 };
    let (mut at, mut end) = (0, if head == 0 { fold.bytes } else { head });
    while at < fold.bytes {
        let streamed = if at == head { streamed } else { 0 };
        // SAFETY: each call starts where the last one ended, and stays within the fold's bytes.
        unsafe {
            at = if const { size_of::<T::Number>() == 1 } {
                groups::<T, OPERATOR, 128>(fold, arithmetic, at..end, streamed)
            } else {
                groups::<T, OPERATOR, 32>(fold, arithmetic, at..end, streamed)
            };
            at = groups::<T, OPERATOR, 4>(fold, arithmetic, at..end, 0);
            groups::<T, OPERATOR, 1>(fold, arithmetic, at..end, 0);
        }
        (at, end) = (end, fold.bytes);
    }
    if streamed != 0 {
        end_streaming();
    }
}

/// The bytes before some destination reaches a cache line, and those that can be streamed from there.
#[inline(always)]
fn align<T>(fold: &Operands) -> (usize, u32) {
    let leader = if fold.streamed == 0 { 0 } else { fold.streamed.trailing_zeros() as usize };
    let head = fold.destinations[leader].addr().wrapping_neg() % CACHE_LINE / size_of::<T>()
        * size_of::<T>();
    let is_aligned =
        |start: &*mut u8| u32::from((start.addr() + head).is_multiple_of(STREAMED_BYTES));
    let aligned =
        fold.destinations().iter().rev().fold(0, |bits, start| bits << 1 | is_aligned(start));
    (head, fold.streamed & aligned)
}

/// Does as many groups of `N` elements as there are in `bytes`, and returns where they end.
///
/// # Safety
///
/// As for [`run`], with the range within the fold. A destination that it streams must be aligned there.
#[inline(always)]
unsafe fn groups<T: Stored, const OPERATOR: u8, const N: usize>(
    fold: &Operands,
    arithmetic: &Arithmetic,
    Range { start: mut at, end }: Range<usize>,
    streamed: u32,
) -> usize {
    let (&Operands { raw, completes, .. }, ranks) = (fold, arithmetic.ranks);
    let (sources, destinations) = (fold.sources(), fold.destinations());
    let scalar: T = bytemuck::pod_read_unaligned(&arithmetic.reduction.scalar[..size_of::<T>()]);
    while at + size_of::<[T; N]>() <= end {
        // SAFETY: the group ends within the fold, and so within its first source.
        let mut result = unsafe { load::<T, OPERATOR, N>(fold.sources[0].add(at), raw, scalar) };
        for (number, source) in sources.iter().enumerate().skip(1) {
            // SAFETY: the group ends within the fold, and so within this source.
            let next = unsafe { load::<T, OPERATOR, N>(source.add(at), raw >> number, scalar) };
            result = match OPERATOR {
                PROD => combine(result, next, Number::product),
                MIN => combine(result, next, Number::least),
                MAX => combine(result, next, Number::greatest),
                _ => combine(result, next, Number::sum),
            };
        }
        if OPERATOR == AVERAGE && completes {
            result = combine(result, result, |sum, _| sum.divided_by(ranks));
        }
        for (number, destination) in destinations.iter().enumerate() {
            // SAFETY: the group is within this destination. If that is streamed, `align` has found
            // it aligned, and whole groups keep it so.
            unsafe {
                if streamed >> number & 1 == 1 {
                    stream(destination.add(at), result);
                } else {
                    destination.add(at).cast::<[T; N]>().write_unaligned(result);
                }
            }
        }
        at += size_of::<[T; N]>();
    }
    at
}

/// The lowest bit of `raw` is this source's.
///
/// # Safety
///
/// `source` must be valid for reading `N` elements.
#[inline(always)]
unsafe fn load<T: Stored, const OPERATOR: u8, const N: usize>(
    source: *const u8,
    raw: u32,
    scalar: T,
) -> [T; N] {
    // SAFETY: the caller keeps it in bounds, and any bits are a `T`.
    let values = unsafe { source.cast::<[T; N]>().read_unaligned() };
    match OPERATOR == SCALED_SUM && raw & 1 == 1 {
        true => combine(values, [scalar; N], Number::product),
        false => values,
    }
}

/// Rounds to `T`, as every operation must.
#[inline(always)]
fn combine<T: Stored, const N: usize>(
    left: [T; N],
    right: [T; N],
    operation: impl Fn(T::Number, T::Number) -> T::Number,
) -> [T; N] {
    let mut values = T::widen(left);
    for (value, other) in values.iter_mut().zip(T::widen(right)) {
        *value = operation(*value, other);
    }
    T::narrow(values)
}

/// # Safety
///
/// The processor must have AVX, `destination` be aligned and have room, and [`end_streaming`] follow
/// before any other access.
#[inline(always)]
unsafe fn stream<T: Stored, const N: usize>(destination: *mut u8, values: [T; N]) {
    // SAFETY: the caller vouches for the processor and the destination.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for pair in 0..size_of::<[T; N]>() / (2 * STREAMED_BYTES) {
            use std::arch::x86_64::*;
            // Reading halves instead would make the compiler do all its arithmetic on halves.
            let value = values.as_ptr().cast::<__m256i>().add(pair).read_unaligned();
            let place = destination.cast::<__m128i>().add(2 * pair);
            _mm_stream_si128(place, _mm256_castsi256_si128(value));
            _mm_stream_si128(place.add(1), _mm256_extractf128_si256(value, 1));
        }
        #[cfg(not(target_arch = "x86_64"))]
        destination.cast::<[T; N]>().write_unaligned(values);
    }
}

/// A release does not order streaming stores by itself.
#[inline(always)]
fn end_streaming() {
    // SAFETY: SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}
