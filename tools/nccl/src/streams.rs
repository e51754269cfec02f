//! Orders a communicator's streams as NCCL does.
//!
//! A group's calls wait for all its streams, and all wait for them. Ringsmith and the fallback each keep
//! their own calls in order across streams, but neither knows of the other's.

use std::sync::{Arc, Mutex};

use ringsmith::cudarc::driver::CudaContext;
use ringsmith_runtime::internal::{Event, Stream};

use crate::failure::{Failure, Outcome};
use crate::lock;

pub(crate) struct StreamOrder {
    /// Passes from one stream to another.
    baton: Event,
    /// After the latest launch outside a capture, if the communicator has two libraries.
    latest: Event,
    latest_stream: Mutex<Option<usize>>,
}

/// One communicator's streams in a group. Its calls all go on the first.
pub(crate) struct Streams {
    pub(crate) first: Stream,
    pub(crate) others: Vec<Stream>,
    pub(crate) has_two_libraries: bool,
}

impl Streams {
    pub(crate) fn add(&mut self, stream: &Stream) {
        if self.others.iter().chain([&self.first]).all(|known| known.id() != stream.id()) {
            self.others.push(stream.clone());
        }
    }

    pub(crate) fn need_ordering(&self) -> bool {
        self.has_two_libraries || !self.others.is_empty()
    }
}

impl StreamOrder {
    pub(crate) fn new(context: &Arc<CudaContext>) -> Outcome<Self> {
        let (baton, latest) = (Event::new(context)?, Event::new(context)?);
        Ok(Self { baton, latest, latest_stream: Mutex::default() })
    }

    /// Comes before the calls, with the GPU's context current.
    pub(crate) fn gather(&self, Streams { first, others, has_two_libraries }: &Streams) -> Outcome {
        let is_captured = first.is_capturing()?;
        for other in others {
            if other.is_capturing()? != is_captured {
                return Err(Failure::usage(
                    "all or none of a group's streams must be in a capture",
                ));
            }
            first.follow(other, &self.baton)?;
        }
        let has_moved = || {
            lock(&self.latest_stream).is_some_and(|id| id != first.id() || first.is_per_thread())
        };
        if *has_two_libraries && !is_captured && has_moved() {
            first.wait(&self.latest)?;
        }
        Ok(())
    }

    /// Comes after them, likewise.
    pub(crate) fn scatter(
        &self,
        Streams { first, others, has_two_libraries }: &Streams,
    ) -> Outcome {
        if *has_two_libraries && !first.is_capturing()? {
            self.latest.record(first)?;
            *lock(&self.latest_stream) = Some(first.id());
        }
        Ok(others.iter().try_for_each(|other| other.follow(first, &self.baton))?)
    }
}
