//! A time axis from the simulator.

use ringsmith::internal::StepRef;
use ringsmith::{Lowering, Plan};
use ringsmith_plot::size_label;
use ringsmith_topology::{Place, Span};

use super::graph::{Graph, Times};
use crate::failure::Failure;
use crate::machine::Machine;

/// When each step runs for the first tile of a call of `bytes`, and the section that draws the links.
pub(super) fn times(
    graph: &Graph<'_>,
    plan: &Plan,
    machine: &Machine,
    bytes: usize,
) -> Result<(Times, String), Failure> {
    if bytes == 0 {
        return Err(Failure::unusable("a call of 0 bytes has no steps to time"));
    }
    machine.note_other_nodes(plan);
    let simulation = machine.simulate(plan, Lowering::Fifo, bytes)?;
    let id = |span: &Span| {
        let Place { rank, block, step } = span.place;
        graph.step(rank, StepRef { block: block?, step })
    };
    let mut spans = vec![[0.0; 2]; graph.nodes.len()];
    for span in simulation.first_tile() {
        if let Some(id) = id(&span) {
            // To the picosecond, which keeps the page small.
            spans[id.0] = span.times_us.map(|time| (time * 1e6).round() / 1e6);
        }
    }
    let mut facts = vec![format!(
        "{} on {}: {:.2} µs predicted",
        size_label(bytes),
        machine.name,
        simulation.time_us
    )];
    facts
        .extend((simulation.tiles() > 1).then(|| format!("first of {} tiles", simulation.tiles())));
    let critical = simulation.critical_path(true).spans.iter().filter_map(id).collect();
    Ok((Times { unit: "µs", spans, critical, facts }, super::machine::section(&simulation)))
}
