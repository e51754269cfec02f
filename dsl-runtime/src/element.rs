//! Element types and reductions as callers name them.

use std::num::NonZeroU64;

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use ringsmith_compiler::{DataType, Error, Operator, Plan};

/// A type that buffers can hold: `i8`, `u8`, `i32`, `u32`, `i64`, `u64`, `f32`, `f64`, and the floats
/// of [`half`] and [`float8`]. It is sealed.
pub trait Element:
    bytemuck::Pod + DeviceRepr + ValidAsZeroBits + Send + Sync + sealed::Sealed
{
    /// Its name at run time.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $name:ident),+ $(,)?) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$name;
        }
    )+};
}

elements! {
    i8 => I8, u8 => U8, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64,
    float8::F8E4M3 => F8E4M3, float8::F8E5M2 => F8E5M2,
}

/// Evaluates `$body` with `$T` as the Rust type of a `DataType`. The body gives a `Result`.
#[doc(hidden)]
#[macro_export]
macro_rules! with_element_type {
    ($data_type:expr, $T:ident => $body:expr) => {
        $crate::with_element_type!(@arms $data_type, $T, $body, I8 i8, U8 u8, I32 i32, U32 u32, I64 i64,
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
/// Every ⊕ is rounded to `T` in the plan's order, and integers wrap.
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
    /// The sum, divided once by the number of ranks. Integers round towards zero.
    Avg,
    /// The sum of inputs that are each multiplied once by this scalar.
    PreMulSum(T),
}

/// The call's form of `operator`.
pub fn op_for<T>(operator: Operator, scalar: T) -> ReduceOp<T> {
    match operator {
        Operator::Prod => ReduceOp::Prod,
        Operator::Min => ReduceOp::Min,
        Operator::Max => ReduceOp::Max,
        Operator::Avg => ReduceOp::Avg,
        Operator::PreMulSum => ReduceOp::PreMulSum(scalar),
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
            ReduceOp::PreMulSum(factor) => {
                scalar[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&factor));
                Operator::PreMulSum
            }
        };
        Self { data_type: T::DATA_TYPE, operator, scalar, scalar_address: None }
    }
}
