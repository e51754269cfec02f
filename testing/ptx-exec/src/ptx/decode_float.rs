//! Decodes floating-point instructions and conversions.

use super::Parsed;
use super::modifiers::Modifiers;
use super::parser::Parser;
use super::program::Op;
use crate::arithmetic::{Conversion, FloatOp, FloatType, Format, Int, Rounding};

const TO_FLOAT: [(&str, Rounding); 4] = [
    ("rn", Rounding::NearestEven),
    ("rz", Rounding::TowardZero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];
const TO_INTEGRAL: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::TowardZero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

#[derive(Clone, Copy)]
enum Number {
    Int(Int),
    Float(FloatType),
}

impl Number {
    fn parse(name: &str) -> Option<Self> {
        Int::parse(name).map(Self::Int).or_else(|| FloatType::parse(name).map(Self::Float))
    }
}

impl Parser<'_> {
    pub(super) fn float(
        &mut self,
        name: &str,
        ty: FloatType,
        modifiers: &mut Modifiers<'_>,
    ) -> Parsed<()> {
        let rounds_to_nearest = modifiers.take("rn");
        let (op, sources) = match name {
            "add" => (FloatOp::Add, 2),
            "sub" => (FloatOp::Subtract, 2),
            "mul" => (FloatOp::Multiply, 2),
            "div" | "fma" | "mad" | "rcp" | "sqrt" if !rounds_to_nearest => {
                return Err("only `.rn` is modelled".into());
            }
            "div" => (FloatOp::Divide, 2),
            "fma" | "mad" => (FloatOp::FusedMultiplyAdd, 3),
            "rcp" => (FloatOp::Reciprocal, 1),
            "sqrt" => (FloatOp::SquareRoot, 1),
            "neg" => (FloatOp::Negate, 1),
            "abs" => (FloatOp::Abs, 1),
            "copysign" => (FloatOp::CopySign, 2),
            "min" => {
                (FloatOp::Min { keep_nan: ty.format != Format::F64 && modifiers.take("NaN") }, 2)
            }
            "max" => {
                (FloatOp::Max { keep_nan: ty.format != Format::F64 && modifiers.take("NaN") }, 2)
            }
            _ => return Err("unknown instruction".into()),
        };
        self.plain(Op::Float(op, ty), sources)
    }

    pub(super) fn convert(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let (Some(to), Some(from)) =
            (modifiers.take_with(Number::parse), modifiers.take_with(Number::parse))
        else {
            return Err("expected two types".into());
        };
        let (conversion, rounding) = match (from, to) {
            (Number::Int(from), Number::Int(to)) => return self.convert_integer(from, to),
            (Number::Float(from), _) if from.paired => return Err("unknown conversion".into()),
            (Number::Int(from), Number::Float(to)) => {
                (Conversion::FromInteger(from, to.format), modifiers.choose(&TO_FLOAT))
            }
            (Number::Float(from), Number::Int(to)) => {
                (Conversion::ToInteger(from.format, to), modifiers.choose(&TO_INTEGRAL))
            }
            (Number::Float(from), Number::Float(to)) if from == to => {
                (Conversion::ToIntegral(to.format), modifiers.choose(&TO_INTEGRAL))
            }
            (Number::Float(from), Number::Float(to)) => {
                let exact =
                    (to.format.bits() > from.format.bits()).then_some(Rounding::NearestEven);
                (
                    Conversion::BetweenFloats(from.format, to.format),
                    modifiers.choose(&TO_FLOAT).or(exact),
                )
            }
        };
        let op = Op::Convert(conversion, rounding.ok_or("expected a rounding mode")?);
        if !matches!(to, Number::Float(FloatType { paired: true, .. })) {
            return self.plain(op, 1);
        }
        let (destination, [high, low, _]) = self.operands(2)?;
        let halves = [self.compute(op, &[low])?, self.compute(op, &[high])?];
        self.emit(Op::Insert { shift: 16, field: Int::unsigned(16) }, &[destination], &halves);
        Ok(())
    }

    fn convert_integer(&mut self, from: Int, to: Int) -> Parsed<()> {
        let extend = |field| Op::Extract { shift: 0, field };
        if to.bits <= from.bits {
            return self.plain(extend(to), 1);
        }
        if to.signed || !from.signed {
            return self.plain(extend(from), 1);
        }
        // The register may be wider than the unsigned result, and then has zeros above it.
        let (destination, [value, ..]) = self.operands(1)?;
        let widened = self.compute(extend(from), &[value])?;
        self.emit(extend(to), &[destination], &[widened]);
        Ok(())
    }
}
