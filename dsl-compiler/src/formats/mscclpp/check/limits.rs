//! Bounds on what the verifier takes on, so that no file costs it much memory or time.

use crate::{Error, ErrorKind};

const MAX_BYTES: usize = 256 << 20;
/// JSON objects, and likewise lists.
const MAX_OBJECTS: usize = 1 << 22;
/// Together with the blocks.
pub(super) const MAX_OPERATIONS: usize = 1 << 21;
/// In all buffers of all ranks, counting each piece of a chunk.
pub(super) const MAX_CHUNKS: usize = 1 << 23;
/// Reads and writes of those.
pub(super) const MAX_ACCESSES: usize = 1 << 23;
/// Those and the chunks, summed over the sizes at which slices overlap in different ways.
pub(super) const MAX_ALL_ACCESSES: usize = 1 << 26;
/// Events, times the words in a set of ranks.
pub(super) const MAX_SET_WORDS: usize = 1 << 24;
const MAX_SEARCH_STEPS: usize = 1 << 28;

pub(super) fn at_most(what: &str, found: usize, most: usize) -> Result<(), Error> {
    if found <= most {
        return Ok(());
    }
    let message = format!("the plan is too large to verify: it has over {most} {what}");
    Err(Error::new(ErrorKind::InvalidArgument, message))
}

/// Before it is parsed, which takes many times its size.
pub(super) fn check_text(text: &str) -> Result<(), Error> {
    at_most("bytes", text.len(), MAX_BYTES)?;
    if text.len() > MAX_OBJECTS {
        at_most("objects", text.matches('{').take(MAX_OBJECTS + 1).count(), MAX_OBJECTS)?;
        at_most("lists", text.matches('[').take(MAX_OBJECTS + 1).count(), MAX_OBJECTS)?;
    }
    Ok(())
}

/// Counts the work whose amount cannot be known beforehand.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Error> {
        self.0 = self.0.saturating_add(steps);
        at_most("steps of search", self.0, MAX_SEARCH_STEPS)
    }
}
