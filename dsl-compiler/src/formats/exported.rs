//! What an export gives.

/// A plan in another runtime's format, and what there is to say about it.
///
/// It comes from [`Export::file`](crate::Export::file). The wording of warnings and notes may
/// change in any release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportedFile {
    pub(super) text: String,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) hangs_above: Option<u64>,
}

impl ExportedFile {
    /// The file's content.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The file's content, without a copy.
    pub fn into_text(self) -> String {
        self.text
    }

    /// Where the target's [arithmetic](crate::Export::reduction) is not the plan's; and, with
    /// [`ignore_limits`](crate::Export::ignore_limits), the limits of a default build that the file passes.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What its user should know although the file works, such as what it needs of each call.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The message size, as the target counts it, above which the plan would hang there. The
    /// file's `maxBytes` keeps the target from using it for such a call.
    pub fn hangs_above(&self) -> Option<u64> {
        self.hangs_above
    }
}
