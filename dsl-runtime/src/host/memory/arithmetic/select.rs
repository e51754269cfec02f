//! Picks the kernel for an element type and an operator. Types that give the same bits share one.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use ringsmith_compiler::{DataType, Operator};

use super::accumulators::{Accumulator, InF32, Mean, Plain};
use super::kernel::{Kernel, widest};
use super::numbers::{
    And, Combine, Greatest, Least, Number, Or, Pairwise, Product, ScaledSum, Sum, Xor,
};

/// `None` for a type or an operator that this backend does not know.
pub(super) fn kernel(data_type: DataType, operator: Operator) -> Option<Kernel> {
    let operator = match (data_type, operator) {
        (DataType::Bool, Operator::Sum | Operator::Max) => Operator::BitOr,
        (DataType::Bool, Operator::Prod | Operator::Min) => Operator::BitAnd,
        _ => operator,
    };
    let of_type = match (operator, data_type) {
        (Operator::BitAnd, _) => return Some(widest::<Plain<u8>, And>()),
        (Operator::BitOr, _) => return Some(widest::<Plain<u8>, Or>()),
        (Operator::BitXor, _) => return Some(widest::<Plain<u8>, Xor>()),
        (_, DataType::I8) => numeric::<Plain<u8>, Plain<i8>, Mean<i8>, Sum>,
        (_, DataType::U8) => numeric::<Plain<u8>, Plain<u8>, Mean<u8>, Sum>,
        (_, DataType::I16) => numeric::<Plain<u16>, Plain<i16>, Mean<i16>, Sum>,
        (_, DataType::U16) => numeric::<Plain<u16>, Plain<u16>, Mean<u16>, Sum>,
        (_, DataType::I32) => numeric::<Plain<u32>, Plain<i32>, Mean<i32>, Sum>,
        (_, DataType::U32) => numeric::<Plain<u32>, Plain<u32>, Mean<u32>, Sum>,
        (_, DataType::I64) => numeric::<Plain<u64>, Plain<i64>, Mean<i64>, Pairwise>,
        (_, DataType::U64) => numeric::<Plain<u64>, Plain<u64>, Mean<u64>, Pairwise>,
        (_, DataType::F8E4M3) => numeric::<InF32<F8E4M3>, InF32<F8E4M3>, Mean<F8E4M3>, Sum>,
        (_, DataType::F8E5M2) => numeric::<InF32<F8E5M2>, InF32<F8E5M2>, Mean<F8E5M2>, Sum>,
        (_, DataType::F16) => numeric::<InF32<f16>, InF32<f16>, Mean<f16>, Sum>,
        (_, DataType::Bf16) => numeric::<InF32<bf16>, InF32<bf16>, Mean<bf16>, Sum>,
        (_, DataType::F32) => numeric::<Plain<f32>, Plain<f32>, Mean<f32>, Sum>,
        (_, DataType::F64) => numeric::<Plain<f64>, Plain<f64>, Mean<f64>, Pairwise>,
        _ => return None,
    };
    of_type(operator)
}

/// Sums and products are made in `Adding`, comparisons in `Comparing`, and means in `Averaging` by `MeanSum`.
fn numeric<Adding, Comparing, Averaging, MeanSum>(operator: Operator) -> Option<Kernel>
where
    Adding: Accumulator<Total: Number>,
    Comparing: Accumulator<Total: Number>,
    Averaging: Accumulator,
    MeanSum: Combine<Averaging::Total>,
{
    Some(match operator {
        Operator::Sum => widest::<Adding, Sum>(),
        Operator::Prod => widest::<Adding, Product>(),
        Operator::PreMulSum => widest::<Adding, ScaledSum>(),
        Operator::Min => widest::<Comparing, Least>(),
        Operator::Max => widest::<Comparing, Greatest>(),
        Operator::Avg => widest::<Averaging, MeanSum>(),
        _ => return None,
    })
}
