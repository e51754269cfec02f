//! Writes a plan: in Ringsmith's own format, or for a named runtime and within its limits.

use super::msccl::{self, Strictness};
use super::{ExportedFile, Target, arithmetic, json, mscclpp};
use crate::{DataType, Error, ErrorKind, Lowering, Operator, Plan};

/// An export that is yet to be written, from [`Plan::export`].
///
/// ```
/// use ringsmith::Target;
/// use ringsmith::algorithms::allreduce_ring;
///
/// let plan = allreduce_ring::plan(8)?;
/// assert!(plan.export(Target::Rccl).text()?.starts_with("<algo "));
///
/// let file = plan.export(Target::Mscclpp).file()?;
/// assert!(file.notes()[0].starts_with("the lowering is `fifo`"));
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Export<'a> {
    plan: &'a Plan,
    target: Target,
    fixed_root: bool,
    lowering: Option<Lowering>,
    strictness: Strictness,
    call: Option<(DataType, Operator)>,
}

impl Plan {
    /// The plan in Ringsmith's versioned JSON format, which every later release reads.
    pub fn to_json(&self) -> String {
        json::write(self.draft())
    }

    /// Starts an export that `target` will load.
    pub fn export(&self, target: Target) -> Export<'_> {
        let strictness = Strictness::ReshapeOrRefuse;
        Export { plan: self, target, fixed_root: false, lowering: None, strictness, call: None }
    }
}

impl Target {
    /// Fails if it loads no plan of so many ranks, which can be known before one is compiled.
    #[doc(hidden)]
    pub fn check_ranks(self, ranks: usize) -> Result<(), Error> {
        self.dialect().map_or(Ok(()), |dialect| msccl::check_size(dialect, ranks, [0, 0]))
    }
}

impl Export<'_> {
    /// Confirms that every call will use the plan's root. The targets never compare roots.
    pub fn fixed_root(self) -> Self {
        Self { fixed_root: true, ..self }
    }

    /// Chooses the lowering. The default is [`Lowering::Fifo`], and only MSCCL++ has another.
    ///
    /// Its [`Lowering::Direct`] gives wrong results, unchecked, unless each buffer is at the same
    /// offset in its allocation on every rank.
    pub fn lowering(self, lowering: Lowering) -> Self {
        Self { lowering: Some(lowering), ..self }
    }

    /// Says what calls will reduce, and how. The file is the same, but has a
    /// [warning](ExportedFile::warnings) if the target would compute something else than Ringsmith does.
    pub fn reduction(self, data_type: DataType, operator: Operator) -> Self {
        Self { call: Some((data_type, operator)), ..self }
    }

    /// For a target built with larger limits: makes each one that the plan passes a
    /// [warning](ExportedFile::warnings), and adds no blocks to meet it.
    ///
    /// A plan that would always hang is still reshaped or refused. It changes nothing for MSCCL++.
    pub fn ignore_limits(self) -> Self {
        Self { strictness: Strictness::Warn, ..self }
    }

    /// The content of the [`file`](Self::file) alone.
    ///
    /// # Errors
    ///
    /// Those of [`file`](Self::file).
    pub fn text(self) -> Result<String, Error> {
        self.file().map(ExportedFile::into_text)
    }

    /// The file, reshaped to fit the target if need be, with its warnings and notes.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) if the plan passes a limit of the target, if the
    /// target lacks its collective or the lowering, or if it has a root that is not
    /// [confirmed](Self::fixed_root). [`InvalidArgument`](ErrorKind::InvalidArgument) if its
    /// instances, written out, pass the limits of any plan.
    pub fn file(self) -> Result<ExportedFile, Error> {
        let mut file = self.write()?;
        file.warnings.extend(arithmetic::differences(self.plan, self.target, self.call));
        Ok(file)
    }

    fn write(self) -> Result<ExportedFile, Error> {
        let Some(dialect) = self.target.dialect() else {
            self.check_root()?;
            let (text, notes) = mscclpp::export(self.plan, self.lowering)?;
            return Ok(ExportedFile { text, warnings: Vec::new(), notes, hangs_above: None });
        };
        if let Some(lowering) = self.lowering.filter(|&lowering| lowering != Lowering::Fifo) {
            let message = format!("MSCCL XML has only the `fifo` lowering, not `{lowering}`");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.check_root()?;
        msccl::export(self.plan, dialect, self.strictness)
    }

    fn check_root(self) -> Result<(), Error> {
        let Some(root) = self.plan.root().filter(|_| !self.fixed_root) else { return Ok(()) };
        let (target, collective) = (self.target, self.plan.collective());
        let message = format!(
            "{target} never looks at a call's root, so every {collective} would get root {root}"
        );
        Err(Error::new(ErrorKind::Unsupported, message).with_hint(
            "if every call has that root, confirm it with `fixed_root` (`--fixed-root` on the \
             command line)",
        ))
    }
}
