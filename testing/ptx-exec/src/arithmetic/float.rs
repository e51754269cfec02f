//! Floating-point instructions and conversions. Subnormals are kept, and NaN results are canonical.

use super::{Comparison, Format, Int, Rounding};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FloatType {
    pub format: Format,
    /// Two 16-bit values in one register.
    pub paired: bool,
}

impl FloatType {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (format, paired) = match name {
            "f16" => (Format::F16, false),
            "f16x2" => (Format::F16, true),
            "bf16" => (Format::Bf16, false),
            "bf16x2" => (Format::Bf16, true),
            "f32" => (Format::F32, false),
            "f64" => (Format::F64, false),
            _ => return None,
        };
        Some(Self { format, paired })
    }

    pub(crate) fn bits(self) -> u8 {
        self.format.bits() << u8::from(self.paired)
    }
}

/// All of these round to nearest, ties to even.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FloatOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    FusedMultiplyAdd,
    Reciprocal,
    SquareRoot,
    Negate,
    Abs,
    /// The sign of `a` on the magnitude of `b`.
    CopySign,
    Min {
        keep_nan: bool,
    },
    Max {
        keep_nan: bool,
    },
    Compare(Comparison),
}

impl FloatOp {
    pub(crate) fn apply(self, ty: FloatType, a: u64, b: u64, c: u64) -> u64 {
        let low = self.scalar(ty.format, a, b, c);
        if ty.paired {
            low & 0xffff | self.scalar(ty.format, a >> 16, b >> 16, c >> 16) << 16
        } else {
            low
        }
    }

    fn scalar(self, format: Format, a: u64, b: u64, c: u64) -> u64 {
        let (x, y) = (format.value(a), format.value(b));
        let sign = format.sign_bit();
        // An f64 has more than twice the digits of the narrower formats, so for the basic
        // operations rounding to it first cannot change the result.
        let result = match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Reciprocal => 1.0 / x,
            Self::SquareRoot => x.sqrt(),
            Self::FusedMultiplyAdd if format == Format::F64 => x.mul_add(y, format.value(c)),
            Self::FusedMultiplyAdd => add_rounding_to_odd(x * y, format.value(c)),
            Self::Min { keep_nan } => extreme(x, y, keep_nan, x.total_cmp(&y).is_le()),
            Self::Max { keep_nan } => extreme(x, y, keep_nan, x.total_cmp(&y).is_ge()),
            Self::Negate => return a ^ sign,
            Self::Abs => return a & !sign,
            Self::CopySign => return a & sign | b & !sign,
            Self::Compare(comparison) => return comparison.holds(x.partial_cmp(&y)).into(),
        };
        match format {
            Format::F32 if !result.is_nan() => (result as f32).to_bits().into(),
            _ => format.round(result, Rounding::NearestEven),
        }
    }
}

fn extreme(x: f64, y: f64, keep_nan: bool, prefer_x: bool) -> f64 {
    match (x.is_nan(), y.is_nan()) {
        (true, _) | (_, true) if keep_nan => f64::NAN,
        (true, _) => y,
        (_, true) => x,
        _ if prefer_x => x,
        _ => y,
    }
}

/// An inexact sum gets an odd last digit, so that a second rounding cannot take it for a tie.
fn add_rounding_to_odd(x: f64, y: f64) -> f64 {
    let sum = x + y;
    let y_part = sum - x;
    let error = (x - (sum - y_part)) + (y - y_part);
    if !sum.is_finite() || error == 0.0 || sum.to_bits() % 2 == 1 {
        sum
    } else if error > 0.0 {
        sum.next_up()
    } else {
        sum.next_down()
    }
}

/// A `cvt` with a floating-point side: source type, then destination type.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Conversion {
    BetweenFloats(Format, Format),
    FromInteger(Int, Format),
    ToInteger(Format, Int),
    /// To a whole number in the same format.
    ToIntegral(Format),
}

impl Conversion {
    pub(crate) fn apply(self, rounding: Rounding, a: u64) -> u64 {
        let integral = |value: f64| match rounding {
            Rounding::NearestEven => value.round_ties_even(),
            Rounding::TowardZero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        };
        match self {
            Self::BetweenFloats(from, to) => to.round(from.value(a), rounding),
            Self::ToIntegral(format) => format.round(integral(format.value(a)), rounding),
            Self::FromInteger(from, to) => {
                let number = from.number(a);
                to.round_scaled(number < 0, number.unsigned_abs() as u64, 0, rounding)
            }
            Self::ToInteger(from, to) => {
                let value = from.value(a);
                if value.is_nan() && (from == Format::F64 || to.bits == 64) {
                    return to.extend(1 << (to.bits - 1));
                }
                let largest = i128::from(to.mask() >> u8::from(to.signed));
                let least = if to.signed { -largest - 1 } else { 0 };
                (integral(value) as i128).clamp(least, largest) as u64
            }
        }
    }
}
