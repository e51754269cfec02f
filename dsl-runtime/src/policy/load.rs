//! What a call asks of a plan, and why a lowering may not serve it.

use ringsmith_compiler::internal::{Direct, Layout};
use ringsmith_compiler::{Error, Operator};

use crate::request::Request;

/// What decides how a plan is run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// NCCL's `count`, in bytes.
    pub(crate) share_bytes: usize,
    /// Whether all ranks can address each other's buffers.
    pub(crate) is_registered: bool,
    /// Whether ranks may have another placement than the plan.
    pub(crate) is_placement_open: bool,
    /// The call's.
    pub(crate) operator: Operator,
}

impl Load {
    /// Of a call in which all ranks have the plan's placement.
    pub(crate) fn new(share_bytes: usize, is_registered: bool, operator: Operator) -> Self {
        Self { share_bytes, is_registered, is_placement_open: false, operator }
    }
}

impl From<&Request<'_>> for Load {
    fn from(request: &Request<'_>) -> Self {
        let share_bytes = request.count.saturating_mul(request.data_type.size());
        let Request { registered, is_placement_open, operator, .. } = *request;
        Self { share_bytes, is_registered: registered, is_placement_open, operator }
    }
}

/// Why a plan cannot be run with some lowering.
pub(crate) enum Obstacle {
    Because(&'static str),
    NoForm(Error),
}

impl Obstacle {
    /// `Lowering` is open to new values, which a backend refuses until it lists them.
    pub(super) const NO_SUCH_FORM: Self = Self::Because("this backend has no such direct form");
    pub(super) const NOT_REGISTERED: Self = Self::Because(
        "not all ranks' buffers are registered, or the ranks differ in placement or scalar",
    );

    pub(super) fn of_form(form: Result<&Direct, Error>, layout: Layout) -> Result<&Direct, Self> {
        match form.map_err(Self::NoForm)? {
            form if form.keeps_places || layout.chunk_bytes == layout.body_bytes => Ok(form),
            _ => Err(Self::Because(
                "it moves chunks within a share, and the count leaves a remainder",
            )),
        }
    }
}
