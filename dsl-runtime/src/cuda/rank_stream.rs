//! The stream that a communicator's typed calls go on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cudarc::driver::CudaStream;
use ringsmith_compiler::Error;

use super::driver::{self, Event, Outcome, Stream};
use super::order::capture_refusal;
use super::site::Client;

/// Where a rank's work goes.
#[derive(Clone)]
pub(crate) struct RankStream {
    pub(super) owner: Arc<CudaStream>,
    pub(super) allows_capture: bool,
    /// Takes the waits that cudarc adds to a buffer's use, which a capture cannot hold.
    pub(super) aside: Arc<CudaStream>,
    /// Whether a kernel that gives up may hold a stream of this communicator, or of one that it shares
    /// its own with.
    pub(super) has_raw_calls: Arc<AtomicBool>,
    pub(super) client: Client,
}

impl RankStream {
    pub(super) fn new(stream: Arc<CudaStream>, client: Client) -> Result<Self, Error> {
        let aside = driver::untracked_stream(stream.context().ordinal())?;
        Self {
            owner: aside.clone(),
            allows_capture: false,
            aside,
            has_raw_calls: Arc::default(),
            client,
        }
        .moved_to(stream)
    }

    /// The same with another stream of its GPU.
    pub(super) fn moved_to(&self, stream: Arc<CudaStream>) -> Result<Self, Error> {
        if stream.context().cu_ctx() != self.aside.context().cu_ctx() {
            let gpu = self.gpu();
            return Err(Error::invalid(format!(
                "the stream is not in the primary context of GPU {gpu}"
            )));
        }
        if Stream::from(&stream).is_per_thread() {
            return Err(Error::invalid("a communicator cannot use the per-thread default stream"));
        }
        Ok(Self { owner: stream, ..self.clone() })
    }

    pub(super) fn stream(&self) -> Stream {
        Stream::from(&self.owner)
    }

    pub(super) fn gpu(&self) -> usize {
        self.owner.context().ordinal()
    }

    pub(super) fn is_capturing(&self) -> Result<bool, Error> {
        driver::bind(self.owner.context())?;
        self.stream().is_capturing()
    }

    /// Whether a call made now is captured. A capture that was not allowed is an error.
    pub(super) fn check_capture(&self) -> Result<bool, Error> {
        match self.is_capturing()? {
            true if !self.allows_capture => Err(capture_refusal()),
            is_capturing => Ok(is_capturing),
        }
    }

    /// Records `event`, unless that would be captured. It fails if cudarc has seen the context fail.
    pub(super) fn mark(&self, event: &Event) -> Result<bool, Error> {
        self.owner.context().check_err().asked_to("finish its work")?;
        if self.is_capturing()? {
            return Ok(false);
        }
        event.record(&self.stream()).map(|()| true)
    }

    pub(super) fn is_idle(&self) -> Result<bool, Error> {
        Ok(!self.is_capturing()? && self.stream().is_idle(self.owner.context())?)
    }
}
