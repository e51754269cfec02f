//! Graphs, and their replay.

use std::rc::Rc;

use super::objects::{Action, Graph, Node, Recording};
use super::{Call, Handle, Outcome, Status, Stream};
use crate::machine::{Machine, Marker, Work};
use crate::order::StreamId;

pub(crate) struct GraphExec {
    nodes: Rc<[Node]>,
    /// A stream of the graph's own for each lane.
    lanes: Vec<(Handle<Stream>, StreamId)>,
    /// The end of the last launch, since a graph never overlaps itself.
    last_launch: Option<Marker>,
}

impl GraphExec {
    pub(super) fn destroy(self, machine: &mut Machine) {
        for (_, stream) in self.lanes {
            machine.destroy_stream(stream);
        }
    }
}

impl Call<'_> {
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
        state.executables.remove(graph)?.destroy(&mut state.machine);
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
        let nodes = self.state().executables.find(graph)?.nodes.clone();
        nodes.iter().try_for_each(|node| self.check_replayable(&node.action))?;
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
        // Only a graph's edges order its nodes, so no wait sees a recording of the same launch.
        let mut recordings = Vec::new();
        for node in graph.nodes.iter() {
            let &(_, lane) =
                graph.lanes.iter().find(|(lane, _)| *lane == node.lane).ok_or(Status::Unknown)?;
            for &earlier in &node.after {
                machine.enqueue(lane, Work::Await(ends[earlier].clone()));
            }
            match node.action {
                Action::Work(ref work) => machine.enqueue(lane, work.clone()),
                Action::Record(event) => recordings.push((event, machine.mark(lane))),
                Action::Wait(event) => {
                    if let Recording::Queued(marker) = &state.events.find(event)?.recording {
                        machine.enqueue(lane, Work::Await(marker.clone()));
                    }
                }
            }
            ends.push(machine.mark(lane));
        }
        for (event, marker) in recordings {
            state.events.find(event)?.recording = Recording::Queued(marker);
        }
        for end in ends {
            machine.enqueue(stream, Work::Await(end));
        }
        graph.last_launch = Some(machine.mark(stream));
        Ok(())
    }

    /// A graph keeps nothing alive, and hardware does not say so.
    fn check_replayable(&mut self, action: &Action) -> Outcome<()> {
        let state = self.state();
        let gone = match action {
            Action::Work(Work::Launch(launch))
                if !state.modules.values_mut().any(|loaded| loaded.is(&launch.module)) =>
            {
                "a kernel whose module has been unloaded"
            }
            Action::Record(event) | Action::Wait(event) if state.events.get(*event).is_none() => {
                "an event that has been destroyed"
            }
            _ => return Ok(()),
        };
        Err(Status::InvalidValue.because(format_args!("the graph has {gone}")))
    }
}
