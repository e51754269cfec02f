//! The loop of a fold, compiled for each element type, operator and instruction set.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::accumulators::{Accumulator, Plain, each};
use super::avx2::{Avx2, LANES};
use super::numbers::{Combine, Or};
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

// What a loop is compiled for. An enum cannot be a const parameter on stable Rust.
const ANY: u8 = 0;
/// Folds that have only elements in memory, and round once.
const PLAIN: u8 = 1;
/// Those of them that have two sources.
const PAIR: u8 = 2;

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

/// For a fold of one source that is not scaled.
fn copy() -> Kernel {
    widest::<Plain<u8>, Or>()
}

pub(super) fn widest<A: Accumulator, C: Combine<A::Total>>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        /// # Safety
        ///
        /// As for a [`Kernel`], on a processor that has these features.
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn with_avx2<A: Accumulator, C: Combine<A::Total>>(
            fold: &Operands,
            arithmetic: &Arithmetic,
        ) {
            // SAFETY: the caller vouches for the fold and for the features.
            unsafe { run::<A, C>(fold, arithmetic, Some(Avx2::vouched_for())) }
        }
        return with_avx2::<A, C>;
    }
    // SAFETY: whoever calls a `Kernel` vouches for the fold.
    |fold, arithmetic| unsafe { run::<A, C>(fold, arithmetic, None) }
}

/// Takes the elements in groups that fill registers. All of a group's loads come before its stores,
/// so a destination may be a source and the loop still vectorises.
///
/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn run<A: Accumulator, C: Combine<A::Total>>(
    fold: &Operands,
    arithmetic: &Arithmetic,
    avx2: Option<Avx2>,
) {
    let (head, streamed) =
        if fold.bytes < ALIGNED_FROM { (0, 0) } else { align::<A::Element>(fold) };
    let streamed = if avx2.is_some() { streamed } else { 0 };
    let is_plain = !fold.divisors[..fold.source_count].contains(&0)
        && fold.result_divisor != 0
        && (fold.source_count <= 2 || !arithmetic.rounds_each_operation);
    let (mut at, mut end) = (0, if head == 0 { fold.bytes } else { head });
    while at < fold.bytes {
        let streamed = if at == head { streamed } else { 0 };
        let long = Loop { fold, arithmetic, streamed, avx2 };
        let short = Loop { streamed: 0, ..long };
        // SAFETY: each call starts where the last one ended, and stays within the fold's bytes.
        unsafe {
            at = if const { size_of::<A::Total>() == 1 } {
                long.groups::<A, C, 128, PLAIN>(at..end)
            } else if const { A::LIMBS > 1 } && !is_plain {
                long.groups::<A, C, 32, ANY>(at..end)
            } else if const { size_of::<A::Element>() == 2 }
                && fold.source_count == 2
                && streamed == 0
            {
                short.groups::<A, C, 64, PAIR>(at..end)
            } else if const { size_of::<A::Element>() == 2 } {
                long.groups::<A, C, 64, PLAIN>(at..end)
            } else if const { A::LIMBS > 1 && size_of::<A::Total>() > 4 } {
                long.groups::<A, C, 16, PLAIN>(at..end)
            } else {
                long.groups::<A, C, 32, PLAIN>(at..end)
            };
            if const { size_of::<A::Element>() == 2 } {
                at = short.groups::<A, C, LANES, ANY>(at..end);
            }
            at = short.groups::<A, C, 4, ANY>(at..end);
            short.groups::<A, C, 1, ANY>(at..end);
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

/// What stays the same from one group of a fold to the next.
#[derive(Clone, Copy)]
struct Loop<'a> {
    fold: &'a Operands,
    arithmetic: &'a Arithmetic,
    /// A bit for each destination that is written past the caches.
    streamed: u32,
    avx2: Option<Avx2>,
}

impl Loop<'_> {
    /// Does as many groups of `N` elements as there are in `bytes`, and returns where they end.
    ///
    /// # Safety
    ///
    /// As for [`run`], with the range within the fold. A destination that it streams must be aligned there.
    #[inline(always)]
    unsafe fn groups<A: Accumulator, C: Combine<A::Total>, const N: usize, const KIND: u8>(
        self,
        Range { start: mut at, end }: Range<usize>,
    ) -> usize {
        let Self { fold, arithmetic, streamed, .. } = self;
        let avx2 = self.avx2.filter(|_| N.is_multiple_of(LANES));
        let sources = if KIND == PAIR { &fold.sources()[..2] } else { fold.sources() };
        let terms = Terms::<A> {
            sources,
            divisors: &fold.divisors[..sources.len()],
            raw: fold.raw,
            scalar: bytemuck::pod_read_unaligned(
                &arithmetic.reduction.scalar[..size_of::<A::Element>()],
            ),
            may_be_wide: KIND == ANY && A::LIMBS > 1,
            avx2,
        };
        let (destinations, result_divisor) = (fold.destinations(), fold.result_divisor);
        let rounds_each = terms.may_be_wide && arithmetic.rounds_each_operation;
        let is_wide = terms.may_be_wide && result_divisor == 0;
        while at + size_of::<[A::Element; N]>() <= end {
            // SAFETY: the group ends within the fold, and so within its sources.
            let (mut totals, mut taken) = unsafe { terms.load::<C, N>(0, at) };
            while taken < sources.len() {
                // SAFETY: the group ends within the fold, and so within its sources.
                let (next, end) = unsafe { terms.load::<C, N>(taken, at) };
                for (total, next) in totals.iter_mut().zip(next) {
                    *total = C::combine(*total, next);
                }
                taken = end;
                if rounds_each && taken < sources.len() {
                    totals = A::widen(A::narrow(totals, 1, avx2), 1, avx2);
                }
            }
            let mut values = match is_wide {
                true => [Zeroable::zeroed(); N],
                false => A::narrow(totals, result_divisor, avx2),
            };
            for (number, destination) in destinations.iter().enumerate() {
                if is_wide {
                    values = A::limb(totals, number % A::LIMBS, avx2);
                }
                // SAFETY: the group is within this destination. If that is streamed, `align` has found
                // it aligned, and whole groups keep it so.
                unsafe {
                    if streamed >> number & 1 == 1 {
                        stream(destination.add(at), values);
                    } else {
                        destination.add(at).cast::<[A::Element; N]>().write_unaligned(values);
                    }
                }
            }
            at += size_of::<[A::Element; N]>();
        }
        at
    }
}

/// A fold's sources, of which a wide term has several.
struct Terms<'a, A: Accumulator> {
    sources: &'a [*const u8],
    divisors: &'a [u16],
    raw: u32,
    scalar: A::Element,
    may_be_wide: bool,
    avx2: Option<Avx2>,
}

impl<A: Accumulator> Terms<'_, A> {
    /// The term that starts with source `first`, and where the next one starts.
    ///
    /// # Safety
    ///
    /// The sources must be valid for reading `N` elements from byte `at` on.
    #[inline(always)]
    unsafe fn load<C: Combine<A::Total>, const N: usize>(
        &self,
        first: usize,
        at: usize,
    ) -> ([A::Total; N], usize) {
        // SAFETY: the caller keeps it in bounds, and any bits are an element.
        let load = |source: usize| unsafe {
            self.sources[source].add(at).cast::<[A::Element; N]>().read_unaligned()
        };
        let (divisor, avx2) = (self.divisors[first], self.avx2);
        if self.may_be_wide && divisor == 0 {
            return (A::join(|limb| load(first + limb), avx2), first + A::LIMBS);
        }
        let mut totals = A::widen(load(first), divisor, avx2);
        if let Some(scale) = C::SCALE.filter(|_| self.raw >> first & 1 == 1) {
            let [scalar] = A::widen([self.scalar], 1, None);
            totals =
                A::widen(A::narrow(each(totals, |value| scale(value, scalar)), 1, avx2), 1, avx2);
        }
        (totals, first + 1)
    }
}

/// # Safety
///
/// The processor must have AVX, `destination` be aligned and have room, and [`end_streaming`] follow
/// before any other access.
#[inline(always)]
unsafe fn stream<T: Pod, const N: usize>(destination: *mut u8, values: [T; N]) {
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
