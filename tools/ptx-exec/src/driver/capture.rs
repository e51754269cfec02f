//! Stream capture and graphs.

use std::rc::Rc;
use std::thread::{self, ThreadId};

use super::{Call, Handle, Outcome, Status, Stream};
use crate::machine::{Marker, Work};
use crate::order::{DeviceId, StreamId};

/// Which threads a capture bars from calls that could synchronise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

/// An index into a graph's nodes. A node comes after all it depends on.
type NodeIndex = usize;

struct Node {
    work: Work,
    /// The stream it was captured from. Nodes from different streams may run at once.
    lane: Handle<Stream>,
    device: DeviceId,
    after: Vec<NodeIndex>,
}

pub(super) struct Capture {
    origin: Handle<Stream>,
    mode: CaptureMode,
    thread: ThreadId,
    spoiled: bool,
    nodes: Vec<Node>,
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub(super) struct Position {
    pub capture: Handle<Capture>,
    after: Vec<NodeIndex>,
}

pub(crate) struct Graph(Rc<[Node]>);

pub(crate) struct GraphExec {
    nodes: Rc<[Node]>,
    /// A stream of the graph's own for each lane.
    lanes: Vec<(Handle<Stream>, StreamId)>,
    /// The end of the last launch, since a graph never overlaps itself.
    last_launch: Option<Marker>,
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

    /// `None` outside a capture, and otherwise whether the capture is still good.
    pub(crate) fn capture_status(&mut self, stream: Handle<Stream>) -> Outcome<Option<bool>> {
        self.capture_of(stream)?
            .map(|capture| Ok(!self.state().captures.find(capture)?.spoiled))
            .transpose()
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
        let state = self.state();
        let capture = state.captures.remove(end.capture)?;
        for member in state.streams.values_mut() {
            member.capturing.take_if(|position| position.capture == end.capture);
        }
        if capture.spoiled {
            return Err(Status::CaptureInvalidated);
        }
        let is_followed = |index| {
            end.after.contains(&index)
                || capture.nodes.iter().any(|node| node.after.contains(&index))
        };
        if !(0..capture.nodes.len()).all(is_followed) {
            return Err(Status::CaptureUnjoined
                .because("a stream that joined the capture was not waited for"));
        }
        Ok(state.graphs.insert(Graph(capture.nodes.into())))
    }

    pub(super) fn capture_work(&mut self, lane: Handle<Stream>, work: Work) -> Outcome<()> {
        let state = self.state();
        let stream = state.streams.find(lane)?;
        let position = stream.capturing.as_mut().ok_or(Status::IllegalState)?;
        let capture = state.captures.find(position.capture)?;
        if capture.spoiled {
            return Err(Status::CaptureInvalidated);
        }
        let after = std::mem::replace(&mut position.after, vec![capture.nodes.len()]);
        capture.nodes.push(Node { work, lane, device: stream.device, after });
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
            let bars = match capture.mode {
                CaptureMode::Global => true,
                CaptureMode::ThreadLocal => capture.thread == thread::current().id(),
                CaptureMode::Relaxed => false,
            };
            capture.spoiled |= bars;
            barred |= bars;
        }
        if barred {
            return Err(Status::CaptureUnsupported
                .because(format_args!("stream capture does not allow {what}")));
        }
        Ok(())
    }

    pub(crate) fn destroy_graph(&mut self, graph: Handle<Graph>) -> Outcome<()> {
        self.state().graphs.remove(graph).map(drop)
    }

    pub(crate) fn instantiate(&mut self, graph: Handle<Graph>) -> Outcome<Handle<GraphExec>> {
        let state = self.healthy()?;
        let nodes = state.graphs.find(graph)?.0.clone();
        let mut lanes = Vec::new();
        for node in nodes.iter() {
            if !lanes.iter().any(|&(lane, _)| lane == node.lane) {
                lanes.push((
                    node.lane,
                    state.machine.create_stream(node.device).ok_or(Status::OutOfMemory)?,
                ));
            }
        }
        Ok(state.executables.insert(GraphExec { nodes, lanes, last_launch: None }))
    }

    pub(crate) fn destroy_executable(&mut self, graph: Handle<GraphExec>) -> Outcome<()> {
        let state = self.state();
        for (_, stream) in state.executables.remove(graph)?.lanes {
            state.machine.destroy_stream(stream);
        }
        Ok(())
    }

    /// There is nothing to upload, so this only checks the handles.
    pub(crate) fn upload_graph(
        &mut self,
        graph: Handle<GraphExec>,
        stream: Handle<Stream>,
    ) -> Outcome<()> {
        self.stream(stream)?;
        self.state().executables.find(graph).map(drop)
    }

    pub(crate) fn launch_graph(
        &mut self,
        graph: Handle<GraphExec>,
        stream: Handle<Stream>,
    ) -> Outcome<()> {
        self.forbid_capture_of(stream, "launching a graph")?;
        let stream = self.stream(stream)?.id;
        let state = self.state();
        let (graph, machine) = (state.executables.find(graph)?, &mut state.machine);
        if let Some(earlier) = graph.last_launch.take() {
            machine.enqueue(stream, Work::Await(earlier));
        }
        let start = machine.mark(stream);
        for &(_, lane) in &graph.lanes {
            machine.enqueue(lane, Work::Await(start.clone()));
        }
        let mut ends: Vec<Marker> = Vec::new();
        for node in graph.nodes.iter() {
            let &(_, lane) =
                graph.lanes.iter().find(|(lane, _)| *lane == node.lane).ok_or(Status::Unknown)?;
            for &earlier in &node.after {
                machine.enqueue(lane, Work::Await(ends[earlier].clone()));
            }
            machine.enqueue(lane, node.work.clone());
            ends.push(machine.mark(lane));
        }
        for end in ends {
            machine.enqueue(stream, Work::Await(end));
        }
        graph.last_launch = Some(machine.mark(stream));
        Ok(())
    }
}
