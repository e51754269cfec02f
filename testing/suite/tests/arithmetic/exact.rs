//! Every type and operator against exact arithmetic, in random plans and lowerings.

use num_bigint::{BigInt, Sign};
use ringsmith::float8::{F8E4M3, F8E5M2};
use ringsmith::half::{bf16, f16};
use ringsmith::prelude::*;
use ringsmith::{Element, Lowering, Operator, Rounding, algorithms};
use ringsmith_runtime::internal::op_for;

use crate::{bytes, run};

const TRIALS: u64 = 12;

/// Runs random allreduces with `operator`, and has `judge` see each column with its result and the
/// most roundings that it may have had. All ranks must get the same bits.
fn trials<T: Element>(
    operator: Operator,
    scalar: T,
    draw: impl Fn(&mut fastrand::Rng, usize) -> Vec<T>,
    judge: impl Fn(&[T], T, usize) -> bool,
) {
    let built_ins = Vec::from_iter(
        algorithms::ALL.iter().filter(|it| it.collective() == Collective::AllReduce),
    );
    for trial in 0..TRIALS {
        let seed = trial << 16 | (T::DATA_TYPE as u64) << 8 | operator as u64;
        let rng = &mut fastrand::Rng::with_seed(seed);
        let ranks = if trial % 4 == 0 { rng.usize(9..=32) } else { rng.usize(2..=8) };
        let variant = rng.choice(&built_ins).unwrap().with(ranks).in_place(rng.bool());
        let rounding = *rng.choice(&[Rounding::Links, Rounding::Results]).unwrap();
        let plan = variant.compile().unwrap().with_rounding(rounding).unwrap();
        let columns = Vec::from_iter((0..rng.usize(1..150)).map(|_| draw(rng, ranks)));
        let inputs = Vec::from_iter(
            (0..ranks).map(|rank| Vec::from_iter(columns.iter().map(|it| it[rank]))),
        );
        let mut results = Lowering::ALL
            .iter()
            .filter_map(|&it| run(&plan, it, &inputs, op_for(operator, scalar)))
            .flatten();
        let (first, context) =
            (results.next().unwrap(), format!("{plan}, {} {operator}, seed {seed}", T::DATA_TYPE));
        assert!(results.all(|other| bytes(&other) == bytes(&first)), "{context}");
        let roundings = match plan.reduction_order() {
            _ if rounding == Rounding::Results || size_of::<T>() == 1 => 1,
            order => order.map_or(ranks - 1, |it| it.roundings()),
        };
        for (column, &result) in columns.iter().zip(&first) {
            assert!(
                judge(column, result, roundings),
                "{context}: {:02x?} gave {:02x?}",
                bytes(column),
                bytes(&[result])
            );
        }
    }
}

fn integers<T: Element + Into<i128>>(from_bits: fn(u64) -> T, extremes: [T; 2]) {
    let draw = |rng: &mut fastrand::Rng, ranks| {
        let (kind, extreme) = (rng.u8(..4), extremes[rng.usize(..2)]);
        let value = |_| if rng.u8(..3) < kind { extreme } else { from_bits(rng.u64(..)) };
        (0..ranks).map(value).collect()
    };
    for &operator in Operator::ALL.iter().filter(|it| it.applies_to(T::DATA_TYPE)) {
        trials(operator, from_bits(3), draw, |column, result, _| {
            let values = column.iter().map(|&it| it.into());
            let exact: i128 = match operator {
                Operator::Sum => values.sum(),
                Operator::Prod => values.fold(1, i128::wrapping_mul),
                Operator::Min => values.min().unwrap(),
                Operator::Max => values.max().unwrap(),
                Operator::Avg => values.sum::<i128>() / column.len() as i128,
                Operator::WrappingAvg => {
                    from_bits(values.sum::<i128>() as u64).into() / column.len() as i128
                }
                Operator::PreMulSum => 3 * values.sum::<i128>(),
                Operator::BitAnd => values.fold(-1, |all, it| all & it),
                Operator::BitOr => values.fold(0, |all, it| all | it),
                Operator::BitXor => values.fold(0, |all, it| all ^ it),
                other => panic!("{other} has no reference"),
            };
            result.into() == from_bits(exact as u64).into()
        });
    }
}

macro_rules! integers {
    ($($name:ident $type:ty),+) => {$(
        #[test]
        fn $name() {
            integers::<$type>(|bits| bits as $type, [<$type>::MIN, <$type>::MAX]);
        }
    )+};
}

integers!(of_i8 i8, of_u8 u8, of_i16 i16, of_u16 u16, of_i32 i32, of_u32 u32, of_i64 i64, of_u64 u64);

#[test]
fn of_bool() {
    let draw = |rng: &mut fastrand::Rng, ranks| {
        let odds = rng.usize(..3);
        (0..ranks)
            .map(|_| [rng.usize(..ranks) == 0, rng.usize(..ranks) != 0, rng.bool()][odds])
            .collect()
    };
    for &operator in Operator::ALL.iter().filter(|it| it.applies_to(bool::DATA_TYPE)) {
        trials(operator, false, draw, |column, result, _| {
            let count = column.iter().filter(|&&it| it).count();
            result
                == match operator {
                    Operator::Sum | Operator::Max | Operator::BitOr => count > 0,
                    Operator::Prod | Operator::Min | Operator::BitAnd => count == column.len(),
                    Operator::BitXor => count % 2 == 1,
                    other => panic!("{other} has no reference"),
                }
        });
    }
}

/// A floating-point type.
struct Float<T> {
    from_f64: fn(f64) -> T,
    to_f64: fn(T) -> f64,
    /// Of the significand: its own, and its accumulator's in a sum and in a mean.
    digits: [i32; 3],
    largest: f64,
    least: f64,
}

/// `value` × 2^`fraction_bits`, which must be whole.
fn fixed(value: f64, fraction_bits: usize) -> BigInt {
    let (exponent, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() % (1 << 52));
    let significand = BigInt::from(fraction | u64::from(exponent != 0) << 52);
    let magnitude = significand << (exponent.max(1) as usize + fraction_bits) >> 1075_usize;
    if value < 0.0 { -magnitude } else { magnitude }
}

fn magnitude(value: BigInt) -> BigInt {
    BigInt::from_biguint(Sign::Plus, value.into_parts().1)
}

/// Every `f64` is a whole number of these many bits' units.
const ALL_BITS: usize = 1074;

impl<T: Element> Float<T> {
    /// Whether `error` is within the manual's bound: (r·u + n·a) × `size` + `slack`, and a tenth more
    /// for the terms of higher order.
    fn is_within(
        &self,
        error: BigInt,
        [size, slack]: [BigInt; 2],
        [roundings, ranks]: [usize; 2],
        accumulator: i32,
    ) -> bool {
        let relative = roundings as f64 * 2_f64.powi(-self.digits[0])
            + ranks as f64 * 2_f64.powi(-accumulator);
        magnitude(error) << 120 <= fixed(1.1 * relative, 120) * size + (slack << 120)
    }

    fn check(&self) {
        let Self { from_f64, to_f64, digits, largest, least } = *self;
        let exactly = |value: T| fixed(to_f64(value), ALL_BITS);
        let totals = |column: &[T]| -> [BigInt; 2] {
            [
                column.iter().map(|&it| exactly(it)).sum(),
                column.iter().map(|&it| magnitude(exactly(it))).sum(),
            ]
        };
        // Columns of subnormals, of ordinary values, and of values up to `top`; some of one sign.
        let up_to = |top: f64| {
            move |rng: &mut fastrand::Rng, ranks| {
                let (scale, lowest) =
                    ([least * 20.0, 1.0, top][rng.usize(..3)], [-1.0, 0.5, 1.0][rng.usize(..3)]);
                Vec::from_iter(
                    (0..ranks).map(|_| from_f64(scale * (lowest + rng.f64() * (1.0 - lowest)))),
                )
            }
        };
        let (one, two) = (from_f64(1.0), from_f64(2.0));

        trials(Operator::Avg, one, up_to(largest), |column, result, roundings| {
            let ([sum, size], ranks) = (totals(column), column.len());
            let slack = fixed(least, ALL_BITS) * roundings * ranks;
            to_f64(result).is_finite()
                && self.is_within(
                    exactly(result) * ranks - sum,
                    [size, slack],
                    [roundings, ranks],
                    digits[2],
                )
        });
        for (operator, factor) in [(Operator::Sum, 1), (Operator::PreMulSum, 2)] {
            trials(operator, two, up_to(largest / 80.0), |column, result, roundings| {
                let [sum, size] = totals(column).map(|total| total * factor);
                self.is_within(
                    exactly(result) - sum,
                    [size, BigInt::ZERO],
                    [roundings, column.len()],
                    digits[1],
                )
            });
        }
        let near_one = |rng: &mut fastrand::Rng, ranks: usize| {
            let factor = |_| {
                from_f64(
                    if rng.bool() { 1.0 } else { -1.0 }
                        * 2_f64.powf((rng.f64() - 0.5) * 4.0 / ranks as f64),
                )
            };
            (0..ranks).map(factor).collect()
        };
        trials(Operator::Prod, one, near_one, |column, result, roundings| {
            let product: BigInt = column.iter().map(|&it| fixed(to_f64(it), 60)).product();
            let error = fixed(to_f64(result), 60 * column.len()) - &product;
            self.is_within(
                error,
                [magnitude(product), BigInt::ZERO],
                [roundings, column.len()],
                digits[1],
            )
        });
        use Operator::{Max, MaxNum, Min, MinNum};
        for (operator, is_least) in [(Min, true), (Max, false), (MinNum, true), (MaxNum, false)] {
            let draw = |rng: &mut fastrand::Rng, ranks| {
                let mut column: Vec<T> = up_to(largest)(rng, ranks);
                for _ in 0..if matches!(operator, MinNum | MaxNum) { rng.usize(..ranks) } else { 0 }
                {
                    column[rng.usize(..ranks)] = (self.from_f64)(f64::NAN);
                }
                column
            };
            trials(operator, one, draw, |column, result, _| {
                let values = column.iter().map(|&it| to_f64(it)).filter(|it| !it.is_nan());
                let extreme = if is_least {
                    values.min_by(f64::total_cmp)
                } else {
                    values.max_by(f64::total_cmp)
                };
                extreme.map(f64::to_bits) == Some(to_f64(result).to_bits())
            });
        }
        self.check_nans();
    }

    /// Whatever NaNs go in, the one with every bit but its sign comes out.
    fn check_nans(&self) {
        let from_bits = |bits: u64| {
            bytemuck::checked::pod_read_unaligned::<T>(&bits.to_le_bytes()[..size_of::<T>()])
        };
        let (sign, one) = (1_u64 << (8 * size_of::<T>() - 1), (self.from_f64)(1.0));
        let nan = |rng: &mut fastrand::Rng| {
            let payload = if size_of::<T>() == 1 { 0 } else { rng.u64(..16) };
            from_bits((sign - 1 - payload) | (sign * rng.u64(..2)))
        };
        for &operator in Operator::ALL.iter().filter(|it| it.applies_to(T::DATA_TYPE)) {
            let ignores_some = matches!(operator, Operator::MinNum | Operator::MaxNum);
            let draw = |rng: &mut fastrand::Rng, ranks| {
                let other = |_| if ignores_some { nan(rng) } else { one };
                let mut column = Vec::from_iter((0..ranks).map(other));
                (0..2).for_each(|_| column[rng.usize(..ranks)] = nan(rng));
                column
            };
            trials(operator, one, draw, |_, result, _| {
                bytes(&[result]) == bytes(&[from_bits(sign - 1)])
            });
        }
    }
}

macro_rules! floats {
    ($($name:ident: $from:expr, $to:expr, $digits:expr, $largest:expr, $least:expr;)+) => {$(
        #[test]
        fn $name() {
            Float { from_f64: $from, to_f64: $to, digits: $digits, largest: $largest, least: $least }.check();
        }
    )+};
}

floats! {
    of_f8e4m3: F8E4M3::from_f64, |it| it.to_f64(), [4, 24, 24], 448.0, 2_f64.powi(-9);
    of_f8e5m2: F8E5M2::from_f64, |it| it.to_f64(), [3, 24, 24], 57_344.0, 2_f64.powi(-16);
    of_f16: f16::from_f64, f16::to_f64, [11, 24, 24], 65_504.0, 2_f64.powi(-24);
    of_bf16: bf16::from_f64, bf16::to_f64, [8, 24, 24], bf16::MAX.to_f64(), 2_f64.powi(-133);
    of_f32: |it| it as f32, f64::from, [24, 24, 53], f32::MAX.into(), 2_f64.powi(-149);
    of_f64: |it| it, |it| it, [53, 53, 53], f64::MAX, f64::from_bits(1);
}
