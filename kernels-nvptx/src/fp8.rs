//! The 8-bit floats to and from `f32`, without branches or tables, for both backends.
//!
//! Hardware conversions exist only from sm_89 on, and turn an infinity into a finite value.

/// An 8-bit float format.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    mantissa_bits: u32,
    bias: u32,
    largest: u8,
    has_infinity: bool,
}

/// Largest value 448; no infinities.
pub const E4M3: Format = Format { mantissa_bits: 3, bias: 7, largest: 0x7e, has_infinity: false };
/// Largest finite value 57,344.
pub const E5M2: Format = Format { mantissa_bits: 2, bias: 15, largest: 0x7b, has_infinity: true };

const NAN: u32 = 0x7f;
const F32_INFINITY: u32 = 0x7f80_0000;

impl Format {
    /// How many more mantissa bits an `f32` has.
    #[inline(always)]
    const fn shift(self) -> u32 {
        23 - self.mantissa_bits
    }

    /// The difference of the exponent biases, in place in an `f32`.
    #[inline(always)]
    const fn rebias(self) -> u32 {
        (127 - self.bias) << 23
    }

    /// The `f32` whose last place is worth this format's smallest subnormal.
    #[inline(always)]
    const fn subnormal_base(self) -> f32 {
        f32::from_bits(self.rebias() + ((1 + self.shift()) << 23))
    }

    /// The exact value of `bits`.
    #[inline(always)]
    pub fn widen(self, bits: u8) -> f32 {
        let (sign, magnitude) = (u32::from(bits & 0x80) << 24, u32::from(bits & 0x7f));
        let base = self.subnormal_base();
        let subnormal = (f32::from_bits(base.to_bits() + magnitude) - base).to_bits();
        let normal = (magnitude << self.shift()) + self.rebias();
        let finite = if magnitude >> self.mantissa_bits == 0 { subnormal } else { normal };
        let special = if magnitude > u32::from(self.largest) { F32_INFINITY } else { 0 };
        f32::from_bits(sign | special | finite)
    }

    /// The nearest value, ties to even. What is too large becomes the largest finite value, but an
    /// infinity stays one where the format has them. Every NaN becomes the same one.
    #[inline(always)]
    pub fn narrow(self, value: f32) -> u8 {
        let (sign, magnitude) = (value.to_bits() >> 24 & 0x80, value.to_bits() & !(1 << 31));
        let base = self.subnormal_base();
        let subnormal = (f32::from_bits(magnitude) + base).to_bits().wrapping_sub(base.to_bits());
        let round_up = (1 << (self.shift() - 1)) - 1 + (magnitude >> self.shift() & 1);
        let normal = magnitude.wrapping_sub(self.rebias()).wrapping_add(round_up) >> self.shift();
        let rounded = if magnitude < self.rebias() + (1 << 23) { subnormal } else { normal };
        let stays_infinite = self.has_infinity && magnitude == F32_INFINITY;
        let limit = u32::from(self.largest) + u32::from(stays_infinite);
        (if magnitude > F32_INFINITY { NAN } else { sign | rounded.min(limit) }) as u8
    }
}
