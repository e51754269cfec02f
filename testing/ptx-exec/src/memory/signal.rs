//! What a strong write leaves behind for strong reads.

use std::rc::Rc;

use smallvec::SmallVec;

use super::Access;
use crate::order::Release;

/// A value of a location, and where it came from.
#[derive(Clone, Default)]
pub(crate) struct Version {
    pub value: u64,
    /// `None` unless it came from a strong write.
    pub write: Option<Access>,
    /// Those of that write, and of the writes that a chain of atomics links it to.
    pub releases: SmallVec<[Rc<Release>; 2]>,
}

impl Version {
    pub(crate) fn carry(&mut self, release: &Rc<Release>) {
        self.releases.retain(|known| !release.includes(known));
        self.releases.push(release.clone());
    }
}

/// A location whose last write was strong.
pub(crate) struct Signal {
    /// Within the cell.
    pub bytes: u16,
    pub latest: Version,
    /// What a reader may still get. It goes once any thread has seen `latest`, which is a simple
    /// way to keep reads coherent.
    pub previous: Option<Version>,
}
