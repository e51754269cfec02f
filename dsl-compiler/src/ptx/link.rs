//! Makes a module from an entry kernel and the primitives' template, by replacing `RS_` words.

use ringsmith_kernels::abi::{LINE_BYTES, MAX_THREADS, VECTOR_BYTES};
use ringsmith_kernels::{PRIMITIVES, TRANSFERS};

use super::Scope;
use super::calls::{Calls, Function, StepKind};
use crate::{DataType, Error, ErrorKind, Operator, Plan, Protocol};

/// The oldest target with all the instructions used. Drivers compile it for newer GPUs.
/// The primitives unroll what gains from it; where `ptxas` unrolls more, it spills.
const HEADER: &str = ".version 7.0\n.target sm_80\n.address_size 64\n.pragma \"nounroll\";\n\n";
/// Stands in for an operator on a path that the constants rule out.
const NO_OPERATOR: &str = "mov.b64 result, lhs;";

pub(super) struct Target<'a> {
    pub(super) plan: &'a Plan,
    pub(super) data_type: DataType,
    pub(super) operator: Operator,
    pub(super) scope: Scope,
}

pub(super) fn link(entry: &str, calls: &Calls, target: &Target<'_>) -> Result<String, Error> {
    let (mut prototypes, mut definitions) = (String::new(), String::new());
    for function in calls.functions() {
        let name = function.to_string();
        let (template_name, kind) = match function {
            Function::Step(kind) if kind.ll => ("ll_step", Some(kind)),
            Function::Step(kind) => ("simple_step", Some(kind)),
            _ => (name.as_str(), None),
        };
        let template = template(template_name)?.replacen(template_name, &name, 1);
        let definition = substitute(&template, &target.constants(calls, kind)?)?;
        let signature = definition.split("\n{").next().unwrap_or_default();
        prototypes += &format!("{signature};\n");
        definitions += &format!("\n{definition}");
    }
    Ok([HEADER, &prototypes, "\n", entry, &definitions].concat())
}

/// The kernels for sends and receives, with the same register budget as a plan's.
pub(super) fn link_transfers(scope: Scope) -> Result<String, Error> {
    let kernels = substitute(TRANSFERS, &[("SCOPE", scope.qualifier().to_owned())])?;
    let bounds = format!("\n)\n.maxntid {MAX_THREADS}, 1, 1\n.minnctapersm 2\n{{");
    let shared = ".shared .align 8 .b8 transfer_piece[24];\n";
    Ok([HEADER, shared, &kernels.replace("\n)\n{", &bounds)].concat())
}

impl Target<'_> {
    fn constants(
        &self,
        calls: &Calls,
        kind: Option<StepKind>,
    ) -> Result<Vec<(&str, String)>, Error> {
        let executable = self.plan.executable();
        let shape = executable.shape;
        let operator = self.plan.effective_operator(self.operator)?;
        let (scales, divides) = (operator == Operator::PreMulSum, operator == Operator::Avg);
        let fifo_unit =
            if self.plan.protocol() == Protocol::Simple { LINE_BYTES } else { VECTOR_BYTES };
        let longest = executable.ranks.iter().flatten().map(|block| block.instructions.len()).max();
        let mut numbers = vec![
            ("RANKS", shape.ranks()),
            ("CHUNKS", shape.chunks()),
            ("BUFFER_CHUNKS", shape.buffer_chunks()),
            ("SCRATCH_CHUNKS", executable.scratch_chunks),
            ("STEPS", longest.unwrap_or(0)),
            ("FIFO_UNIT", fifo_unit as usize),
            ("ELEMENT_BYTES", self.data_type.size()),
            ("SCALES", scales.into()),
        ];
        let scope = self.scope.qualifier();
        let mut texts =
            vec![("SCOPE", scope.to_owned()), ("TABLE_SPACE", calls.table_space().to_owned())];
        if let Some(StepKind { fenced, receives, reads, writes, sends, .. }) = kind {
            let combines = usize::from(receives) + reads > 1;
            numbers.extend([
                ("FENCED", fenced.into()),
                ("RECEIVES", receives.into()),
                ("READS", reads),
                ("WRITES", writes.into()),
                ("SENDS", sends.into()),
                ("DIVIDES", (divides && combines).into()),
            ]);
            let combine = if scales || divides { Operator::Sum } else { operator };
            texts.extend([
                ("COMBINE", self.operator_body(combines, combine.name())?),
                ("SCALE", self.operator_body(scales && reads > 0, "prod")?),
                ("DIVIDE", self.operator_body(divides && combines, "divide")?),
            ]);
        }
        texts.extend(numbers.into_iter().map(|(name, number)| (name, number.to_string())));
        Ok(texts)
    }

    /// The braced body of an operator's function, which falls through instead of returning.
    fn operator_body(&self, is_used: bool, operator: &str) -> Result<String, Error> {
        if !is_used {
            return Ok(NO_OPERATOR.to_owned());
        }
        let name = format!("{}_{operator}", self.data_type);
        let function = template(&name)?;
        let body = function
            .find('{')
            .map(|start| function[start..].trim_end())
            .ok_or_else(|| stale(&name))?;
        Ok(match body.strip_suffix("ret;\n}") {
            Some(straight) if !straight.contains("ret;") => format!("{straight}}}"),
            _ => format!("{{\n{}\ndone:\n}}", body.replace("ret;", "bra done;")),
        })
    }
}

fn template(name: &str) -> Result<&'static str, Error> {
    let section = |text: &'static str| text.strip_prefix(name)?.strip_prefix('\n');
    PRIMITIVES.split("\n// function ").find_map(section).ok_or_else(|| stale(name))
}

fn substitute(template: &str, constants: &[(&str, String)]) -> Result<String, Error> {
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
