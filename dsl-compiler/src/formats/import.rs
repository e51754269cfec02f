//! Reads a plan from the text of a file.

use super::msccl::{self, Review};
use super::text::{Text, line_and_column};
use super::{Target, json};
use crate::error::Site;
use crate::{Error, ErrorKind, Plan};

/// The text of a plan file, in Ringsmith's JSON or in any dialect of MSCCL XML.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Import<'a> {
    text: &'a str,
    is_xml: bool,
    choices: Choices,
}

/// What a file may leave open.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choices {
    pub(super) root: Option<usize>,
    pub(super) in_place: bool,
}

impl<'a> Import<'a> {
    /// The content tells which format it is.
    pub fn new(text: &'a str) -> Self {
        let is_xml = text.bytes().find(|byte| b"<{[".contains(byte)) == Some(b'<');
        Self { text, is_xml, choices: Choices::default() }
    }

    pub(crate) fn json(text: &'a str) -> Self {
        Self { text, is_xml: false, choices: Choices::default() }
    }

    pub(crate) fn xml(text: &'a str) -> Self {
        Self { is_xml: true, ..Self::json(text) }
    }

    /// The root that the plan must have. Otherwise, that of an XML plan is found from its steps.
    pub fn root(mut self, root: usize) -> Self {
        self.choices.root = Some(root);
        self
    }

    /// Asks for the in-place plan. A file for both placements otherwise gives the other.
    pub fn in_place(mut self) -> Self {
        self.choices.in_place = true;
        self
    }

    /// Reads and verifies the plan.
    pub fn plan(self) -> Result<Plan, Error> {
        let text = Text::new(self.text)?;
        if text.body().trim_start().is_empty() {
            return Err(text.malformed(0, "the file is empty"));
        }
        let plan = if self.is_xml { msccl::import(text, self.choices) } else { json::read(text) };
        let plan = plan.map_err(|error| self.with_line(error))?;
        let Choices { root, in_place } = self.choices;
        let fixed = match (root, plan.root()) {
            _ if in_place && !plan.in_place() => "the plan is out of place only".to_owned(),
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
