//! Reads a plan from the text of a file.

use super::choices::Choices;
use super::msccl::{self, Review};
use super::{Target, json};
use crate::site::Site;
use crate::text::{Text, line_and_column};
use crate::{Collective, Error, ErrorKind, Plan};

/// The text of a plan file, in Ringsmith's JSON or in any dialect of MSCCL XML.
///
/// ```
/// use ringsmith::algorithms::broadcast_chain;
/// use ringsmith::{Import, Target};
///
/// let xml = broadcast_chain::with(4).root(2).compile()?.export(Target::Rccl).fixed_root().text()?;
/// assert_eq!(Import::new(&xml).plan()?.root(), Some(2));
/// assert!(Import::new(&xml).root(1).plan().is_err());
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Import<'a> {
    text: &'a str,
    is_xml: bool,
    choices: Choices,
}

impl Plan {
    /// Reads and verifies what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    ///
    /// # Errors
    ///
    /// Those of [`Import::plan`].
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Import { text, is_xml: false, choices: Choices::default() }.plan()
    }

    /// Reads and verifies an MSCCL XML plan. [`Import`] can also choose its root and placement.
    ///
    /// # Errors
    ///
    /// Those of [`Import::plan`].
    pub fn from_msccl_xml(text: &str) -> Result<Self, Error> {
        Import { text, is_xml: true, choices: Choices::default() }.plan()
    }
}

impl<'a> Import<'a> {
    /// The content tells which format it is.
    pub fn new(text: &'a str) -> Self {
        // A generator may have printed anything first, and no line of JSON starts with a tag.
        let is_xml = text.bytes().find(|byte| b"<{[".contains(byte)) == Some(b'<')
            || text.contains("\n<algo");
        Self { text, is_xml, choices: Choices::default() }
    }

    /// The collective that the plan must have. An XML file that has no `coll` needs it.
    pub fn collective(mut self, collective: Collective) -> Self {
        self.choices.collective = Some(collective);
        self
    }

    /// The root that the plan must have. Otherwise, that of an XML plan is found from its steps.
    pub fn root(mut self, root: usize) -> Self {
        self.choices.root = Some(root);
        self
    }

    /// The placement that the plan must have. Otherwise, a file for both gives it out of place.
    pub fn in_place(mut self, in_place: bool) -> Self {
        self.choices.in_place = Some(in_place);
        self
    }

    /// Reads and verifies the plan. A file for both placements is verified for both.
    ///
    /// # Errors
    ///
    /// - [`Format`](ErrorKind::Format) if the text is not a plan, has a later version of the
    ///   format, or passes a limit.
    /// - [`Faulty`](ErrorKind::Faulty) if the verifier refuses the plan.
    /// - [`InvalidArgument`](ErrorKind::InvalidArgument) if it cannot have the chosen collective, root
    ///   or placement.
    pub fn plan(self) -> Result<Plan, Error> {
        let text = Text::new(self.text)?;
        if text.body().trim_start().is_empty() {
            return Err(text.malformed(0, "the file is empty"));
        }
        let plan = if self.is_xml { msccl::import(text, self.choices) } else { json::read(text) };
        let plan = plan.map_err(|error| self.with_line(error))?;
        let Choices { collective, root, in_place } = self.choices;
        let fixed = match (root, plan.root()) {
            _ if collective.is_some_and(|it| it != plan.collective()) => {
                format!("the plan is for {}", plan.collective())
            }
            _ if in_place == Some(!plan.in_place()) => {
                format!("the plan is {} place only", if plan.in_place() { "in" } else { "out of" })
            }
            (Some(_), None) => format!("{} has no root", plan.collective()),
            (Some(root), Some(own)) if root != own => format!("the plan is for root {own} only"),
            _ => return Ok(plan),
        };
        Err(Error::invalid(fixed))
    }

    /// How `target` would take this very text, unless it is not XML or `target` loads none.
    /// `plan` is the text's, if it is sound.
    #[doc(hidden)]
    pub fn review(self, target: Target, plan: Option<&Plan>) -> Option<Review> {
        let dialect = target.dialect().filter(|_| self.is_xml)?;
        Some(msccl::review(Text::new(self.text).ok()?, plan, dialect))
    }

    fn with_line(self, error: Error) -> Error {
        let (ErrorKind::Faulty, Site::File(offset)) = (error.kind(), error.site()) else {
            return error;
        };
        let (line, column) = line_and_column(self.text, offset as usize);
        let notes = String::from_iter(error.related().iter().map(|(_, note)| format!("{note}; ")));
        error.with_hint(format!("{notes}see line {line} column {column}"))
    }
}
