//! The ways that transfers take through switches, NICs, unequal nodes and faults.

use ringsmith::prelude::*;
use ringsmith::{Error, Lowering};
use ringsmith_topology::{Topology, simulate};

use crate::assert_within;

const BYTES: usize = 1_000_000_000;

/// With FIFOs so large that latency does not slow a connection.
fn topology(settings: &str) -> Topology {
    crate::topology(&format!("fifo 4096 8, {settings}"))
}

/// Copies a buffer from one rank to another: its speed in GB/s, and the links that it crosses.
fn copy(machine: &Topology, from: usize, to: usize) -> Result<(f64, Vec<String>), Error> {
    let builder = Plan::builder("copy", Collective::Custom, from.max(to) + 1);
    let plan = builder.compile(|p| {
        p.require(p.output(to, 0), [p.input(from, 0)]);
        p.input(from, 0).copy_to(p.output(to, 0));
    })?;
    let call = simulate(&plan, Lowering::Fifo, BYTES, machine)?;
    let used = call.links().unwrap().into_iter().filter(|link| link.bytes > 0.0);
    let mut links = Vec::from_iter(used.map(|link| link.name));
    links.sort();
    Ok((BYTES as f64 / call.time_us / 1e3, links))
}

#[track_caller]
fn assert_speed(machine: &Topology, from: usize, to: usize, expected: f64) {
    assert_within(0.01, copy(machine, from, to).unwrap().0, expected, (from, to));
}

#[test]
fn ranks_with_no_link_go_through_switches_but_never_through_a_rank() {
    let chain = "ranks_per_node 3, named_switch pcie, link 0 1 50 1, link 1 2 50 1";
    let refusal = copy(&topology(chain), 0, 2).unwrap_err().to_string();
    assert!(refusal.contains("no link from rank 0 to rank 2"), "{refusal}");

    let machine =
        topology(&format!("{chain}, link 0 pcie 16 1, link 1 pcie 99 1, link 2 pcie 8 1"));
    assert_speed(&machine, 0, 1, 50.0);
    assert_speed(&machine, 0, 2, 8.0);
    let links = ["the link from pcie to rank 2", "the link from rank 0 to pcie"];
    assert_eq!(copy(&machine, 0, 2).unwrap().1, links);
}

#[test]
fn a_fault_is_only_in_its_own_nodes_and_in_both_directions() {
    let nodes =
        "ranks_per_node 2, mesh 50 1, rails 2 20 1, node 1, slow 0 1 5, cut rail1 network, node 2";
    let machine = topology(nodes);
    for (from, to, speed) in [(0, 1, 5.0), (1, 0, 5.0), (2, 3, 50.0), (0, 5, 20.0), (3, 5, 20.0)] {
        assert_speed(&machine, from, to, speed);
    }
    assert!(copy(&machine, 1, 2).is_err() && copy(&machine, 2, 1).is_err());
    assert_eq!(machine.ranks(), Some(6));
}

#[test]
fn a_rank_takes_its_best_nic_and_another_if_that_is_dead() {
    let node = "ranks_per_node 1, nic near 25 1, nic far 25 1, link 0 near 32 1, link 0 far 6 1";
    assert_speed(&topology(node), 0, 1, 25.0);
    assert_speed(&topology(&format!("{node}, node 2, nic new 50 1, link 0 new 40 1")), 0, 1, 40.0);
    assert_speed(&topology(&format!("{node}, node 1, cut near network, node 1")), 1, 0, 6.0);
}

#[test]
fn a_core_does_not_wait_for_its_links() {
    let plan = ringsmith::algorithms::allgather_allpairs::compile(4).unwrap();
    let machine = crate::topology("preset host, ranks_per_node 4, cores 2, mesh 0.01 1");
    let call = simulate(&plan, Lowering::Fifo, 40_000_000, &machine).unwrap();
    assert_within(0.01, call.time_us, 1e6, "a share on each link");
}

#[test]
fn a_machine_is_even_if_relaying_gains_nothing() {
    for (settings, ranks, is_even) in [
        ("preset dgx-h100", 8, true),
        ("preset dgx-h100", 16, false),
        ("preset mi300x", 8, true),
        ("preset mi300x, slow 0 1 32", 8, false),
        ("preset mi300x, cut 0 1", 8, false),
        ("preset pcie", 4, true),
        ("preset pcie", 8, false),
        ("preset host", 4, true),
    ] {
        assert_eq!(crate::topology(settings).is_even(ranks), is_even, "{settings}");
    }
}
