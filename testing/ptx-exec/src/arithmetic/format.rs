//! Floating-point formats, and rounding to them in one step.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    NearestEven,
    TowardZero,
    Down,
    Up,
}

impl Format {
    pub(crate) fn bits(self) -> u8 {
        match self {
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    fn fraction_bits(self) -> i32 {
        match self {
            Self::F16 => 10,
            Self::Bf16 => 7,
            Self::F32 => 23,
            Self::F64 => 52,
        }
    }

    /// The power of two that is the smallest subnormal.
    fn least_exponent(self) -> i32 {
        match self {
            Self::F16 => -24,
            Self::Bf16 => -133,
            Self::F32 => -149,
            Self::F64 => -1074,
        }
    }

    pub(super) fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn infinity(self) -> u64 {
        self.sign_bit() - (1 << self.fraction_bits())
    }

    /// The canonical NaN.
    pub(super) fn nan(self) -> u64 {
        self.sign_bit() - 1
    }

    /// The exact value of the low bits of a register.
    pub(super) fn value(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Self::F16 => {
                let (exponent, fraction) = (bits >> 10 & 31, bits & 1023);
                let magnitude = match (exponent, fraction) {
                    (31, 0) => f64::INFINITY,
                    (31, _) => f64::NAN,
                    (0, _) => fraction as f64 / f64::from(1 << 24),
                    _ => ((1024 + fraction) << (exponent - 1)) as f64 / f64::from(1 << 24),
                };
                if bits & self.sign_bit() != 0 { -magnitude } else { magnitude }
            }
        }
    }

    pub(crate) fn round(self, value: f64, rounding: Rounding) -> u64 {
        let negative = value.is_sign_negative();
        if value.is_nan() {
            return self.nan();
        }
        if value.is_infinite() {
            return self.infinity() | (u64::from(negative) * self.sign_bit());
        }
        let (exponent, fraction) =
            (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
        let significand = fraction | u64::from(exponent != 0) << 52;
        self.round_scaled(negative, significand, exponent.max(1) as i32 - 1075, rounding)
    }

    /// Rounds `±significand × 2^exponent`.
    pub(super) fn round_scaled(
        self,
        negative: bool,
        significand: u64,
        exponent: i32,
        rounding: Rounding,
    ) -> u64 {
        let sign = u64::from(negative) * self.sign_bit();
        let Some(top_bit) = significand.checked_ilog2() else {
            return sign;
        };
        let last_place =
            (exponent + top_bit as i32 - self.fraction_bits()).max(self.least_exponent());
        // Fixed point, with 64 bits below the last place. A value too small for that stays non-zero.
        let fixed = (u128::from(significand) << 64)
            .unbounded_shr((last_place - exponent).max(0) as u32)
            .max(1)
            << (exponent - last_place).max(0);
        let (kept, lost) = ((fixed >> 64) as u64, fixed as u64);
        let outward = match rounding {
            Rounding::NearestEven => true,
            Rounding::TowardZero => false,
            Rounding::Down => negative,
            Rounding::Up => !negative,
        };
        let increment = match rounding {
            Rounding::NearestEven => lost > 1 << 63 || lost == 1 << 63 && kept % 2 == 1,
            _ => outward && lost != 0,
        };
        // The leading bit of `kept`, and a carry out of it, add to the exponent field.
        let exponent_field = ((last_place - self.least_exponent()) as u64) << self.fraction_bits();
        let largest = self.infinity() - u64::from(!outward);
        sign | (exponent_field + kept + u64::from(increment)).min(largest)
    }
}
