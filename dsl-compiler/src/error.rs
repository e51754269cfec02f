//! The one error type of compiler and runtime.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::Finding;
use crate::ir::Draft;
use crate::site::Site;

/// What went wrong, for callers that react to errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// Your own code failed for a reason that is none of these. Ringsmith never chooses it.
    Other,
}

/// An error from compiling, loading, exporting or running a collective.
///
/// React to its [`kind`](Self::kind): its wording may change in any release. Your own algorithms
/// and closures make one with [`new`](Self::new).
///
/// ```
/// use ringsmith::{Error, ErrorKind};
///
/// fn tile_bytes(setting: &str) -> Result<usize, Error> {
///     let refusal = || Error::new(ErrorKind::Other, "the tile size is not a number");
///     setting.parse().map_err(|cause| refusal().with_source(cause))
/// }
///
/// let error = tile_bytes("large").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Other);
/// assert!(std::error::Error::source(&error).unwrap().is::<std::num::ParseIntError>());
/// ```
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
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of this kind, which displays as `message`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            site: Site::Unknown,
            related: Vec::new(),
            hint: None,
            rank: None,
            findings: Vec::new(),
            source: None,
        }))
    }

    /// The same error, with `cause` as its [`source`](std::error::Error::source).
    #[must_use]
    pub fn with_source(
        mut self,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.source = Some(cause.into().into());
        self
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

    #[doc(hidden)]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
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

    /// The first 64 things that the verifier found. Empty unless the kind is [`ErrorKind::Faulty`].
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
        write!(f, "{:?}: {self}", self.0.kind)?;
        std::iter::successors(std::error::Error::source(self), |cause| cause.source())
            .try_for_each(|cause| write!(f, "\ncaused by: {cause}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

// The source is only ever read. Without these, no `Plan` could cross `catch_unwind` either.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}
