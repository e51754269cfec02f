//! The operators, on 64-bit words of packed elements.
//!
//! `ptxas` inlines no `.func`, and a call per word is too slow. So each operator is a function of
//! its own that works on the registers `lhs`, `rhs` and `result`, and the linker pastes the body of
//! the right one where a step has `RS_COMBINE`, `RS_SCALE` or `RS_DIVIDE`.

use core::arch::asm;

use super::isa::{Vector, load_element};
use crate::fp8;

macro_rules! pasted {
    ($operator:literal, $lhs:expr, $rhs:expr) => {{
        let result: u64;
        // SAFETY: the pasted body uses only registers that it or this scope declares.
        unsafe {
            asm!(
                "{{",
                ".reg .b64 lhs, rhs, result;",
                "mov.b64 lhs, {lhs};",
                "mov.b64 rhs, {rhs};",
                $operator,
                "mov.b64 {result}, result;",
                "}}",
                lhs = in(reg64) $lhs, rhs = in(reg64) $rhs, result = lateout(reg64) result,
                options(nomem, nostack));
        }
        result
    }};
}

#[inline(always)]
pub(super) fn combine(left: Vector, right: Vector) -> Vector {
    [0, 1].map(|word| pasted!("RS_COMBINE", left[word], right[word]))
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

/// Divides by the number of ranks.
#[inline(always)]
pub(super) fn divide(value: Vector) -> Vector {
    let ranks = u64::from(constant!(RANKS));
    value.map(|word| pasted!("RS_DIVIDE", word, ranks))
}

/// Any operation on any type, by its [`Arithmetic`](crate::local_abi::Arithmetic). The linker pastes
/// a switch over all the bodies here, so it is a real call.
#[unsafe(no_mangle)]
#[inline(never)]
pub(super) extern "C" fn operate(arithmetic: u32, lhs: u64, rhs: u64) -> u64 {
    let result;
    // SAFETY: the pasted switch uses only registers that it or this scope declares.
    unsafe {
        asm!(
            "{{",
            ".reg .b32 arithmetic;",
            ".reg .b64 lhs, rhs, result;",
            "mov.b32 arithmetic, {arithmetic};",
            "mov.b64 lhs, {lhs};",
            "mov.b64 rhs, {rhs};",
            "RS_SWITCH",
            "mov.b64 {result}, result;",
            "}}",
            arithmetic = in(reg32) arithmetic, lhs = in(reg64) lhs, rhs = in(reg64) rhs,
            result = lateout(reg64) result, options(nomem, nostack));
    }
    result
}

/// Defines the function `TYPE_OPERATOR` for the linker to paste.
macro_rules! operator {
    ($type:ident, $operator:ident, $on_words:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($type), "_", stringify!($operator)))]
            extern "C" fn operator() {
                let (lhs, rhs): (u64, u64);
                // SAFETY: wherever the body is pasted, `pasted!` has declared these registers.
        unsafe { asm!("mov.b64 {}, lhs;", out(reg64) lhs) };
                // SAFETY: as above.
        unsafe { asm!("mov.b64 {}, rhs;", out(reg64) rhs) };
                let result: u64 = $on_words(lhs, rhs);
                // SAFETY: as above.
        unsafe { asm!("mov.b64 result, {};", in(reg64) result) };
            }
        };
    };
}

/// Applies `$function` to the elements of two words, which are `$bits` each.
macro_rules! lanes {
    ($bits:ty, $function:expr) => {
        |lhs: u64, rhs: u64| {
            (0..64 / <$bits>::BITS).fold(0_u64, |word, lane| {
                let shift = lane * <$bits>::BITS;
                let result: $bits = $function((lhs >> shift) as $bits, (rhs >> shift) as $bits);
                word | (result as u64 & u64::MAX >> (64 - <$bits>::BITS)) << shift
            })
        }
    };
}

/// Defines `TYPE_divide` from a function of an element's bits and the number of ranks.
macro_rules! division {
    ($type:ident, $bits:ty, $function:expr) => {
        operator!($type, divide, |word: u64, ranks: u64| {
            lanes!($bits, |element, _| $function(element, ranks as u32))(word, 0)
        });
    };
}

macro_rules! integers {
    ($($type:ident in $wide:ty),+) => {$(
        operator!($type, sum, lanes!($type, $type::wrapping_add));
        operator!($type, prod, lanes!($type, $type::wrapping_mul));
        operator!($type, min, lanes!($type, Ord::min));
        operator!($type, max, lanes!($type, Ord::max));
        division!($type, $type, |x, ranks| (x as $wide).checked_div(ranks as $wide).unwrap_or(0) as $type);
    )+};
}

integers!(i8 in i32, u8 in u32, i32 in i32, u32 in u32, i64 in i64, u64 in u64);

/// One instruction with two operands. Naming the rounding keeps `ptxas` from fusing or flushing.
macro_rules! instruction {
    ($name:literal, $class:ident: $type:ty) => {
        |a: $type, b: $type| {
            let result: $type;
            // SAFETY: arithmetic on registers.
            unsafe {
                asm!(concat!($name, " {}, {}, {};"), lateout($class) result, in($class) a, in($class) b,
                    options(pure, nomem, nostack));
            }
            result
        }
    };
}

operator!(f32, sum, lanes!(u32, instruction!("add.rn.f32", reg32: u32)));
operator!(f32, prod, lanes!(u32, instruction!("mul.rn.f32", reg32: u32)));
operator!(f32, min, lanes!(u32, instruction!("min.NaN.f32", reg32: u32)));
operator!(f32, max, lanes!(u32, instruction!("max.NaN.f32", reg32: u32)));
division!(f32, u32, |bits, ranks| quotient(f32::from_bits(bits), ranks).to_bits());

#[inline(always)]
fn quotient(dividend: f32, ranks: u32) -> f32 {
    instruction!("div.rn.f32", reg32: f32)(dividend, ranks as f32)
}

operator!(f64, sum, instruction!("add.rn.f64", reg64: u64));
operator!(f64, prod, instruction!("mul.rn.f64", reg64: u64));
operator!(f64, min, |a, b| unless_nan(a, b, instruction!("min.f64", reg64: u64)(a, b)));
operator!(f64, max, |a, b| unless_nan(a, b, instruction!("max.f64", reg64: u64)(a, b)));
division!(f64, u64, |bits, ranks| instruction!("div.rn.f64", reg64: u64)(
    bits,
    f64::from(ranks).to_bits()
));

/// `min.f64` and `max.f64` have no `.NaN` form.
#[inline(always)]
fn unless_nan(a: u64, b: u64, result: u64) -> u64 {
    if f64::from_bits(a).is_nan() | f64::from_bits(b).is_nan() {
        f64::NAN.to_bits()
    } else {
        result
    }
}

operator!(f16, sum, lanes!(u32, instruction!("add.rn.f16x2", reg32: u32)));
operator!(f16, prod, lanes!(u32, instruction!("mul.rn.f16x2", reg32: u32)));
operator!(f16, min, lanes!(u32, instruction!("min.NaN.f16x2", reg32: u32)));
operator!(f16, max, lanes!(u32, instruction!("max.NaN.f16x2", reg32: u32)));
division!(f16, u16, |bits: u16, ranks| {
    let (wide, narrow): (f32, u16);
    // SAFETY: conversions between registers.
    unsafe {
        asm!("cvt.f32.f16 {}, {};", out(reg32) wide, in(reg16) bits, options(pure, nomem, nostack));
        asm!("cvt.rn.f16.f32 {}, {};", out(reg16) narrow, in(reg32) quotient(wide, ranks),
            options(pure, nomem, nostack));
    }
    narrow
});

// sm_80 has no bf16 add or multiply, but a × 1 + b and a × b + −0 round once, just as they would.
operator!(bf16, sum, lanes!(u32, |a, b| bf16x2_fma(a, 0x3f80_3f80, b)));
operator!(bf16, prod, lanes!(u32, |a, b| bf16x2_fma(a, b, 0x8000_8000)));
operator!(bf16, min, lanes!(u32, instruction!("min.NaN.bf16x2", reg32: u32)));
operator!(bf16, max, lanes!(u32, instruction!("max.NaN.bf16x2", reg32: u32)));
division!(bf16, u16, |bits: u16, ranks| {
    let quotient = quotient(f32::from_bits(u32::from(bits) << 16), ranks);
    let narrow: u16;
    // SAFETY: a conversion between registers.
    unsafe {
        asm!("cvt.rn.bf16.f32 {}, {};", out(reg16) narrow, in(reg32) quotient, options(pure, nomem, nostack));
    }
    narrow
});

#[inline(always)]
fn bf16x2_fma(a: u32, b: u32, c: u32) -> u32 {
    let result;
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!("fma.rn.bf16x2 {}, {}, {}, {};", lateout(reg32) result, in(reg32) a, in(reg32) b,
            in(reg32) c, options(pure, nomem, nostack));
    }
    result
}

macro_rules! eight_bit_floats {
    ($($type:ident as $format:expr),+) => {$(
        eight_bit_floats!(@in_f32 $type, $format, sum, "add.rn.f32");
        eight_bit_floats!(@in_f32 $type, $format, prod, "mul.rn.f32");
        eight_bit_floats!(@in_f32 $type, $format, min, "min.NaN.f32");
        eight_bit_floats!(@in_f32 $type, $format, max, "max.NaN.f32");
        division!($type, u8, |bits, ranks| $format.narrow(quotient($format.widen(bits), ranks)));
    )+};
    (@in_f32 $type:ident, $format:expr, $operator:ident, $instruction:literal) => {
        operator!($type, $operator, lanes!(u8, |a, b| {
            $format.narrow(instruction!($instruction, reg32: f32)($format.widen(a), $format.widen(b)))
        }));
    };
}

eight_bit_floats!(f8e4m3 as fp8::E4M3, f8e5m2 as fp8::E5M2);
