//! Times a site's calls on the GPU, for its ranks' traces.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ringsmith_compiler::Error;

use super::Site;
use crate::cuda::driver::{CaptureId, Event, Stream};
use crate::cuda::gpu::Gpu;
use crate::cuda::lock;
use crate::job::{Job, Signature, Span, Track};

pub(super) struct Timeline {
    /// By the grid's z.
    jobs: Vec<Arc<Job>>,
    /// The latest event whose time is known. Times between events are coarse if those are far apart.
    anchor: (Event, SystemTime),
    launched: VecDeque<Launch>,
}

struct Launch {
    /// Of each rank that has a part in it, by the grid's z.
    calls: Vec<(usize, Signature)>,
    /// At its start, once all ranks had come, and at its end.
    events: [Event; 3],
}

impl Timeline {
    pub(super) fn new(gpu: &Gpu, jobs: Vec<Arc<Job>>) -> Result<Self, Error> {
        let event = Event::timed(&gpu.context)?;
        event.record(&gpu.stream)?;
        gpu.stream.synchronize(&gpu.context)?;
        Ok(Self { jobs, anchor: (event, SystemTime::now()), launched: VecDeque::new() })
    }

    /// Writes the calls that have ended.
    fn write(&mut self) -> Result<(), Error> {
        while let Some(Launch { events: [.., end], .. }) = self.launched.front()
            && end.is_complete()?
            && let Some(Launch { calls, events: [start, met, end] }) = self.launched.pop_front()
        {
            let time = |seconds| Duration::try_from_secs_f32(seconds).unwrap_or_default();
            // Transfers of different ranks can end in another order than they were launched in.
            let (anchor, then) = &self.anchor;
            let since = start.seconds_since(anchor)?;
            let began = *then + time(since) - time(-since);
            let (waiting, working) =
                (time(met.seconds_since(&start)?), time(end.seconds_since(&met)?));
            for (z, signature) in calls {
                let span = Span::starting(Track::Gpu, signature, began);
                self.jobs[z].trace(&Span { waiting, working, ..span });
            }
            self.anchor = (end, began + waiting + working);
        }
        Ok(())
    }
}

impl Site {
    /// Has `meet` and then `work` launch on `stream`. In a traced job it times both, unless they are
    /// being captured. `calls` gives the z of each rank that has a part, with its call.
    pub(in crate::cuda) fn timed(
        &self,
        (stream, capture): (&Stream, Option<CaptureId>),
        calls: impl Iterator<Item = (usize, Signature)>,
        meet: impl FnOnce() -> Result<(), Error>,
        work: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(timeline) = self.timeline.as_ref().filter(|_| capture.is_none()) else {
            return meet().and_then(|()| work());
        };
        let mark = || Event::timed(&self.gpu.context).and_then(|it| it.record(stream).map(|()| it));
        let events = [mark()?, meet().and_then(|()| mark())?, work().and_then(|()| mark())?];
        let timeline = &mut *lock(timeline);
        timeline.launched.push_back(Launch { calls: calls.collect(), events });
        timeline.write()
    }

    /// Writes the calls that have ended since the last launch.
    pub(in crate::cuda) fn write_timeline(&self) {
        if let Some(Err(error)) = self.timeline.as_ref().map(|timeline| lock(timeline).write()) {
            tracing::warn!(%error, "a call is missing from the trace");
        }
    }
}
