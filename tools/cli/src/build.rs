//! `ringsmith build`

use std::io::Write;
use std::path::PathBuf;

use clap::ValueHint;
use ringsmith::internal::{Scope, direct_ptx_module};
use ringsmith::{Error, Export, Lowering, Plan, Target};

use crate::algo::{self, ALGO_HELP, Overrides};
use crate::backend::Arithmetic;
use crate::dialect::Dialect;
use crate::failure::{Failure, tell};
use crate::names::one_of;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  ringsmith build ring.rs --dialect rccl -o ring.xml
  ringsmith build allreduce_ring --ranks 4 --format ptx --dtype bf16 -o ring.ptx";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[arg(help = ALGO_HELP, value_hint = ValueHint::FilePath)]
    algo: String,
    /// What to write [default: msccl-xml with --dialect or for FILE.xml, ptx for FILE.ptx, or json]
    #[arg(long)]
    format: Option<Format>,
    /// The loader that MSCCL XML must fit [default: azure's spelling, and limits only warn]
    #[arg(long)]
    dialect: Option<Dialect>,
    /// How ptx or mscclpp-json moves data [default: fifo]
    #[arg(long, value_parser = one_of(Lowering::ALL, Lowering::name))]
    lowering: Option<Lowering>,
    /// Confirm that every call will use the plan's root, which loaders never check
    #[arg(long)]
    fixed_root: bool,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    #[command(flatten)]
    arithmetic: Arithmetic,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    /// Ringsmith's own plan format
    Json,
    /// A whole module for --dtype and --op
    Ptx,
    /// For RCCL and MSCCL; see --dialect
    MscclXml,
    /// For the executor of MSCCL++
    MscclppJson,
}

impl Arguments {
    fn format(&self) -> Format {
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        self.format.unwrap_or(match (self.dialect, extension) {
            (Some(_), _) | (_, Some("xml")) => Format::MscclXml,
            (_, Some("ptx")) => Format::Ptx,
            _ => Format::Json,
        })
    }
}

pub(crate) fn build(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let Arguments { algo, overrides, .. } = arguments;
    if arguments.dialect.is_some() && arguments.format() != Format::MscclXml {
        return Err(Failure::unusable("`--dialect` needs `--format msccl-xml`"));
    }
    if arguments.lowering.is_some()
        && !matches!(arguments.format(), Format::Ptx | Format::MscclppJson)
    {
        let message = "`--lowering` needs `--format ptx` or `--format mscclpp-json`";
        return Err(Failure::unusable(message));
    }
    let file = algo::plan_file(algo)?;
    let plan = overrides.load_from(algo, file.as_ref())?;
    let text = emit(&plan, arguments).map_err(|e| overrides.explain(algo, file.as_ref(), e))?;
    output::write(arguments.output.as_deref(), &text, out)
}

fn emit(plan: &Plan, arguments: &Arguments) -> Result<String, Error> {
    let Arithmetic { dtype, op } = arguments.arithmetic;
    op.check(dtype)?;
    let export = |target| {
        let export = plan.export(target).reduction(dtype, op);
        if arguments.fixed_root { export.fixed_root() } else { export }
    };
    match arguments.format() {
        Format::Json => Ok(plan.to_json() + "\n"),
        Format::Ptx => match arguments.lowering.filter(|&it| it != Lowering::Fifo) {
            Some(lowering) => direct_ptx_module(plan, lowering, (dtype, op), Scope::System),
            None => plan.to_ptx(dtype, op),
        },
        Format::MscclppJson => {
            let export =
                arguments.lowering.into_iter().fold(export(Target::Mscclpp), Export::lowering);
            with_remarks(export)
        }
        Format::MscclXml => with_remarks(match arguments.dialect {
            Some(dialect) => export(dialect.into()),
            None => export(Target::Azure).ignore_limits(),
        }),
    }
}

fn with_remarks(export: Export<'_>) -> Result<String, Error> {
    let file = export.file()?;
    file.warnings().iter().for_each(|warning| tell(format_args!("warning: {warning}")));
    file.notes().iter().for_each(|note| tell(format_args!("note: {note}")));
    Ok(file.into_text())
}
