//! Exports for a named runtime, within its limits.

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

/// An export that is yet to be written, from [`Plan::export`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Export<'a> {
    plan: &'a Plan,
    target: Target,
    fixed_root: bool,
}

impl<'a> Export<'a> {
    pub(crate) fn new(plan: &'a Plan, target: Target) -> Self {
        Self { plan, target, fixed_root: false }
    }

    /// Confirms that every call will use the plan's root. The targets never compare roots.
    pub fn fixed_root(self) -> Self {
        Self { fixed_root: true, ..self }
    }

    /// The file's content, or the limit of the target that the plan passes.
    pub fn text(self) -> Result<String, Error> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Unsupported, message));
        if self.plan.root().is_some() && !self.fixed_root {
            return refuse(format!("{} never looks at a call's root", self.target));
        }
        if self.target == Target::Mscclpp {
            return super::mscclpp::export(self.plan);
        }
        if self.target != Target::Azure {
            return refuse(format!("there is no export for {} yet", self.target));
        }
        let xml = self.plan.to_msccl_xml()?;
        match xml.warnings() {
            [] => Ok(xml.text().to_owned()),
            [first, ..] => refuse(first.clone()),
        }
    }
}
