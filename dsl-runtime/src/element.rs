//! Element types and reductions as callers name them.

use std::num::NonZeroU64;

use bytemuck::{CheckedBitPattern, NoUninit, Zeroable};
use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use ringsmith_compiler::{DataType, Error, Operator, Plan};
pub(crate) use sealed::Erased;

/// A type that buffers can hold: the integers of 8 to 64 bits, `bool`, `f32`, `f64`, and the floats
/// of [`half`] and [`float8`]. It is sealed.
pub trait Element:
    NoUninit
    + Zeroable
    + CheckedBitPattern
    + DeviceRepr
    + ValidAsZeroBits
    + Send
    + Sync
    + sealed::Sealed
{
    /// Its name at run time.
    const DATA_TYPE: DataType;
}

pub(crate) mod sealed {
    /// Elements whose type is forgotten. Only `bool`s cannot take any bytes.
    pub enum Erased<'a> {
        Bytes(&'a mut [u8]),
        Bools(&'a mut [bool]),
    }

    pub trait Sealed: Sized {
        fn erase(elements: &mut [Self]) -> Erased<'_>;

        /// Empty unless they were of this type.
        fn restore<'a>(erased: &'a mut Erased<'_>) -> &'a mut [Self];
    }
}

impl Erased<'_> {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Bools(bools) => bools.len(),
        }
    }

    /// Lets `fill` write them as bytes. Any but 0 makes a `bool` true.
    pub(crate) fn fill<R>(self, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        match self {
            Self::Bytes(bytes) => fill(bytes),
            Self::Bools(bools) => {
                let mut bytes = bytemuck::cast_slice(bools).to_vec();
                let outcome = fill(&mut bytes);
                bools.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte != 0);
                outcome
            }
        }
    }
}

macro_rules! numbers {
    ($($type:ty => $name:ident),+ $(,)?) => {$(
        impl sealed::Sealed for $type {
            fn erase(elements: &mut [Self]) -> Erased<'_> {
                Erased::Bytes(bytemuck::cast_slice_mut(elements))
            }

            fn restore<'a>(erased: &'a mut Erased<'_>) -> &'a mut [Self] {
                let Erased::Bytes(bytes) = erased else { return &mut [] };
                bytemuck::try_cast_slice_mut(bytes).unwrap_or_default()
            }
        }

        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$name;
        }
    )+};
}

numbers! {
    i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64,
    float8::F8E4M3 => F8E4M3, float8::F8E5M2 => F8E5M2,
}

impl sealed::Sealed for bool {
    fn erase(elements: &mut [Self]) -> Erased<'_> {
        Erased::Bools(elements)
    }

    fn restore<'a>(erased: &'a mut Erased<'_>) -> &'a mut [Self] {
        if let Erased::Bools(bools) = erased { bools } else { &mut [] }
    }
}

impl Element for bool {
    const DATA_TYPE: DataType = DataType::Bool;
}

/// Evaluates `$body` with `$T` as the Rust type of a `DataType`. The body gives a `Result`.
#[doc(hidden)]
#[macro_export]
macro_rules! with_element_type {
    ($data_type:expr, $T:ident => $body:expr) => {
        $crate::with_element_type!(@arms $data_type, $T, $body, I8 i8, U8 u8, I32 i32, U32 u32, I64 i64,
            I16 i16, U16 u16, Bool bool,
            U64 u64, F16 $crate::half::f16, Bf16 $crate::half::bf16, F32 f32, F64 f64,
            F8E4M3 $crate::float8::F8E4M3, F8E5M2 $crate::float8::F8E5M2)
    };
    (@arms $data_type:expr, $T:ident, $body:expr, $($name:ident $type:ty),+) => {
        match $data_type {
            $($crate::internal::DataType::$name => {
                type $T = $type;
                $body
            })+
            other => Err($crate::internal::Error::invalid(format!("{other} is not supported")).into()),
        }
    };
}

/// The ⊕ of a call. Collectives that only move data ignore it.
///
/// The 16-bit and 8-bit floats are accumulated in `f32`, and rounded where the plan says. Integer sums
/// and products wrap. For `bool`, `Sum` and `Max` are a logical or, and `Prod` and `Min` a logical and.
/// A call is refused if its operator does not [apply to](Operator::applies_to) `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp<T> {
    /// Addition.
    Sum,
    /// Multiplication.
    Prod,
    /// The least value: −0 is below +0, and a NaN wins.
    Min,
    /// The greatest value: +0 is above −0, and a NaN wins.
    Max,
    /// The mean, which never overflows. That of integers is exact, and rounded towards zero.
    Avg,
    /// The sum of inputs that are each multiplied once by this scalar.
    PreMulSum(T),
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// As `Min` for floats, but a NaN is ignored unless all values are NaN.
    MinNum,
    /// As `Max` for floats, but a NaN is ignored unless all values are NaN.
    MaxNum,
    /// The wrapped sum of integers, divided by the number of ranks and rounded towards zero.
    WrappingAvg,
}

/// The call's form of `operator`.
pub fn op_for<T>(operator: Operator, scalar: T) -> ReduceOp<T> {
    match operator {
        Operator::Prod => ReduceOp::Prod,
        Operator::Min => ReduceOp::Min,
        Operator::Max => ReduceOp::Max,
        Operator::Avg => ReduceOp::Avg,
        Operator::PreMulSum => ReduceOp::PreMulSum(scalar),
        Operator::BitAnd => ReduceOp::BitAnd,
        Operator::BitOr => ReduceOp::BitOr,
        Operator::BitXor => ReduceOp::BitXor,
        Operator::MinNum => ReduceOp::MinNum,
        Operator::MaxNum => ReduceOp::MaxNum,
        Operator::WrappingAvg => ReduceOp::WrappingAvg,
        _ => ReduceOp::Sum,
    }
}

/// A reduction with its element type erased.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduction {
    pub(crate) data_type: DataType,
    pub(crate) operator: Operator,
    /// The scalar's bytes, then zeros.
    pub(crate) scalar: [u8; 8],
    /// Where a GPU reads the scalar instead.
    pub(crate) scalar_address: Option<NonZeroU64>,
}

impl Reduction {
    /// A plan that only moves data ignores the operator, and so its scalar too.
    pub(crate) fn as_applied_by(self, plan: &Plan) -> Result<Self, Error> {
        let operator = plan.effective_operator(self.operator)?;
        operator.check(self.data_type)?;
        Ok(if operator == self.operator {
            self
        } else {
            Self { operator, scalar: [0; 8], scalar_address: None, ..self }
        })
    }
}

impl<T: Element> From<ReduceOp<T>> for Reduction {
    fn from(op: ReduceOp<T>) -> Self {
        let mut scalar = [0; 8];
        let operator = match op {
            ReduceOp::Sum => Operator::Sum,
            ReduceOp::Prod => Operator::Prod,
            ReduceOp::Min => Operator::Min,
            ReduceOp::Max => Operator::Max,
            ReduceOp::Avg => Operator::Avg,
            ReduceOp::BitAnd => Operator::BitAnd,
            ReduceOp::BitOr => Operator::BitOr,
            ReduceOp::BitXor => Operator::BitXor,
            ReduceOp::MinNum => Operator::MinNum,
            ReduceOp::MaxNum => Operator::MaxNum,
            ReduceOp::WrappingAvg => Operator::WrappingAvg,
            ReduceOp::PreMulSum(factor) => {
                scalar[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&factor));
                Operator::PreMulSum
            }
        };
        Self { data_type: T::DATA_TYPE, operator, scalar, scalar_address: None }
    }
}
