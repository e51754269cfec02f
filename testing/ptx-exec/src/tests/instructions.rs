//! Instructions at their edge values.

use half::{bf16, f16};

use super::rig::{grid, kernel, run};
use crate::arithmetic::{Conversion, FloatOp, FloatType, Format, Int, Rounding};

/// Each case leaves its result in `%r0`.
#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for &(code, expected) in cases {
        let result =
            run(&kernel("", &format!("{code}; st.u32 [%a], %r0;")), grid(1, 1), 0).unwrap()[0];
        assert_eq!(result, expected, "{code}: {result:#x}");
    }
}

#[test]
fn integer_arithmetic() {
    check(&[
        ("add.s32 %r1, 0xffffffff, 2; cvt.u64.u32 %d0, %r1; mov.b64 {_, %r0}, %d0", 0),
        ("mul.hi.u32 %r0, -1, -1", 0xffff_fffe),
        ("mul.hi.s32 %r0, -1, 1", u32::MAX),
        ("mul.hi.u64 %d0, -1, -1; cvt.u32.u64 %r0, %d0", 0xffff_fffe),
        ("mul.wide.s32 %d0, -2, 0x7fffffff; mov.b64 {_, %r0}, %d0", u32::MAX),
        ("mad.wide.u32 %d0, -1, 2, 2; mov.b64 {_, %r0}, %d0", 2),
        ("div.s32 %r0, -7, 2", -3i32 as u32),
        ("rem.s32 %r0, -7, 2", u32::MAX),
        ("div.u32 %r0, -7, 2", 0x7fff_fffc),
        ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
        ("min.s32 %r0, -1, 1", u32::MAX),
        ("min.u32 %r0, -1, 1", 1),
        ("max.s16 %h0, 0x8000, 1; cvt.u32.u16 %r0, %h0", 1),
        ("abs.s32 %r0, 0x80000000", 0x8000_0000),
        ("neg.s32 %r0, 1", u32::MAX),
    ]);
}

#[test]
fn shifts_and_bit_fields() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shl.b32 %r0, 1, 64", 0),
        ("shr.u32 %r0, -1, 32", 0),
        ("shr.s32 %r0, 0x80000000, 200", u32::MAX),
        ("shl.b32 %r1, 0xffff, 24; shr.u32 %r0, %r1, 24", 0xff),
        ("bfe.u32 %r0, 0xabcd1234, 28, 8", 0xa),
        ("bfe.s32 %r0, 0xabcd1234, 28, 8", 0xffff_fffa),
        ("bfe.s32 %r0, 0x1280, 0, 8", 0xffff_ff80),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("bfi.b32 %r0, 0xff, 0x12345678, 28, 8", 0xf234_5678),
        ("bfi.b32 %r0, 0xff, 7, 32, 8", 7),
        ("prmt.b32 %r0, 0x03020180, 0x07060504, 0x7841U", 0x07ff_0401),
        ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3),
        ("shf.l.clamp.b32 %r0, 5, 1, 33", 5),
        ("shf.r.clamp.b32 %r0, 5, 1, 33", 1),
        ("clz.b32 %r0, 0", 32),
        ("clz.b64 %r0, 1", 63),
        ("popc.b32 %r0, -1", 32),
        ("brev.b32 %r0, 3", 0xc000_0000),
    ]);
}

#[test]
fn predicates() {
    let bits = "selp.u32 %r1, 1, 0, %p0; selp.u32 %r2, 2, 0, %p1; or.b32 %r0, %r1, %r2";
    for (code, expected) in [
        ("setp.lt.s32 %p0, -1, 0; setp.lt.u32 %p1, -1, 0", 1),
        ("setp.eq.b16 %p0, -1, 0xffff; setp.hs.u64 %p1, -1, 1", 3),
        ("setp.gt.s64 %p0|%p1, 0x8000000000000000, 0", 2),
        ("mov.pred %p0, -1; not.pred %p0, %p0; setp.eq.or.u32 %p0|%p1, 1, 1, %p0", 1),
        ("setp.ne.f32 %p0, 0f7fc00000, 0f00000000; setp.neu.f32 %p1, 0f7fc00000, 0f00000000", 2),
        ("setp.eq.f32 %p0, 0f80000000, 0f00000000; setp.nan.f32 %p1, 0f7f800000, 0f00000000", 1),
        ("mov.b32 %r1, 0x7e003c00; setp.num.f16x2 %p0|%p1, %r1, %r1", 1),
    ] {
        check(&[(&format!("{code}; {bits}"), expected)]);
    }
}

#[test]
fn widths_in_moves_loads_and_conversions() {
    check(&[
        ("mov.b16 %h0, -1; mov.b16 %h1, 2; mov.b32 %r0, {%h0, %h1}", 0x2_ffff),
        (
            "mov.b64 %d0, 0x0004000300020001; mov.b64 {%h0, %h1, %h2, %h3}, %d0; mov.b64 %d0, {%h0, %h0, %h3, %h1}; mov.b64 {_, %r0}, %d0",
            0x2_0004,
        ),
        ("st.u8 [%a+1], 0x180; ld.s8 %r0, [%a+1]", 0xffff_ff80),
        ("st.u8 [%a+1], 0x180; ld.u32 %r0, [%a]", 0x8000),
        ("mov.u32 %r1, 0x180; cvt.s32.s8 %r0, %r1", 0xffff_ff80),
        ("mov.u32 %r1, 0x180; cvt.u16.s8 %r0, %r1", 0xff80),
        ("mov.u32 %r1, 0x180; cvt.s8.u32 %r0, %r1", 0xffff_ff80),
        (
            "atom.cas.b32 %r1, [%a], 1, 5; atom.cas.b32 %r1, [%a], 0, -2; atom.min.s32 %r1, [%a], 3; ld.u32 %r0, [%a]",
            -2i32 as u32,
        ),
    ]);
}

#[test]
fn floating_point() {
    check(&[
        ("add.rn.f32 %r0, 0f00000001, 0f00000001", 2),
        ("add.rn.f32 %r0, 0f7f800000, 0fff800000", 0x7fff_ffff),
        ("div.rn.f32 %r0, 0f3f800000, 0f40400000", 0x3eaa_aaab),
        ("min.f32 %r0, 0f00000000, 0f80000000", 0x8000_0000),
        ("max.f32 %r0, 0f80000000, 0f00000000", 0),
        ("min.f32 %r0, 0fffc00000, 0f3f800000", 0x3f80_0000),
        ("max.NaN.f32 %r0, 0fffc00000, 0f3f800000", 0x7fff_ffff),
        ("mov.b32 %r1, 0x7bff0001; add.rn.f16x2 %r0, %r1, %r1", 0x7c00_0002),
        ("mov.b32 %r1, 0x7fc08000; mov.b32 %r2, 0; min.NaN.bf16x2 %r0, %r1, %r2", 0x7fff_8000),
        // 1.5 × (1 + 2^-7) is a tie that would go up, but for the tiny negative addend.
        (
            "mov.b32 %r1, 0x3fc03fc0; mov.b32 %r2, 0x3f813f81; mov.b32 %r3, 0x80018000; fma.rn.bf16x2 %r0, %r1, %r2, %r3",
            0x3fc1_3fc2,
        ),
        ("cvt.rn.f16x2.f32 %r0, 0f3f800000, 0f477ff000", 0x3c00_7c00),
        ("cvt.rz.bf16x2.f32 %r0, 0f7f7fffff, 0f7fc00000", 0x7f7f_7fff),
        ("cvt.rm.f32.f64 %r0, 0d8000000000000001", 0x8000_0001),
        ("cvt.rn.f32.u32 %r0, 0x1000001", 0x4b80_0000),
        ("cvt.rzi.s32.f32 %r0, 0fff800000", 0x8000_0000),
        ("cvt.rzi.u32.f32 %r0, 0fbf800000", 0),
        ("cvt.rzi.s32.f32 %r0, 0f7fc00000", 0),
        ("cvt.rni.f32.f32 %r0, 0f40200000", 0x4000_0000),
    ]);
}

#[test]
fn rounding_agrees_with_independent_implementations() {
    let mut rng = fastrand::Rng::with_seed(1);
    let nearest = |conversion: Conversion, bits| conversion.apply(Rounding::NearestEven, bits);
    for half_bits in 0..=u16::MAX {
        let value = f16::from_bits(half_bits).to_f32();
        // Ties, their neighbours, and anything else.
        for low in [0, 0x8000, 0x1000, 0x1001, 0x0fff, rng.u32(..0x10000)] {
            let single = f32::from_bits(u32::from(half_bits) << 16 | low);
            if !single.is_nan() {
                let narrow = |to| {
                    nearest(Conversion::BetweenFloats(Format::F32, to), single.to_bits().into())
                        as u16
                };
                assert_eq!(narrow(Format::F16), f16::from_f32(single).to_bits(), "{single:e}");
                assert_eq!(narrow(Format::Bf16), bf16::from_f32(single).to_bits(), "{single:e}");
            }
        }
        let widened =
            nearest(Conversion::BetweenFloats(Format::F16, Format::F32), half_bits.into());
        assert!(value.is_nan() || widened == u64::from(value.to_bits()), "{value:e}");

        let integer = rng.i64(..) >> rng.u32(..64);
        let convert = |to| {
            nearest(Conversion::FromInteger(Int { bits: 64, signed: true }, to), integer as u64)
        };
        assert_eq!(
            [convert(Format::F32), convert(Format::F64)],
            [(integer as f32).to_bits().into(), (integer as f64).to_bits()]
        );

        let [a, b] = [(); 2].map(|()| f64::from_bits(rng.u64(..)));
        let product = FloatOp::Multiply.apply(
            FloatType { format: Format::F64, paired: false },
            a.to_bits(),
            b.to_bits(),
            0,
        );
        assert!((a * b).is_nan() || product == (a * b).to_bits(), "{a:e} × {b:e}");
    }
}
