//! Streams, events, captures and graphs, which refer to each other by their handles.

use std::rc::Rc;
use std::thread::ThreadId;

use super::Handle;
use crate::machine::{Marker, Work};
use crate::order::{DeviceId, StreamId};

pub(crate) struct Stream {
    pub(super) device: DeviceId,
    pub(super) id: StreamId,
    pub(super) capturing: Option<Position>,
}

#[derive(Clone)]
pub(super) enum Recording {
    Never,
    Queued(Marker),
    Captured(Position),
}

pub(crate) struct Event {
    pub(super) device: DeviceId,
    pub(super) timed: bool,
    pub(super) recording: Recording,
}

/// For a capture, which threads it bars from potentially unsafe calls. For a thread, which captures
/// it heeds. A call is barred if both agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

pub(super) struct Capture {
    pub(super) origin: Handle<Stream>,
    pub(super) mode: CaptureMode,
    pub(super) thread: ThreadId,
    pub(super) spoiled: bool,
    pub(super) nodes: Vec<Node>,
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub(super) struct Position {
    pub(super) capture: Handle<Capture>,
    pub(super) after: Vec<NodeIndex>,
}

/// An index into a graph's nodes. A node comes after all it depends on.
pub(super) type NodeIndex = usize;

pub(super) enum Action {
    Work(Work),
    /// Each launch of the graph records the event anew.
    Record(Handle<Event>),
    /// Waits for the recording that the event has when the graph is launched.
    Wait(Handle<Event>),
}

pub(super) struct Node {
    pub(super) action: Action,
    /// The stream it was captured from. Nodes from different streams may run at once.
    pub(super) lane: Handle<Stream>,
    pub(super) device: DeviceId,
    pub(super) after: Vec<NodeIndex>,
}

pub(crate) struct Graph(pub(super) Rc<[Node]>);
