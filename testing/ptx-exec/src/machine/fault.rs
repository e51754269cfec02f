//! What a check finds, before it is known which launch and line to blame.

use crate::finding::Kind;
use crate::memory::{Access, BadAddress};
use crate::order::{Actor, Time};

/// A thread at a line, or a stream.
#[derive(Clone, Copy)]
pub(super) struct Culprit {
    pub actor: Actor,
    pub line: u32,
}

/// A finding that does not know yet who caused it.
pub(super) struct Fault {
    pub kind: Kind,
    pub detail: String,
    /// The other party, and when it acted.
    pub other: Option<(Culprit, Time)>,
}

pub(super) type Checked<T> = Result<T, Box<Fault>>;

impl Fault {
    #[cold]
    pub(super) fn new(kind: Kind, detail: String) -> Box<Self> {
        Box::new(Self { kind, detail, other: None })
    }

    #[cold]
    pub(super) fn race(new: &Access, address: u64, old: Access) -> Box<Self> {
        let detail = format!(
            "{} at {address:#x} is not ordered after the {} by",
            new.describe(),
            old.describe()
        );
        Box::new(Self {
            kind: Kind::Race,
            detail,
            other: Some((Culprit { actor: old.actor, line: old.line }, old.time)),
        })
    }
}

impl From<BadAddress> for Box<Fault> {
    fn from(bad: BadAddress) -> Self {
        Fault::new(bad.kind, bad.detail)
    }
}
