//! Rust's integer arithmetic, with every value held in an `i128`.
//!
//! The upper half of `u128` does not fit, so a result there is refused.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntType {
    pub(crate) bits: u32,
    signed: bool,
    /// `usize` or `isize`. Ringsmith's targets are all 64-bit.
    pointer_sized: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IntOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum IntMethod {
    Checked(IntOp),
    CheckedPow,
    CheckedIlog2,
    Midpoint,
    IsPositive,
    IsNegative,
    WrappingAdd,
    WrappingSub,
    WrappingMul,
    WrappingNeg,
    SaturatingAdd,
    SaturatingSub,
    SaturatingMul,
    Pow,
    Isqrt,
    Ilog,
    Ilog2,
    Abs,
    UnsignedAbs,
    AbsDiff,
    Signum,
    DivEuclid,
    RemEuclid,
    DivCeil,
    NextMultipleOf,
    IsMultipleOf,
    IsPowerOfTwo,
    NextPowerOfTwo,
    CountOnes,
    CountZeros,
    LeadingZeros,
    TrailingZeros,
    TrailingOnes,
    ReverseBits,
}

/// What an integer method returns.
pub(crate) enum IntResult {
    Int(i128),
    Bool(bool),
    Option(Option<i128>),
}

impl IntType {
    pub(crate) const I32: Self = Self { bits: 32, signed: true, pointer_sized: false };
    pub(crate) const U32: Self = Self { bits: 32, signed: false, pointer_sized: false };
    pub(crate) const U64: Self = Self { bits: 64, signed: false, pointer_sized: false };
    pub(crate) const USIZE: Self = Self { bits: 64, signed: false, pointer_sized: true };

    pub(crate) fn named(name: &str) -> Option<Self> {
        let width = name.strip_prefix(['i', 'u'])?;
        let bits = match width {
            "size" => 64,
            "8" | "16" | "32" | "64" | "128" => width.parse().ok()?,
            _ => return None,
        };
        Some(Self { bits, signed: name.starts_with('i'), pointer_sized: width == "size" })
    }

    pub(crate) fn unsigned(self) -> Self {
        Self { signed: false, ..self }
    }

    pub(crate) fn signed(self) -> Self {
        Self { signed: true, ..self }
    }

    pub(crate) fn is_u128(self) -> bool {
        self.bits == 128 && !self.signed
    }

    pub(crate) fn min(self) -> i128 {
        if self.signed { i128::MIN >> (128 - self.bits) } else { 0 }
    }

    /// The largest value that we can hold.
    pub(crate) fn max(self) -> i128 {
        match (self.bits, self.signed) {
            (128, _) => i128::MAX,
            (bits, true) => (1 << (bits - 1)) - 1,
            (bits, false) => (1 << bits) - 1,
        }
    }

    pub(crate) fn fit(self, value: i128) -> Option<i128> {
        if self.min() <= value && value <= self.max() { Some(value) } else { None }
    }

    /// Keeps the low bits, as `as` does.
    pub(crate) fn wrap(self, value: i128) -> Option<i128> {
        let high = value << (128 - self.bits);
        self.fit(match self.signed {
            true => high >> (128 - self.bits),
            false => (high as u128 >> (128 - self.bits)) as i128,
        })
    }

    /// `None` where a debug build panics.
    pub(crate) fn apply(self, op: IntOp, a: i128, b: i128) -> Option<i128> {
        let exact = match op {
            IntOp::Add => a.checked_add(b),
            IntOp::Sub => a.checked_sub(b),
            IntOp::Mul => a.checked_mul(b),
            IntOp::Div | IntOp::Rem if b == 0 || (b == -1 && a == self.min()) => None,
            // Dividing `i128`s is slow.
            IntOp::Div if (a | b) >> 32 == 0 => return Some((a as u32 / b as u32).into()),
            IntOp::Rem if (a | b) >> 32 == 0 => return Some((a as u32 % b as u32).into()),
            IntOp::Div => return Some(a / b),
            IntOp::Rem => return Some(a % b),
            IntOp::And => Some(a & b),
            IntOp::Or => Some(a | b),
            IntOp::Xor => Some(a ^ b),
            IntOp::Shl | IntOp::Shr if b < 0 || b >= i128::from(self.bits) => None,
            IntOp::Shl => self.wrap(a << b),
            IntOp::Shr => Some(a >> b),
        };
        self.fit(exact?)
    }

    /// Calls `a.method(b)`; `b` is ignored if there is no argument. `None` where that panics.
    pub(crate) fn call(self, method: IntMethod, a: i128, b: i128) -> Option<IntResult> {
        let unused_bits = 128 - self.bits;
        let bits = (a as u128) << unused_bits >> unused_bits;
        let value = match method {
            IntMethod::Checked(op) => {
                let result = self.apply(op, a, b);
                let may_fit = self.is_u128() && matches!(op, IntOp::Add | IntOp::Mul);
                return (result.is_some() || !may_fit).then_some(IntResult::Option(result));
            }
            IntMethod::CheckedPow => {
                let result = a.checked_pow(u32::try_from(b).ok()?).and_then(|it| self.fit(it));
                return (result.is_some() || !self.is_u128()).then_some(IntResult::Option(result));
            }
            IntMethod::CheckedIlog2 => {
                return Some(IntResult::Option(a.checked_ilog2().map(i128::from)));
            }
            IntMethod::Midpoint => a.midpoint(b),
            IntMethod::IsPositive => return Some(IntResult::Bool(a > 0)),
            IntMethod::IsNegative => return Some(IntResult::Bool(a < 0)),
            IntMethod::IsPowerOfTwo => return Some(IntResult::Bool(bits.is_power_of_two())),
            IntMethod::IsMultipleOf => {
                return Some(IntResult::Bool(a.unsigned_abs().is_multiple_of(b.unsigned_abs())));
            }
            IntMethod::WrappingAdd => self.wrap(a.wrapping_add(b))?,
            IntMethod::WrappingSub => self.wrap(a.wrapping_sub(b))?,
            IntMethod::WrappingMul => self.wrap(a.wrapping_mul(b))?,
            IntMethod::WrappingNeg => self.wrap(a.wrapping_neg())?,
            IntMethod::SaturatingAdd => self.saturate(a.saturating_add(b))?,
            IntMethod::SaturatingSub => self.saturate(a.saturating_sub(b))?,
            IntMethod::SaturatingMul => self.saturate(a.saturating_mul(b))?,
            IntMethod::Pow => self.fit(a.checked_pow(u32::try_from(b).ok()?)?)?,
            IntMethod::Isqrt => a.checked_isqrt()?,
            IntMethod::Ilog => a.checked_ilog(b)?.into(),
            IntMethod::Ilog2 => a.checked_ilog2()?.into(),
            IntMethod::Abs => self.fit(a.checked_abs()?)?,
            IntMethod::UnsignedAbs => a.checked_abs()?,
            IntMethod::AbsDiff => a.abs_diff(b).try_into().ok()?,
            IntMethod::Signum => a.signum(),
            IntMethod::DivEuclid => self.fit(a.checked_div_euclid(b)?)?,
            IntMethod::RemEuclid => self.apply(IntOp::Rem, a, b).and(a.checked_rem_euclid(b))?,
            IntMethod::DivCeil => div_ceil(a, b)?,
            IntMethod::NextMultipleOf => self.apply(IntOp::Mul, div_ceil(a, b)?, b)?,
            IntMethod::NextPowerOfTwo => {
                self.fit(bits.checked_next_power_of_two()?.try_into().ok()?)?
            }
            IntMethod::CountOnes => bits.count_ones().into(),
            IntMethod::CountZeros => (self.bits - bits.count_ones()).into(),
            IntMethod::LeadingZeros => (bits.leading_zeros() - unused_bits).into(),
            IntMethod::TrailingZeros => bits.trailing_zeros().min(self.bits).into(),
            IntMethod::TrailingOnes => bits.trailing_ones().into(),
            IntMethod::ReverseBits => self.wrap((bits.reverse_bits() >> unused_bits) as i128)?,
        };
        Some(IntResult::Int(value))
    }

    fn saturate(self, value: i128) -> Option<i128> {
        let may_be_larger = self.is_u128() && value == i128::MAX;
        (!may_be_larger).then(|| value.clamp(self.min(), self.max()))
    }

    /// Says that `expression` has no value of this type.
    pub(crate) fn overflow(self, expression: fmt::Arguments<'_>) -> String {
        match self.is_u128() {
            true => format!("`{expression}` is outside 0..2^127, the limit of `u128` here"),
            false => format!("`{expression}` overflows `{self}`"),
        }
    }
}

fn div_ceil(a: i128, b: i128) -> Option<i128> {
    (a >= 0 && b > 0).then(|| a / b + i128::from(a % b != 0))
}

impl fmt::Display for IntType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.signed { 'i' } else { 'u' };
        if self.pointer_sized { write!(f, "{sign}size") } else { write!(f, "{sign}{}", self.bits) }
    }
}

impl fmt::Display for IntOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
        })
    }
}
