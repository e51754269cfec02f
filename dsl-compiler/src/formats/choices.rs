//! What a plan file may leave open, and its reader may choose.

use crate::Collective;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choices {
    pub(super) collective: Option<Collective>,
    pub(super) root: Option<usize>,
    pub(super) in_place: Option<bool>,
}
