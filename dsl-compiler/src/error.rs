//! The one error type of compiler and runtime, and the source positions it points at.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::Finding;
use crate::ir::Draft;
use crate::named::named_enum;

/// Where in the user's source something was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Site {
    /// Nowhere in particular, or the whole function.
    #[default]
    Unknown,
    /// A call made while the function ran as Rust.
    Caller(&'static Location<'static>),
    /// An index into the evaluator's own table of spans and loop values.
    Evaluated(u32),
    /// A byte offset into the text that the plan was read from.
    File(u32),
    /// A value of the attribute, or what overrides it.
    Setting(Setting),
}

named_enum! {
    /// The keys of the attribute that an error can be about.
    pub enum Setting as "setting" {
        /// The number of ranks.
        Ranks = "ranks",
        /// The root of a rooted collective.
        Root = "root",
        /// The number of ranks on each node.
        RanksPerNode = "ranks_per_node",
        /// The function's extra arguments.
        Arguments = "args",
        /// The number of chunks in a share.
        Chunks = "chunks",
        /// The number of shares in a custom collective's input.
        Inputs = "inputs",
        /// The number of shares in a custom collective's output.
        Outputs = "outputs",
        /// The placement.
        InPlace = "in_place",
        /// The number of instances.
        Instances = "instances",
        /// The block budget.
        MaxBlocks = "max_blocks",
        /// The size range.
        MaxBytes = "max_bytes",
    }
}

/// What went wrong, for callers that react to errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument cannot be used, or passes a stated limit. Nothing was written.
    InvalidArgument,
    /// A `#[collective]` function broke a rule of the language.
    Program,
    /// The verifier refused the plan; [`Error::findings`] says why.
    Faulty,
    /// A text is not a plan in the format it was read as.
    Format,
    /// The plan is sound, but the export target or the device cannot run it.
    Unsupported,
    /// There is no usable CUDA driver or GPU.
    NoDevice,
    /// The operating system failed a request.
    System,
    /// The CUDA driver failed a request.
    Cuda,
    /// The call is not allowed at this moment. Nothing was written.
    InvalidUsage,
    /// Ranks made different calls, or chose different algorithms.
    Mismatch,
    /// Another rank died, left or failed; [`Error::rank`] says which.
    Remote,
    /// A fault in Ringsmith itself.
    Internal,
    /// A rank waited for longer than the time-out.
    Timeout,
    /// The group or communicator was aborted, or an earlier failure left it unusable.
    Aborted,
}

/// An error from compiling, loading, exporting or running a collective.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    site: Site,
    related: Vec<(Site, String)>,
    hint: Option<String>,
    rank: Option<usize>,
    findings: Vec<Finding>,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            site: Site::Unknown,
            related: Vec::new(),
            hint: None,
            rank: None,
            findings: Vec::new(),
        }))
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn program(site: Site, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Program, message).at(site)
    }

    pub(crate) fn at(mut self, site: Site) -> Self {
        self.0.site = site;
        self
    }

    pub(crate) fn with_related(mut self, site: Site, note: impl Into<String>) -> Self {
        self.0.related.push((site, note.into()));
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// The findings keep the plan, as they travel further than the error does.
    pub(crate) fn with_rejected(mut self, draft: Draft) -> Self {
        let draft = Arc::new(draft);
        self.0.findings.iter_mut().for_each(|finding| finding.set_rejected(draft.clone()));
        self
    }

    pub(crate) fn with_findings(mut self, findings: Vec<Finding>) -> Self {
        self.0.findings = findings;
        self
    }

    #[doc(hidden)]
    pub fn blaming(mut self, rank: usize) -> Self {
        self.0.rank = Some(rank);
        self
    }

    /// The rank of a communicator that caused this, if one did.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the verifier found. Empty unless the kind is [`ErrorKind::Faulty`].
    pub fn findings(&self) -> &[Finding] {
        &self.0.findings
    }

    /// The message without source positions.
    #[doc(hidden)]
    pub fn message(&self) -> &str {
        &self.0.message
    }

    #[doc(hidden)]
    pub fn site(&self) -> Site {
        self.0.site
    }

    /// Other places involved, each with its part in the error.
    #[doc(hidden)]
    pub fn related(&self) -> &[(Site, String)] {
        &self.0.related
    }

    /// What to try.
    #[doc(hidden)]
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Site::Caller(location) = self.0.site {
            write!(f, "{location}: ")?;
        }
        f.write_str(&self.0.message)?;
        for (site, note) in &self.0.related {
            if let Site::Caller(location) = site {
                write!(f, "\n{location}: {note}")?;
            }
        }
        self.0.hint.iter().try_for_each(|hint| write!(f, "\nhelp: {hint}"))
    }
}

// `fn main() -> Result<(), Error>` prints this form, so it is written for people too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
