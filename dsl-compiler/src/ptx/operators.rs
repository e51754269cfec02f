//! Which of the primitives' operators a call uses, and their bodies for pasting.

use std::collections::BTreeSet;

use ringsmith_kernels::local_abi::Operators;

use super::link::{stale, template};
use crate::ir::rounding::{Encoding, Precision, Rounding};
use crate::{DataType, Error, Operator};

/// Stands in for an operator on a path that the constants rule out.
const NO_OPERATOR: &str = "mov.b64 result, lhs;";

/// The arithmetic of one copy of a step or a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Arithmetic {
    pub(super) data_type: DataType,
    pub(super) operator: Operator,
    /// Of its accumulators.
    pub(super) limbs: usize,
}

impl Arithmetic {
    pub(super) fn new(data_type: DataType, operator: Operator, precision: Precision) -> Self {
        Self { data_type, operator, limbs: precision.limbs() }
    }

    /// For a fold of these terms. One ⊕ of elements gives the same bits without widening them.
    pub(super) fn narrowest_for(self, terms: &[Encoding], result: Encoding) -> Self {
        let most_terms = if self.operator.is_mean() { 1 } else { 2 };
        let is_wide =
            terms.len() > most_terms || result.is_wide() || terms.iter().any(|term| term.is_wide());
        if is_wide { self } else { Self { limbs: 1, ..self } }
    }

    /// What the name of a primitive for such accumulators ends in.
    pub(super) fn suffix(self) -> &'static str {
        match self.limbs {
            1 => "",
            2 => "_double",
            _ => "_quadruple",
        }
    }

    /// The lanes in which accumulators are added.
    fn accumulator(self) -> DataType {
        match self.data_type {
            own if self.limbs == 1 => own,
            DataType::F32 | DataType::F64 => DataType::F64,
            own if own.is_float() => DataType::F32,
            own if own.size() < size_of::<u32>() => DataType::U32,
            _ => DataType::U64,
        }
    }

    /// The functions that combine, scale, widen and narrow, where it has a use for them.
    fn names(self) -> [Option<String>; 4] {
        let (own, lanes) = (self.data_type, self.accumulator());
        let combine = match (self.operator, own == DataType::Bool) {
            (Operator::BitAnd, _) | (Operator::Prod | Operator::Min, true) => "u64_band".to_owned(),
            (Operator::BitOr, _) | (Operator::Sum | Operator::Max, true) => "u64_bor".to_owned(),
            (Operator::BitXor, _) => "u64_bxor".to_owned(),
            (Operator::Sum | Operator::Avg | Operator::WrappingAvg | Operator::PreMulSum, _) => {
                format!("{lanes}_sum")
            }
            (
                Operator::Prod
                | Operator::Min
                | Operator::Max
                | Operator::MinNum
                | Operator::MaxNum,
                _,
            ) => {
                format!("{lanes}_{}", self.operator)
            }
        };
        let mean = if self.operator.is_mean() { "_mean" } else { "" };
        let conversion = |way| (self.limbs > 1).then(|| format!("{own}_{way}{mean}"));
        let scale = (self.operator == Operator::PreMulSum).then(|| format!("{own}_prod"));
        let narrow =
            if self.operator == Operator::WrappingAvg { "narrow_wrapped" } else { "narrow" };
        [Some(combine), scale, conversion("widen"), conversion(narrow)]
    }

    /// What to paste into a function that combines, scales, widens and narrows, or does only some of these.
    pub(super) fn bodies(self, used: [bool; 4]) -> Result<Vec<(&'static str, String)>, Error> {
        let places =
            ["COMBINE", "SCALE", "WIDEN", "NARROW"].into_iter().zip(self.names()).zip(used);
        places
            .map(|((place, name), is_used)| match name.filter(|_| is_used) {
                Some(name) => Ok((place, body(&name)?)),
                None => Ok((place, NO_OPERATOR.to_owned())),
            })
            .collect()
    }
}

/// Those that any call can use. A function's position here is its number.
fn all_names() -> Vec<String> {
    let mut names = BTreeSet::new();
    for &data_type in DataType::ALL {
        for &operator in Operator::ALL.iter().filter(|it| it.applies_to(data_type)) {
            for &rounding in Rounding::ALL {
                let precision = Precision::of(rounding, data_type, operator);
                names.extend(
                    Arithmetic::new(data_type, operator, precision).names().into_iter().flatten(),
                );
            }
        }
    }
    names.into_iter().collect()
}

/// How the kernel that combines any type is told to do what a plan's kernel would.
pub fn operators(data_type: DataType, operator: Operator, precision: Precision) -> Operators {
    let all = all_names();
    let number =
        |name: Option<String>| name.and_then(|it| all.binary_search(&it).ok()).unwrap_or(0) as u32;
    let [combine, scale, widen, narrow] =
        Arithmetic::new(data_type, operator, precision).names().map(number);
    let (element_bytes, limbs) = (data_type.size() as u32, precision.limbs() as u32);
    Operators { element_bytes, limbs, combine, scale, widen, narrow }
}

/// Every operator's body, each run if the register `number` is its own.
pub(super) fn switch() -> Result<String, Error> {
    let mut text = ".reg .pred is_later;\n".to_owned();
    write_search(&mut text, 0, &all_names())?;
    Ok(text + "operated:")
}

/// A binary search among `names`, the first of which has the number `first`.
fn write_search(text: &mut String, first: usize, names: &[String]) -> Result<(), Error> {
    if let [name] = names {
        *text += &format!("{}\nbra operated;\n", body(name)?);
        return Ok(());
    }
    let (earlier, later) = names.split_at(names.len() / 2);
    let middle = first + earlier.len();
    *text += &format!("setp.ge.u32 is_later, number, {middle};\n@is_later bra from_{middle};\n");
    write_search(text, first, earlier)?;
    *text += &format!("from_{middle}:\n");
    write_search(text, middle, later)
}

/// The braced body of an operator's function, which falls through instead of returning.
fn body(name: &str) -> Result<String, Error> {
    let function = template(name)?;
    let body =
        function.find('{').map(|start| function[start..].trim_end()).ok_or_else(|| stale(name))?;
    Ok(match body.strip_suffix("ret;\n}") {
        Some(straight) if !straight.contains("ret;") => format!("{straight}}}"),
        _ => format!("{{\n{}\ndone:\n}}", body.replace("ret;", "bra done;")),
    })
}
