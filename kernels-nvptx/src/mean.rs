//! The accumulators of means that have no wider type, for both backends.

/// What `bf16` and `f64` terms are multiplied by, so that 4,096 of the largest cannot overflow.
/// A `bf16` loses no bits by that, in an `f32`.
pub const HEADROOM: f64 = 1.0 / 8192.0;

/// An `f64` mean's two sums, for a term that is a sum divided by `divisor`. The first is exact down to
/// the least subnormal, and the second is for when the first overflows.
#[inline(always)]
pub fn factors(divisor: u32) -> [f64; 2] {
    [f64::from(divisor), f64::from(divisor) * HEADROOM]
}

/// A 64-bit integer mean is summed in two halves. This is `(high × 2³² + low) ÷ divisor`, towards zero.
#[inline(always)]
pub fn divide_halves(low: u64, high: i64, divisor: u32) -> u64 {
    let divide = |dividend: u64| {
        let quotient = dividend.checked_div(divisor.into()).unwrap_or(0);
        (quotient, dividend.wrapping_sub(quotient.wrapping_mul(divisor.into())))
    };
    let (high, low) = (high.wrapping_add((low >> 32) as i64), low as u32);
    let is_negative = high < 0;
    let (high, low) = match is_negative {
        true => (high.unsigned_abs() - u64::from(low != 0), low.wrapping_neg()),
        false => (high as u64, low),
    };
    let (upper, rest) = divide(high);
    let magnitude = (upper << 32).wrapping_add(divide(rest << 32 | u64::from(low)).0);
    if is_negative { magnitude.wrapping_neg() } else { magnitude }
}
