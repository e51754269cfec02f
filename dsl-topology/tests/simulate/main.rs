//! Topologies and the simulator.

mod closed_forms;
mod extremes;
mod files;
mod graphs;
mod machines;
mod properties;

use ringsmith::{Lowering, Plan};
use ringsmith_topology::{Simulation, Topology, simulate};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// `settings` has commas in place of line ends.
fn topology(settings: &str) -> Topology {
    Topology::parse(&format!("ringsmith-topology 1\n{}", settings.replace(',', "\n"))).unwrap()
}

fn through_fifos(plan: &Plan, bytes: usize, topology: &Topology) -> Simulation {
    simulate(plan, Lowering::Fifo, bytes, topology).unwrap()
}

#[track_caller]
fn assert_within(share: f64, found: f64, expected: f64, what: impl std::fmt::Debug) {
    assert!((found - expected).abs() <= share * expected, "{what:?}: {found}, expected {expected}");
}
