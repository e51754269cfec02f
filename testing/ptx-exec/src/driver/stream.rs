//! Streams and events.

use super::objects::{Action, Capture, Event, Recording, Stream};
use super::{Call, Handle, Outcome, Status};
use crate::machine::{Marker, Work};
use crate::order::DeviceId;

impl Stream {
    const LEGACY: Handle<Self> = Handle::special(1);
    const PER_THREAD: Handle<Self> = Handle::special(2);
}

impl Call<'_> {
    pub(super) fn new_stream(&mut self, device: DeviceId) -> Outcome<Handle<Stream>> {
        let state = self.state();
        let id = state.machine.create_stream(device).ok_or(Status::OutOfMemory)?;
        Ok(state.streams.insert(Stream { device, id, capturing: None }))
    }

    /// The stream never synchronises with the default stream.
    pub(crate) fn create_stream(&mut self) -> Outcome<Handle<Stream>> {
        let device = self.current_device()?;
        self.new_stream(device)
    }

    pub(crate) fn destroy_stream(&mut self, stream: Handle<Stream>) -> Outcome<()> {
        let state = self.state();
        let stream = state.streams.remove(stream)?;
        state.machine.destroy_stream(stream.id);
        self.prune_captures();
        Ok(())
    }

    pub(super) fn is_default(stream: Handle<Stream>) -> bool {
        stream == Handle::NULL || stream == Stream::LEGACY
    }

    pub(super) fn stream(&mut self, mut stream: Handle<Stream>) -> Outcome<&mut Stream> {
        if stream == Stream::PER_THREAD {
            return Err(Status::NotSupported.because("the per-thread default stream"));
        }
        if Self::is_default(stream) {
            self.current_device()?;
            let current = self.current;
            stream = self.state().contexts.find(current)?.default_stream;
        }
        self.healthy()?.streams.find(stream)
    }

    /// Queues work, or adds it to the stream's capture.
    pub(super) fn submit(&mut self, handle: Handle<Stream>, work: Work) -> Outcome<()> {
        let stream = self.stream(handle)?;
        let id = stream.id;
        if stream.capturing.is_some() {
            return self.add_node(handle, Action::Work(work));
        }
        self.state().machine.enqueue(id, work);
        Ok(())
    }

    fn end_of(&mut self, stream: Handle<Stream>) -> Outcome<Marker> {
        self.forbid_capture_of(stream, "waiting for a stream")?;
        let id = self.stream(stream)?.id;
        Ok(self.state().machine.mark(id))
    }

    /// The wait that is part of another call.
    pub(super) fn finish_stream(&mut self, stream: Handle<Stream>) -> Outcome<()> {
        let marker = self.end_of(stream)?;
        self.wait_for(&marker)
    }

    pub(crate) fn synchronize_stream(&mut self, stream: Handle<Stream>) -> Outcome<()> {
        self.forbid_during_capture("waiting for a stream")?;
        self.finish_stream(stream)
    }

    pub(crate) fn query_stream(&mut self, stream: Handle<Stream>) -> Outcome<()> {
        self.forbid_during_capture("querying a stream")?;
        let marker = self.end_of(stream)?;
        self.poll(&marker)
    }

    pub(crate) fn create_event(&mut self, timed: bool) -> Outcome<Handle<Event>> {
        let device = self.current_device()?;
        Ok(self.state().events.insert(Event { device, timed, recording: Recording::Never }))
    }

    pub(crate) fn destroy_event(&mut self, event: Handle<Event>) -> Outcome<()> {
        self.state().events.remove(event).map(drop)
    }

    pub(crate) fn record_event(
        &mut self,
        event: Handle<Event>,
        stream: Handle<Stream>,
    ) -> Outcome<()> {
        self.check_recordable(event, stream)?;
        let stream = self.stream(stream)?;
        let (id, capturing) = (stream.id, stream.capturing.clone());
        let state = self.state();
        state.events.find(event)?.recording = capturing
            .map_or_else(|| Recording::Queued(state.machine.mark(id)), Recording::Captured);
        Ok(())
    }

    fn check_recordable(&mut self, event: Handle<Event>, stream: Handle<Stream>) -> Outcome<()> {
        let device = self.stream(stream)?.device;
        if device != self.state().events.find(event)?.device {
            return Err(
                Status::InvalidHandle.because("the event and the stream are of different contexts")
            );
        }
        self.forbid_if_spoiled(stream)
    }

    /// Captures a recording that each replay makes, for work outside the graph to wait for.
    pub(crate) fn record_external_event(
        &mut self,
        event: Handle<Event>,
        stream: Handle<Stream>,
    ) -> Outcome<()> {
        self.check_recordable(event, stream)?;
        self.add_node(stream, Action::Record(event))
    }

    /// Captures a wait that each replay makes, for work outside the graph.
    pub(crate) fn wait_external_event(
        &mut self,
        stream: Handle<Stream>,
        event: Handle<Event>,
    ) -> Outcome<()> {
        self.state().events.find(event)?;
        self.add_node(stream, Action::Wait(event))
    }

    pub(crate) fn wait_event(
        &mut self,
        stream: Handle<Stream>,
        event: Handle<Event>,
    ) -> Outcome<()> {
        self.forbid_if_spoiled(stream)?;
        let capture = self.capture_of(stream)?;
        match (self.state().events.find(event)?.recording.clone(), capture) {
            (Recording::Never, _) => Ok(()),
            (Recording::Captured(position), _) => self.join_capture(stream, position),
            (Recording::Queued(marker), None) => self.submit(stream, Work::Await(marker)),
            (Recording::Queued(_), Some(capture)) => Err(self.spoil(
                capture,
                Status::CaptureIsolation,
                "waiting for an event recorded outside the capture",
            )),
        }
    }

    pub(super) fn capture_of(
        &mut self,
        stream: Handle<Stream>,
    ) -> Outcome<Option<Handle<Capture>>> {
        Ok(self.stream(stream)?.capturing.as_ref().map(|position| position.capture))
    }

    fn marker_of(&mut self, event: Handle<Event>) -> Outcome<Option<Marker>> {
        match self.healthy()?.events.find(event)?.recording.clone() {
            Recording::Never => Ok(None),
            Recording::Queued(marker) => {
                self.forbid_during_capture("waiting for or querying an event")?;
                Ok(Some(marker))
            }
            Recording::Captured(position) => Err(self.spoil(
                position.capture,
                Status::CapturedEvent,
                "waiting for or querying a captured event",
            )),
        }
    }

    pub(crate) fn synchronize_event(&mut self, event: Handle<Event>) -> Outcome<()> {
        self.marker_of(event)?.map_or(Ok(()), |marker| self.wait_for(&marker))
    }

    pub(crate) fn query_event(&mut self, event: Handle<Event>) -> Outcome<()> {
        self.marker_of(event)?.map_or(Ok(()), |marker| self.poll(&marker))
    }

    /// In virtual time, which says nothing about speed.
    pub(crate) fn elapsed_milliseconds(
        &mut self,
        start: Handle<Event>,
        end: Handle<Event>,
    ) -> Outcome<f32> {
        let mut time_of = |event| {
            let timed = self.state().events.find(event)?.timed;
            let marker = self.marker_of(event)?.filter(|_| timed);
            let marker =
                marker.ok_or_else(|| Status::InvalidHandle.because("the event has no time"))?;
            self.poll(&marker)?;
            marker.reached().map(|reached| reached.nanoseconds as i64).ok_or(Status::NotReady)
        };
        Ok((time_of(end)? - time_of(start)?) as f32 / 1e6)
    }
}
