//! Stream capture, and the calls that it forbids.

use std::cell::Cell;
use std::thread;

use super::objects::{Action, Capture, CaptureMode, Graph, Node, Position};
use super::{Call, Handle, Outcome, Status, Stream};
use crate::order::DeviceId;

thread_local! {
    static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
}

impl CaptureMode {
    /// Makes this the calling thread's mode, and returns the one before.
    pub(crate) fn exchange(self) -> Self {
        THREAD_MODE.replace(self)
    }

    fn covers(self, same_thread: bool) -> bool {
        self == Self::Global || self == Self::ThreadLocal && same_thread
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CaptureStatus {
    None,
    /// No other capture of the process has this id.
    Active {
        id: u64,
    },
    Invalidated,
}

impl Call<'_> {
    pub(crate) fn begin_capture(
        &mut self,
        origin: Handle<Stream>,
        mode: CaptureMode,
    ) -> Outcome<()> {
        if Self::is_default(origin) {
            return Err(Status::CaptureUnsupported.because("the default stream cannot be captured"));
        }
        if self.capture_of(origin)?.is_some() {
            return Err(Status::IllegalState.because("the stream is being captured already"));
        }
        let thread = thread::current().id();
        let capture = self.state().captures.insert(Capture {
            origin,
            mode,
            thread,
            spoiled: false,
            nodes: Vec::new(),
        });
        self.stream(origin)?.capturing = Some(Position { capture, after: Vec::new() });
        Ok(())
    }

    pub(crate) fn capture_status(&mut self, stream: Handle<Stream>) -> Outcome<CaptureStatus> {
        Ok(match self.capture_of(stream)? {
            None => CaptureStatus::None,
            Some(capture) if self.state().captures.find(capture)?.spoiled => {
                CaptureStatus::Invalidated
            }
            Some(capture) => CaptureStatus::Active { id: capture.number() },
        })
    }

    pub(crate) fn end_capture(&mut self, stream: Handle<Stream>) -> Outcome<Handle<Graph>> {
        let end = self.stream(stream)?.capturing.clone();
        let end =
            end.ok_or_else(|| Status::IllegalState.because("the stream is not being captured"))?;
        let capture = self.state().captures.find(end.capture)?;
        if capture.origin != stream {
            return Err(self.spoil(
                end.capture,
                Status::CaptureUnmatched,
                "ending it on another stream",
            ));
        }
        if capture.mode != CaptureMode::Relaxed && capture.thread != thread::current().id() {
            return Err(self.spoil(
                end.capture,
                Status::CaptureWrongThread,
                "ending it on another thread",
            ));
        }
        let capture = self.state().captures.remove(end.capture)?;
        self.prune_captures();
        if capture.spoiled {
            return Err(Status::CaptureInvalidated);
        }
        let mut followed = vec![false; capture.nodes.len()];
        for &index in capture.nodes.iter().flat_map(|node| &node.after).chain(&end.after) {
            followed[index] = true;
        }
        if followed.contains(&false) {
            return Err(Status::CaptureUnjoined
                .because("a stream that joined the capture was not waited for"));
        }
        Ok(self.state().graphs.insert(Graph(capture.nodes.into())))
    }

    /// Drops the captures whose first stream is gone, and frees the streams of all that have ended.
    pub(super) fn prune_captures(&mut self) {
        let state = self.state();
        state.captures.retain(|capture| state.streams.get(capture.origin).is_some());
        for member in state.streams.values_mut() {
            member.capturing.take_if(|position| state.captures.get(position.capture).is_none());
        }
    }

    pub(super) fn forbid_if_spoiled(&mut self, stream: Handle<Stream>) -> Outcome<()> {
        match self.capture_status(stream)? {
            CaptureStatus::Invalidated => Err(Status::CaptureInvalidated),
            _ => Ok(()),
        }
    }

    pub(super) fn add_node(&mut self, lane: Handle<Stream>, action: Action) -> Outcome<()> {
        if self.capture_of(lane)?.is_none() {
            return Err(Status::IllegalState.because("the stream is not being captured"));
        }
        self.forbid_if_spoiled(lane)?;
        let state = self.state();
        let stream = state.streams.find(lane)?;
        let position = stream.capturing.as_mut().ok_or(Status::IllegalState)?;
        let capture = state.captures.find(position.capture)?;
        let after = std::mem::replace(&mut position.after, vec![capture.nodes.len()]);
        capture.nodes.push(Node { action, lane, device: stream.device, after });
        Ok(())
    }

    /// Makes a stream wait for a captured event, which draws the stream into the capture.
    pub(super) fn join_capture(&mut self, stream: Handle<Stream>, event: Position) -> Outcome<()> {
        if self.state().captures.get(event.capture).is_none() {
            return Err(Status::InvalidValue
                .because("the event was last recorded in a capture that has ended"));
        }
        if Self::is_default(stream) {
            return Err(self.spoil(
                event.capture,
                Status::CaptureUnsupported,
                "drawing in the default stream",
            ));
        }
        match &mut self.stream(stream)?.capturing {
            Some(position) if position.capture == event.capture => {
                position.after.extend(event.after);
                position.after.sort_unstable();
                position.after.dedup();
            }
            Some(_) => {
                return Err(self.spoil(
                    event.capture,
                    Status::CaptureMerge,
                    "a wait from another capture",
                ));
            }
            outside => *outside = Some(event),
        }
        Ok(())
    }

    /// Fails a call that a capture does not allow, and with it the capture if that is still going.
    pub(super) fn spoil(&mut self, capture: Handle<Capture>, status: Status, what: &str) -> Status {
        let captures = &mut self.state().captures;
        if captures.get(capture).is_some()
            && let Ok(capture) = captures.find(capture)
        {
            capture.spoiled = true;
        }
        status.because(format_args!("stream capture does not allow {what}"))
    }

    pub(super) fn forbid_capture_of(&mut self, stream: Handle<Stream>, what: &str) -> Outcome<()> {
        self.capture_of(stream)?
            .map_or(Ok(()), |capture| Err(self.spoil(capture, Status::CaptureUnsupported, what)))
    }

    pub(super) fn forbid_while_capturing_on(&mut self, device: DeviceId) -> Outcome<()> {
        let streams = self.state().streams.values_mut().filter(|stream| stream.device == device);
        let capture = streams
            .filter_map(|stream| stream.capturing.as_ref())
            .map(|position| position.capture)
            .next();
        capture.map_or(Ok(()), |capture| {
            Err(self.spoil(capture, Status::CaptureUnsupported, "waiting for the context"))
        })
    }

    /// For the calls that the driver's documentation calls potentially unsafe.
    pub(super) fn forbid_during_capture(&mut self, what: &str) -> Outcome<()> {
        let mut barred = false;
        for capture in self.state().captures.values_mut() {
            let own = capture.thread == thread::current().id();
            let bars = capture.mode.covers(own) && THREAD_MODE.get().covers(own);
            capture.spoiled |= bars;
            barred |= bars;
        }
        if barred {
            return Err(Status::CaptureUnsupported
                .because(format_args!("stream capture does not allow {what}")));
        }
        Ok(())
    }
}
