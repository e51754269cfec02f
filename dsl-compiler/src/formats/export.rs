//! Exports for a named runtime, within its limits.

use super::msccl::{self, Dialect, MscclXml, Strictness};
use super::mscclpp;
use crate::named::named_enum;
use crate::{Error, ErrorKind, Plan};

named_enum! {
    /// A runtime that plans are exported to.
    #[non_exhaustive]
    pub enum Target as "export target" {
        /// AMD's RCCL, which loads MSCCL XML.
        Rccl = "rccl",
        /// Azure's MSCCL executor, which loads MSCCL XML.
        Azure = "azure",
        /// Microsoft's MSCCL, which loads MSCCL XML.
        Msccl = "msccl",
        /// MSCCL++, which loads JSON of its own.
        Mscclpp = "mscclpp",
    }
}

impl Target {
    pub(super) fn dialect(self) -> Option<Dialect> {
        match self {
            Self::Rccl => Some(Dialect::Rccl),
            Self::Azure => Some(Dialect::Azure),
            Self::Msccl => Some(Dialect::Msccl),
            Self::Mscclpp => None,
        }
    }
}

/// An export that is yet to be written, from [`Plan::export`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Export<'a> {
    plan: &'a Plan,
    target: Target,
    fixed_root: bool,
    strictness: Strictness,
}

impl<'a> Export<'a> {
    pub(crate) fn new(plan: &'a Plan, target: Target) -> Self {
        Self { plan, target, fixed_root: false, strictness: Strictness::ReshapeOrRefuse }
    }

    /// Confirms that every call will use the plan's root. The targets never compare roots.
    pub fn fixed_root(self) -> Self {
        Self { fixed_root: true, ..self }
    }

    /// Makes a limit that the plan passes a warning.
    #[doc(hidden)]
    pub fn ignore_limits(self) -> Self {
        Self { strictness: Strictness::Warn, ..self }
    }

    /// The file's content, reshaped to fit the target if need be, or else the limit that it passes.
    pub fn text(self) -> Result<String, Error> {
        if self.target.dialect().is_some() {
            return self.msccl_xml().map(MscclXml::into_text);
        }
        self.check_root()?;
        mscclpp::export(self.plan)
    }

    /// The file's content, with remarks on it.
    #[doc(hidden)]
    pub fn msccl_xml(self) -> Result<MscclXml, Error> {
        let no_xml = || Error::invalid(format!("{} does not load MSCCL XML", self.target));
        let dialect = self.target.dialect().ok_or_else(no_xml)?;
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
