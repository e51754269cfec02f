//! `ringsmith build`

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::algo::{ALGO_HELP, Overrides};
use crate::backend::Arithmetic;
use crate::failure::{Failure, Status, tell};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(help = ALGO_HELP)]
    algo: String,
    /// What to write
    #[arg(long, default_value = "json")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    arithmetic: Arithmetic,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    /// Ringsmith's own plan format
    Json,
    /// A whole module for --dtype and --op
    Ptx,
    /// In the spelling of Azure's executor
    MscclXml,
}

pub(crate) fn build(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let plan = arguments.overrides.load(&arguments.algo)?;
    let text = match arguments.format {
        Format::Json => plan.to_json() + "\n",
        Format::Ptx => plan.to_ptx(arguments.arithmetic.dtype, arguments.arithmetic.op)?,
        Format::MscclXml => {
            let xml = plan.to_msccl_xml()?;
            xml.warnings().iter().for_each(|warning| tell(format_args!("warning: {warning}")));
            xml.text().to_owned()
        }
    };
    write(arguments.output.as_deref(), &text, out)
}

pub(crate) fn write(file: Option<&Path>, text: &str, out: &mut dyn Write) -> Result<(), Failure> {
    match file {
        None => Ok(out.write_all(text.as_bytes())?),
        Some(path) => replace(path, text).map_err(|error| {
            Failure::new(Status::Unusable, format!("cannot write {}: {error}", path.display()))
        }),
    }
}

/// An existing file stays as it was unless all of the new text is written.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let Some(existing) = path.metadata().ok().filter(std::fs::Metadata::is_file) else {
        return std::fs::write(path, text);
    };
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(existing.permissions())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
