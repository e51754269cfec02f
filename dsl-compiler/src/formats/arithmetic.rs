//! Where a target would not compute what Ringsmith does.

use super::Target;
use crate::{DataType, Operator, Plan, Rounding};

/// A warning for each difference, for calls of `plan` with this type and operator if they are known.
pub(super) fn differences(
    plan: &Plan,
    target: Target,
    call: Option<(DataType, Operator)>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if plan.rounding() == Rounding::Results && reduces(plan) {
        warnings.push(format!(
            "`{}` has its partial results travel wide, but {target} sends them in the element type",
            plan.name()
        ));
    }
    let Some((data_type, operator)) = call.filter(|_| reduces(plan)) else { return warnings };
    if !has_type(target, data_type) {
        warnings.push(format!("{target} cannot reduce {data_type}"));
    } else if target == Target::Mscclpp && operator != Operator::Sum {
        warnings
            .push(format!("{target} has no {operator}: it would compute a sum, and say nothing"));
    } else if operator.scales() {
        warnings.push(format!(
            "{target} never runs a file for {operator}: such a call takes the library's own \
             algorithm and arithmetic, and says nothing"
        ));
    } else if matches!(operator, Operator::BitAnd | Operator::BitOr | Operator::BitXor) {
        warnings.push(format!("{target} has no {operator}"));
    } else if keeps_a_sum_wide(plan.specialised(data_type, operator, None)) {
        warnings.push(format!(
            "{target} rounds to {data_type} after every operation, where this plan accumulates in \
             f32, so its results differ and are less accurate"
        ));
    }
    warnings
}

fn reduces(plan: &Plan) -> bool {
    plan.draft()
        .all_steps()
        .any(|step| usize::from(step.action.receives()) + step.action.reads().count() > 1)
}

fn has_type(target: Target, data_type: DataType) -> bool {
    match data_type {
        DataType::I16 | DataType::U16 | DataType::Bool => false,
        DataType::I8 | DataType::U8 | DataType::I64 | DataType::U64 | DataType::F64 => {
            target != Target::Mscclpp
        }
        DataType::F8E4M3 | DataType::F8E5M2 => target != Target::Msccl,
        DataType::I32 | DataType::U32 | DataType::F16 | DataType::Bf16 | DataType::F32 => true,
    }
}

fn keeps_a_sum_wide(plan: &Plan) -> bool {
    let mut instructions =
        plan.executable().ranks.iter().flatten().flat_map(|block| &block.instructions);
    plan.precision().limbs() > 1
        && instructions.any(|it| it.result.is_wide() || it.terms().count() > 2)
}
