//! Both backends share these conversions, so they are checked against another implementation.

use float8::{F8E4M3, F8E5M2};
use ringsmith_kernels::fp8::{E4M3, E5M2, Format};

fn check(format: Format, widen: fn(u8) -> f32, narrow: fn(f32) -> u8) {
    for bits in 0..=u8::MAX {
        let (ours, theirs) = (format.widen(bits), widen(bits));
        assert!(
            ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()),
            "{bits:#x}"
        );
    }
    // Every tie is among these, with both of its neighbours.
    for bits in
        (0..=u16::MAX).flat_map(|high| [0, 1, 0xffff].map(|low| u32::from(high) << 16 | low))
    {
        let value = f32::from_bits(bits);
        if value.is_finite() {
            assert_eq!(format.narrow(value), narrow(value), "{value:e}");
        } else if value.is_nan() {
            assert!(format.widen(format.narrow(value)).is_nan());
        }
    }
}

#[test]
fn e4m3_matches_the_float8_crate() {
    check(E4M3, |bits| F8E4M3::from_bits(bits).to_f32(), |x| F8E4M3::from_f32(x).to_bits());
}

#[test]
fn e5m2_matches_the_float8_crate() {
    check(E5M2, |bits| F8E5M2::from_bits(bits).to_f32(), |x| F8E5M2::from_f32(x).to_bits());
}

#[test]
fn an_infinity_stays_one_only_where_the_format_has_them() {
    assert_eq!(E5M2.widen(E5M2.narrow(f32::NEG_INFINITY)), f32::NEG_INFINITY);
    assert_eq!(E5M2.widen(E5M2.narrow(1e9)), 57344.0);
    assert_eq!(E4M3.widen(E4M3.narrow(f32::INFINITY)), 448.0);
}
