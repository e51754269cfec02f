//! Integer and bit-field instructions.

use super::Comparison;

/// An integer type. Untyped bits count as unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Int {
    pub bits: u8,
    pub signed: bool,
}

impl Int {
    pub(crate) const fn unsigned(bits: u8) -> Self {
        Self { bits, signed: false }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (class, bits) = name.split_at_checked(1)?;
        let bits = match bits {
            "8" => 8,
            "16" => 16,
            "32" => 32,
            "64" => 64,
            _ => return None,
        };
        matches!(class, "b" | "u" | "s").then_some(Self { bits, signed: class == "s" })
    }

    #[inline]
    pub(crate) fn bytes(self) -> u8 {
        self.bits / 8
    }

    #[inline]
    fn spare_bits(self) -> u32 {
        64u32.wrapping_sub(self.bits.into())
    }

    #[inline]
    pub(crate) fn mask(self) -> u64 {
        u64::MAX.wrapping_shr(self.spare_bits())
    }

    /// Sign- or zero-extends a value of this type to 64 bits.
    #[inline]
    pub(crate) fn extend(self, value: u64) -> u64 {
        let spare = self.spare_bits();
        if self.signed {
            (value.wrapping_shl(spare) as i64).wrapping_shr(spare) as u64
        } else {
            value & self.mask()
        }
    }

    /// The number that a value of this type stands for.
    #[inline]
    pub(super) fn number(self, value: u64) -> i128 {
        let extended = self.extend(value);
        if self.signed { (extended as i64).into() } else { extended.into() }
    }

    #[inline]
    pub(crate) fn compare(self, comparison: Comparison, a: u64, b: u64) -> bool {
        let key = |value: u64| value.wrapping_shl(self.spare_bits()) ^ u64::from(self.signed) << 63;
        comparison.holds(Some(key(a).cmp(&key(b))))
    }

    #[inline]
    pub(crate) fn shift_right(self, value: u64, amount: u32) -> u64 {
        let extended = self.extend(value);
        if self.signed {
            (extended as i64 >> amount.min(63)) as u64
        } else {
            extended.unbounded_shr(amount)
        }
    }
}

/// The integer instructions that are too rare to have their own case in the interpreter's loop.
#[derive(Clone, Copy, Debug)]
pub(crate) enum IntOp {
    /// The upper half of `a * b`, plus `c`.
    MultiplyHigh,
    /// All of `a * b`, plus `c`.
    MultiplyWide,
    Divide,
    Remainder,
    Min,
    Max,
    Abs,
    CountOnes,
    LeadingZeros,
    Reverse,
    /// `bfe`.
    ExtractField,
    /// `bfi`, with the position in the low byte of `c` and the length in the next.
    InsertField,
    /// `prmt` in its default mode.
    PermuteBytes,
    /// `lop3` with this truth table.
    Lookup(u8),
    /// `shf`.
    Funnel {
        left: bool,
        clamp: bool,
    },
}

impl IntOp {
    pub(crate) fn apply(self, ty: Int, a: u64, b: u64, c: u64) -> u64 {
        let (x, y) = (ty.number(a), ty.number(b));
        match self {
            Self::MultiplyHigh => ((x.wrapping_mul(y) >> ty.bits) as u64).wrapping_add(c),
            Self::MultiplyWide => (x.wrapping_mul(y) as u64).wrapping_add(c),
            // The ISA leaves division by zero unspecified, without a fault.
            Self::Divide => x.checked_div(y).unwrap_or(-1) as u64,
            Self::Remainder => x.checked_rem(y).unwrap_or(-1) as u64,
            Self::Min => x.min(y) as u64,
            Self::Max => x.max(y) as u64,
            Self::Abs => x.unsigned_abs() as u64,
            Self::CountOnes => (a & ty.mask()).count_ones().into(),
            Self::LeadingZeros => ((a & ty.mask()).leading_zeros() - ty.spare_bits()).into(),
            Self::Reverse => a.reverse_bits() >> ty.spare_bits(),
            Self::ExtractField => extract_field(ty, a, b as u8, c as u8),
            Self::InsertField => {
                let position = u32::from(c as u8);
                let field = low_bits((c >> 8) as u8).unbounded_shl(position);
                b & !field | a.unbounded_shl(position) & field
            }
            Self::PermuteBytes => permute_bytes(pair(a, b), c),
            Self::Lookup(table) => {
                (0..8).filter(|row| table >> row & 1 == 1).fold(0, |bits, row| {
                    let pick = |value: u64, bit: u8| if row & bit != 0 { value } else { !value };
                    bits | pick(a, 4) & pick(b, 2) & pick(c, 1)
                })
            }
            Self::Funnel { left, clamp } => {
                let amount = if clamp { (c as u32).min(32) } else { c as u32 % 32 };
                if left { pair(a, b) << amount >> 32 } else { pair(a, b) >> amount }
            }
        }
    }
}

fn pair(low: u64, high: u64) -> u64 {
    high << 32 | u64::from(low as u32)
}

fn low_bits(count: u8) -> u64 {
    !u64::MAX.unbounded_shl(count.into())
}

fn extract_field(ty: Int, value: u64, position: u8, length: u8) -> u64 {
    if length == 0 {
        return 0;
    }
    // The shift supplies what lies beyond the type's top bit: zeros, or copies of the sign.
    let field = Int { bits: length.min(64), signed: ty.signed };
    field.extend(ty.shift_right(value, position.into()))
}

fn permute_bytes(bytes: u64, selectors: u64) -> u64 {
    (0..4).fold(0, |result, index| {
        let selector = selectors >> (4 * index);
        let byte = (bytes >> (8 * (selector & 7))) as u8;
        let byte = if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte };
        result | u64::from(byte) << (8 * index)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtomicOp {
    CompareAndSwap,
    Exchange,
    Add,
    And,
    Or,
    Xor,
    Min,
    Max,
}

impl AtomicOp {
    /// The value to store, which a failed compare-and-swap does not have.
    pub(crate) fn apply(self, ty: Int, old: u64, b: u64, c: u64) -> Option<u64> {
        let new = match self {
            Self::CompareAndSwap if (old ^ b) & ty.mask() != 0 => return None,
            Self::CompareAndSwap => c,
            Self::Exchange => b,
            Self::Add => old.wrapping_add(b),
            Self::And => old & b,
            Self::Or => old | b,
            Self::Xor => old ^ b,
            Self::Min => IntOp::Min.apply(ty, old, b, 0),
            Self::Max => IntOp::Max.apply(ty, old, b, 0),
        };
        Some(new & ty.mask())
    }
}
