//! Makes a module from an entry kernel and the primitives' template, by replacing `RS_` words.

use std::fmt::Display;

use ringsmith_kernels::abi::MAX_THREADS;
use ringsmith_kernels::local_abi::{Arithmetic, Operation};
use ringsmith_kernels::{PRIMITIVES, TRANSFERS};

use super::Scope;
use super::frame::launch_bounds;
use crate::{DataType, Error, ErrorKind, Operator};

/// The oldest target with all the instructions used. Drivers compile it for newer GPUs.
/// The primitives unroll what gains from it; where `ptxas` unrolls more, it spills.
const HEADER: &str = ".version 7.0\n.target sm_80\n.address_size 64\n.pragma \"nounroll\";\n\n";
/// Stands in for an operator on a path that the constants rule out.
const NO_OPERATOR: &str = "mov.b64 result, lhs;";

/// What replaces each `RS_` word.
pub(super) struct Constants(Vec<(&'static str, String)>);

impl Constants {
    pub(super) fn new(scope: Scope) -> Self {
        let agrees = u8::from(scope == Scope::System);
        Self(vec![("SCOPE", scope.qualifier().to_owned()), ("AGREES", agrees.to_string())])
    }

    pub(super) fn add_texts(&mut self, texts: impl IntoIterator<Item = (&'static str, String)>) {
        self.0.extend(texts);
    }

    pub(super) fn add_numbers(&mut self, numbers: impl IntoIterator<Item = (&'static str, usize)>) {
        self.add_texts(numbers.into_iter().map(|(name, number)| (name, number.to_string())));
    }
}

/// Collects a module's functions.
#[derive(Default)]
pub(super) struct Linker {
    prototypes: String,
    definitions: String,
}

impl Linker {
    /// Adds a copy of a primitive, under `name`.
    pub(super) fn add(
        &mut self,
        primitive: &str,
        name: &str,
        constants: &Constants,
    ) -> Result<(), Error> {
        let definition = substitute(&template(primitive)?.replacen(primitive, name, 1), constants)?;
        let signature = definition.split("\n{").next().unwrap_or_default();
        self.prototypes += &format!("{signature};\n");
        self.definitions += &format!("\n{definition}");
        Ok(())
    }

    pub(super) fn finish(self, entry: impl Display) -> String {
        format!("{HEADER}{}\n{entry}{}", self.prototypes, self.definitions)
    }
}

/// The kernels that serve every plan, with the same register budget as a plan's.
pub(super) fn link_transfers(scope: Scope) -> Result<String, Error> {
    let mut constants = Constants::new(scope);
    constants.add_texts([("SWITCH", operator_switch()?)]);
    let mut linker = Linker::default();
    linker.add("operate", "operate", &constants)?;
    let bounds = format!("\n)\n{}\n{{", launch_bounds(MAX_THREADS));
    let kernels = substitute(TRANSFERS, &constants)?.replace("\n)\n{", &bounds);
    Ok(linker.finish(format!(".shared .align 8 .b8 transfer_piece[24];\n{kernels}")))
}

/// How the kernel that combines any type is told to do what a plan's kernel would.
pub fn arithmetic_code(data_type: DataType, operator: Operator) -> u64 {
    arithmetic(data_type, combination(operator)).0.into()
}

fn arithmetic(data_type: DataType, operation: Operation) -> Arithmetic {
    Arithmetic::new(data_type as u8, data_type.size() as u8, operation)
}

fn combination(operator: Operator) -> Operation {
    match operator {
        Operator::Sum | Operator::Avg | Operator::PreMulSum => Operation::Sum,
        Operator::Prod => Operation::Prod,
        Operator::Min => Operation::Min,
        Operator::Max => Operation::Max,
    }
}

/// Every operator's body, each run if the register `arithmetic` names it.
fn operator_switch() -> Result<String, Error> {
    use Operation::{Divide, Max, Min, Prod, Sum};
    let mut text = format!(".reg .pred is_other;\n{NO_OPERATOR}\n");
    for &data_type in DataType::ALL {
        let last = arithmetic(data_type, Divide).0;
        text += &format!("setp.gt.u32 is_other, arithmetic, {last};\n");
        text += &format!("@is_other bra after_{last};\n");
        for operation in [Sum, Prod, Min, Max, Divide] {
            let (code, body) =
                (arithmetic(data_type, operation).0, operator_body(data_type, operation)?);
            text += &format!("setp.ne.u32 is_other, arithmetic, {code};\n");
            text += &format!("@is_other bra after_{code};\n{body}\nbra operated;\nafter_{code}:\n");
        }
    }
    Ok(text + "operated:")
}

/// What to paste into a function that combines, scales and divides, or only does some of these.
pub(super) fn operator_bodies(
    data_type: DataType,
    operator: Operator,
    [combines, scales, divides]: [bool; 3],
) -> Result<[(&'static str, String); 3], Error> {
    let body = |is_used: bool, operation| match is_used {
        true => operator_body(data_type, operation),
        false => Ok(NO_OPERATOR.to_owned()),
    };
    Ok([
        ("COMBINE", body(combines, combination(operator))?),
        ("SCALE", body(scales, Operation::Prod)?),
        ("DIVIDE", body(divides, Operation::Divide)?),
    ])
}

/// The braced body of an operator's function, which falls through instead of returning.
fn operator_body(data_type: DataType, operation: Operation) -> Result<String, Error> {
    let suffix = match operation {
        Operation::Sum => "sum",
        Operation::Prod => "prod",
        Operation::Min => "min",
        Operation::Max => "max",
        Operation::Divide => "divide",
    };
    let name = &format!("{data_type}_{suffix}");
    let function = template(name)?;
    let body =
        function.find('{').map(|start| function[start..].trim_end()).ok_or_else(|| stale(name))?;
    Ok(match body.strip_suffix("ret;\n}") {
        Some(straight) if !straight.contains("ret;") => format!("{straight}}}"),
        _ => format!("{{\n{}\ndone:\n}}", body.replace("ret;", "bra done;")),
    })
}

fn template(name: &str) -> Result<&'static str, Error> {
    let section = |text: &'static str| text.strip_prefix(name)?.strip_prefix('\n');
    PRIMITIVES.split("\n// function ").find_map(section).ok_or_else(|| stale(name))
}

fn substitute(template: &str, Constants(constants): &Constants) -> Result<String, Error> {
    let mut parts = template.split("RS_");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let length = part.find(|c: char| !c.is_ascii_uppercase() && c != '_').unwrap_or(part.len());
        let (name, rest) = part.split_at(length);
        let (_, value) =
            constants.iter().find(|(known, _)| *known == name).ok_or_else(|| stale(name))?;
        text.extend([value, rest]);
    }
    Ok(text)
}

fn stale(name: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("compiler and device primitives disagree on `{name}`"),
    )
}
