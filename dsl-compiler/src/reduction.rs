//! The element types and operators that device code is specialised for.

use crate::Error;
use crate::ir::rounding::{Precision, Rounding};
use crate::named::named_enum;

named_enum! {
    /// The type of a buffer's elements.
    #[non_exhaustive]
    pub enum DataType {
        /// `i8`
        I8 = "i8",
        /// `u8`
        U8 = "u8",
        /// `i32`
        I32 = "i32",
        /// `u32`
        U32 = "u32",
        /// `i64`
        I64 = "i64",
        /// `u64`
        U64 = "u64",
        /// IEEE half precision.
        F16 = "f16",
        /// bfloat16.
        Bf16 = "bf16",
        /// `f32`
        F32 = "f32",
        /// `f64`
        F64 = "f64",
        /// 8-bit float with 4 exponent bits and no infinities.
        F8E4M3 = "f8e4m3",
        /// 8-bit float with 5 exponent bits.
        F8E5M2 = "f8e5m2",
        /// `i16`
        I16 = "i16",
        /// `u16`
        U16 = "u16",
        /// `bool`: a byte that is 0 or 1.
        Bool = "bool",
    }
}

impl DataType {
    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 | Self::Bool => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        match self {
            Self::F8E4M3 | Self::F8E5M2 | Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => true,
            Self::I8
            | Self::U8
            | Self::I16
            | Self::U16
            | Self::I32
            | Self::U32
            | Self::I64
            | Self::U64
            | Self::Bool => false,
        }
    }
}

named_enum! {
    /// A reduction, without the scalar that a call may add to it.
    #[non_exhaustive]
    pub enum Operator {
        /// Addition.
        Sum = "sum",
        /// Multiplication.
        Prod = "prod",
        /// The least value.
        Min = "min",
        /// The greatest value.
        Max = "max",
        /// The mean, which never overflows.
        Avg = "avg",
        /// The sum of inputs that are each multiplied once by a scalar.
        PreMulSum = "premulsum",
        /// Bitwise and.
        BitAnd = "band",
        /// Bitwise or.
        BitOr = "bor",
        /// Bitwise exclusive or.
        BitXor = "bxor",
        /// The least float that is not NaN, as in NCCL.
        MinNum = "minnum",
        /// The greatest float that is not NaN, as in NCCL.
        MaxNum = "maxnum",
        /// The mean of integers whose sum wraps before it is divided, as in NCCL.
        WrappingAvg = "wrapavg",
    }
}

impl Operator {
    /// Floats have no bitwise operators, and `bool` has no mean or pre-multiplied sum. Only floats have
    /// a NaN to ignore, and only integers wrap.
    #[inline]
    pub fn applies_to(self, data_type: DataType) -> bool {
        match self {
            Self::Sum | Self::Prod | Self::Min | Self::Max => true,
            Self::Avg | Self::PreMulSum => data_type != DataType::Bool,
            Self::BitAnd | Self::BitOr | Self::BitXor => !data_type.is_float(),
            Self::MinNum | Self::MaxNum => data_type.is_float(),
            Self::WrappingAvg => !data_type.is_float() && data_type != DataType::Bool,
        }
    }

    /// Whether it divides a sum by the number of its terms.
    pub(crate) fn is_mean(self) -> bool {
        matches!(self, Self::Avg | Self::WrappingAvg)
    }

    /// Whether it multiplies or divides besides adding, which takes knowing what each term holds.
    pub(crate) fn scales(self) -> bool {
        self.is_mean() || self == Self::PreMulSum
    }

    /// Refuses a type that it does not [apply to](Self::applies_to).
    #[doc(hidden)]
    #[inline]
    pub fn check(self, data_type: DataType) -> Result<(), Error> {
        match self.applies_to(data_type) {
            true => Ok(()),
            false => Err(Error::invalid(format!("{data_type} cannot be reduced with {self}"))),
        }
    }

    /// Whether its result is the same in any order, and so in any plan.
    #[doc(hidden)]
    pub fn is_exact(self, data_type: DataType) -> bool {
        !data_type.is_float() || matches!(self, Self::Min | Self::Max | Self::MinNum | Self::MaxNum)
    }
}

impl Precision {
    /// For a plan that rounds so.
    pub fn of(rounding: Rounding, data_type: DataType, operator: Operator) -> Self {
        let is_mean = operator.is_mean();
        let has_wide_sums = !operator.is_exact(data_type) && data_type.size() < size_of::<f32>();
        match rounding {
            _ if !is_mean && !has_wide_sums => Self::Element,
            Rounding::Operations if !is_mean => Self::Element,
            // Rounded, the sums of 8-bit floats would stall after a few terms.
            _ if data_type.size() == 1 => Self::Quadruple,
            _ if !data_type.is_float() => Self::Double,
            Rounding::Operations | Rounding::Links => Self::DoubleAtRanks,
            Rounding::Results => Self::Double,
        }
    }
}
