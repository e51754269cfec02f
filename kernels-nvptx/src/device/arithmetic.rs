//! How kernels compute: on 64-bit words of packed elements, and on accumulators that are wider.
//!
//! `ptxas` inlines no `.func`, and a call per word is too slow. So each of the
//! [`operators`](super::operators) works on the registers `lhs`, `rhs` and `result`, and the linker
//! pastes the body of the right one where a step has `RS_COMBINE`, `RS_SCALE`, `RS_WIDEN` or `RS_NARROW`.

use core::arch::asm;
use core::array::from_fn;

use super::isa::{Vector, load_element, permute};

macro_rules! pasted {
    ($operator:literal, $lhs:expr, $rhs:expr $(, $name:ident = $value:expr)*) => {{
        let result: u64;
        // SAFETY: the pasted body uses only registers that it or this scope declares.
        unsafe {
            asm!(
                "{{",
                ".reg .b64 lhs, rhs, result;",
                "mov.b64 lhs, {lhs};",
                "mov.b64 rhs, {rhs};",
                $(concat!(".reg .b32 ", stringify!($name), ";"),
                concat!("mov.b32 ", stringify!($name), ", {};"),)*
                $operator,
                "mov.b64 {result}, result;",
                "}}",
                $(in(reg32) $value,)*
                lhs = in(reg64) $lhs, rhs = in(reg64) $rhs, result = lateout(reg64) result,
                options(nomem, nostack));
        }
        result
    }};
}

/// The call's scalar, from `address` unless that is 0, repeated to fill a word.
#[inline(always)]
pub(super) fn repeated<const SIZE: u32>(scalar: impl Fn() -> u64, address: u64) -> u64 {
    let scalar = if address == 0 { scalar() } else { load_element::<SIZE>(address) };
    scalar.wrapping_mul(u64::MAX / (u64::MAX >> (64 - 8 * SIZE)))
}

/// Multiplies by a [`repeated`] scalar.
#[inline(always)]
pub(super) fn scale(value: Vector, scalars: u64) -> Vector {
    value.map(|word| pasted!("RS_SCALE", word, scalars))
}

/// Any of the operators, by the number that the linker gives it. The linker pastes a switch over all
/// their bodies here, so it is a real call.
#[unsafe(no_mangle)]
#[inline(never)]
pub(super) extern "C" fn operate(number: u32, lhs: u64, rhs: u64, divisor: u32) -> u64 {
    pasted!("RS_SWITCH", lhs, rhs, number = number, divisor = divisor)
}

/// The accumulators of a vector, each as large as `LIMBS` elements. With one limb they are the
/// elements themselves.
#[derive(Clone, Copy)]
pub(super) struct Total<const LIMBS: usize>([[u64; LIMBS]; 2]);

impl<const LIMBS: usize> Total<LIMBS> {
    pub(super) const EMPTY: Self = Self([[0; LIMBS]; 2]);

    /// `divisor` is that with which a mean holds the elements.
    #[inline(always)]
    pub(super) fn widen(elements: Vector, divisor: u32) -> Self {
        if LIMBS == 1 {
            return Self(elements.map(|word| [word; LIMBS]));
        }
        let part =
            |word: u64, part: usize| pasted!("RS_WIDEN", word, part as u64, divisor = divisor);
        Self([from_fn(|at| part(elements[0], at)), from_fn(|at| part(elements[1], at))])
    }

    #[inline(always)]
    pub(super) fn combine(self, other: Self) -> Self {
        let part =
            |word: usize, at: usize| pasted!("RS_COMBINE", self.0[word][at], other.0[word][at]);
        Self([from_fn(|at| part(0, at)), from_fn(|at| part(1, at))])
    }

    /// Rounds them, and divides a mean.
    #[inline(always)]
    pub(super) fn narrow(self, divisor: u32) -> Vector {
        [narrow_word(self.0[0], divisor), narrow_word(self.0[1], divisor)]
    }

    /// From the vectors that hold them in memory, of which the first has every lowest limb.
    #[inline(always)]
    pub(super) fn join(limbs: [Vector; LIMBS]) -> Self {
        Self([join_word(limbs.map(|it| it[0])), join_word(limbs.map(|it| it[1]))])
    }

    /// What memory holds of them: their limbs if they stay wide, and else the elements in every place.
    #[inline(always)]
    pub(super) fn stored(self, divisor: u32) -> [Vector; LIMBS] {
        if !has_wide_result::<LIMBS>() {
            return [self.narrow(divisor); LIMBS];
        }
        let (low, high) = (split_word(self.0[0]), split_word(self.0[1]));
        from_fn(|limb| [low[limb], high[limb]])
    }
}

/// Drops the first of `limbs`. Indexing them by a variable would put them in local memory.
#[inline(always)]
pub(super) fn pushed<const LIMBS: usize>(limbs: [Vector; LIMBS], last: Vector) -> [Vector; LIMBS] {
    from_fn(|at| limbs.get(at + 1).copied().unwrap_or(last))
}

/// Whether this copy of a step or a pass leaves its result unrounded.
#[inline(always)]
pub(super) fn has_wide_result<const LIMBS: usize>() -> bool {
    LIMBS > 1 && constant!(WIDE_RESULT) != 0
}

#[inline(always)]
fn narrow_word<const LIMBS: usize>(parts: [u64; LIMBS], divisor: u32) -> u64 {
    match LIMBS {
        1 => parts[0],
        2 => narrow_pair(parts[0], parts[1 % LIMBS], divisor),
        _ => {
            narrow_pair(parts[0], parts[1 % LIMBS], divisor)
                | narrow_pair(parts[2 % LIMBS], parts[3 % LIMBS], divisor) << 32
        }
    }
}

#[inline(always)]
fn narrow_pair(first: u64, second: u64, divisor: u32) -> u64 {
    pasted!("RS_NARROW", first, second, divisor = divisor)
}

/// How `prmt` interleaves two words' pieces of one size, and how it takes them apart again.
#[derive(Clone, Copy)]
struct Shuffle {
    zip: [u32; 2],
    unzip: [u32; 2],
}

impl Shuffle {
    const BYTES: Self = Self { zip: [0x5140, 0x7362], unzip: [0x6420, 0x7531] };
    const HALVES: Self = Self { zip: [0x5410, 0x7632], unzip: [0x5410, 0x7632] };
    const WORDS: Self = Self { zip: [0x3210, 0x7654], unzip: [0x3210, 0x7654] };

    /// For accumulators of two limbs. Those of 64-bit elements are their limbs as they are.
    #[inline(always)]
    fn of_elements() -> Option<Self> {
        let size = constant!(ELEMENT_BYTES);
        (size < 8).then_some(if size == 2 { Self::HALVES } else { Self::WORDS })
    }

    #[inline(always)]
    fn zip(self, a: u64, b: u64) -> [u64; 2] {
        let word = |a: u32, b: u32| both(permute(a, b, self.zip[0]), permute(a, b, self.zip[1]));
        [word(a as u32, b as u32), word((a >> 32) as u32, (b >> 32) as u32)]
    }

    #[inline(always)]
    fn unzip(self, a: u64, b: u64) -> [u64; 2] {
        let half = |word: u64, selector| permute(word as u32, (word >> 32) as u32, selector);
        self.unzip.map(|selector| both(half(a, selector), half(b, selector)))
    }
}

#[inline(always)]
fn both(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn join_word<const LIMBS: usize>(limbs: [u64; LIMBS]) -> [u64; LIMBS] {
    let limb = |at: usize| limbs[at % LIMBS];
    let parts = if LIMBS == 4 {
        let (low, high) =
            (Shuffle::BYTES.zip(limb(0), limb(1)), Shuffle::BYTES.zip(limb(2), limb(3)));
        [Shuffle::HALVES.zip(low[0], high[0]), Shuffle::HALVES.zip(low[1], high[1])]
    } else {
        [Shuffle::of_elements().map_or([limb(0), limb(1)], |it| it.zip(limb(0), limb(1))); 2]
    };
    from_fn(|at| parts[at / 2][at % 2])
}

#[inline(always)]
fn split_word<const LIMBS: usize>(parts: [u64; LIMBS]) -> [u64; LIMBS] {
    let part = |at: usize| parts[at % LIMBS];
    let limbs = if LIMBS == 4 {
        let (first, last) =
            (Shuffle::HALVES.unzip(part(0), part(1)), Shuffle::HALVES.unzip(part(2), part(3)));
        [Shuffle::BYTES.unzip(first[0], last[0]), Shuffle::BYTES.unzip(first[1], last[1])]
    } else {
        [Shuffle::of_elements().map_or([part(0), part(1)], |it| it.unzip(part(0), part(1))); 2]
    };
    from_fn(|at| limbs[at / 2][at % 2])
}
