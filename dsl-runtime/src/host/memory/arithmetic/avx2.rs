//! Conversions of 16-bit floats that the compiler does not find by itself.
//!
//! The accumulators of sixteen `bf16`s are kept as the eight even ones and then the eight odd ones,
//! which takes no shuffles.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::{Pod, cast};
use half::{bf16, f16};

/// Proof that the processor has AVX2 and F16C.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

#[cfg(not(target_arch = "x86_64"))]
#[derive(Clone, Copy)]
pub(super) enum Avx2 {}

/// How many elements each conversion takes.
pub(super) const LANES: usize = 16;

/// Applies `convert` to each run of [`LANES`], by its number. `N` must be a multiple of that.
#[inline(always)]
pub(super) fn in_runs<T: Pod, const N: usize>(convert: impl Fn(usize) -> [T; LANES]) -> [T; N] {
    let mut all = [T::zeroed(); N];
    for (number, run) in all.as_chunks_mut().0.iter_mut().enumerate() {
        *run = convert(number);
    }
    all
}

/// Defines conversions, which other processors have no value to call on.
macro_rules! conversions {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),+) -> $result:ty $body:block)+) => {
        impl Avx2 {$(
            $(#[$doc])*
            #[inline(always)]
            #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
            pub(super) fn $name(self, $($argument: $type),+) -> $result {
                #[cfg(not(target_arch = "x86_64"))]
                match self {}
                // SAFETY: these work on registers alone, and `self` shows that the processor has them.
                #[cfg(target_arch = "x86_64")]
                unsafe { $body }
            }
        )+}
    };
}

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    /// # Safety
    ///
    /// The processor must have those features.
    #[inline(always)]
    pub(super) unsafe fn vouched_for() -> Self {
        Self(())
    }
}

/// Takes the upper half of every 32 bits from the second operand.
#[cfg(target_arch = "x86_64")]
const UPPER: i32 = 0b1010_1010;

conversions! {
    fn widen_bf16(values: [bf16; LANES]) -> [f32; LANES] {
        let pairs = cast(values);
        cast([_mm256_slli_epi32(pairs, 16), _mm256_and_si256(pairs, _mm256_set1_epi32(-0x1_0000))])
    }

    /// The only NaN among them must be the one with every bit but its sign, which this keeps.
    fn narrow_bf16(totals: [f32; LANES]) -> [bf16; LANES] {
        let [low, high]: [__m256i; 2] = cast(Avx2(()).split_bf16(totals));
        // Past the halfway point, or on it and odd.
        let is_odd = _mm256_and_si256(high, _mm256_set1_epi16(1));
        let past_half = _mm256_adds_epi16(_mm256_xor_si256(low, _mm256_set1_epi16(i16::MIN)), is_odd);
        cast(_mm256_subs_epi16(high, _mm256_cmpgt_epi16(past_half, _mm256_setzero_si256())))
    }

    fn has_nan(runs: &[[f32; LANES]]) -> bool {
        let mut found = _mm256_setzero_ps();
        for &run in runs {
            let [first, second]: [__m256; 2] = cast(run);
            found = _mm256_or_ps(found, _mm256_cmp_ps(first, second, _CMP_UNORD_Q));
        }
        _mm256_movemask_ps(found) != 0
    }

    fn join_bf16(limbs: [[bf16; LANES]; 2]) -> [f32; LANES] {
        let [low, high]: [__m256i; 2] = cast(limbs);
        let even = _mm256_blend_epi16(low, _mm256_slli_epi32(high, 16), UPPER);
        cast([even, _mm256_blend_epi16(_mm256_srli_epi32(low, 16), high, UPPER)])
    }

    fn split_bf16(totals: [f32; LANES]) -> [[bf16; LANES]; 2] {
        let [even, odd]: [__m256i; 2] = cast(totals);
        let low = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), UPPER);
        cast([low, _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, UPPER)])
    }

    fn widen_f16(values: [f16; LANES]) -> [f32; LANES] {
        let [first, second]: [__m128i; 2] = cast(values);
        cast([_mm256_cvtph_ps(first), _mm256_cvtph_ps(second)])
    }

    fn narrow_f16(totals: [f32; LANES]) -> [f16; LANES] {
        let [first, second]: [__m256; 2] = cast(totals);
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        cast([_mm256_cvtps_ph(first, NEAREST), _mm256_cvtps_ph(second, NEAREST)])
    }
}
