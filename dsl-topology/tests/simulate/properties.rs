//! What holds for every plan on every preset.

use ringsmith::algorithms::{self, allreduce_allpairs, allreduce_ring};
use ringsmith::{ErrorKind, Lowering, Protocol};
use ringsmith_topology::{CriticalPath, Topology, predict, simulate};

use crate::{KIB, MIB, assert_within, through_fifos, topology};

#[test]
fn no_built_in_beats_the_bounds_and_its_critical_path_adds_up() {
    let presets = Vec::from_iter(
        Topology::preset_names().map(|name| (name, Topology::preset(name).unwrap())),
    );
    for algorithm in algorithms::ALL {
        for (ranks, in_place, instances) in
            [(1, true, 1), (4, true, 1), (8, false, 16), (12, false, 3)]
        {
            let plan =
                algorithm.with(ranks).in_place(in_place).instances(instances).compile().unwrap();
            let lowerings = if ranks > 8 { &[Lowering::Fifo] } else { Lowering::ALL };
            for ((name, preset), &lowering) in
                presets.iter().flat_map(|it| lowerings.iter().map(move |l| (it, l)))
            {
                for bytes in [0, 1000, 700_001] {
                    let case = (&plan, name, lowering, bytes);
                    let simulation = simulate(&plan, lowering, bytes, preset).unwrap();
                    let time_us = simulation.time_us;
                    assert!(simulation.bounds.lower_us() <= time_us * 1.000_001, "{case:?}");
                    assert!(
                        simulation.busiest_link().is_none_or(|it| it.busy_us <= time_us),
                        "{case:?}"
                    );
                    let CriticalPath { overhead_us, latency_us, copying_us, contention_us, .. } =
                        simulation.critical_path(false);
                    assert_within(
                        1e-6,
                        overhead_us + latency_us + copying_us + contention_us,
                        time_us,
                        case,
                    );
                }
            }
        }
    }
}

#[test]
fn extrapolated_times_are_close_to_those_of_running_every_tile() {
    // Blocks that queue for an uplink can take many tiles to settle into a rhythm.
    for (name, tolerance) in [("dgx-h100", 0.02), ("host", 0.03), ("pcie", 0.2)] {
        let preset = Topology::preset(name).unwrap();
        for algorithm in algorithms::ALL {
            let plan = algorithm.with(8).instances(2).compile().unwrap();
            let simulation = through_fifos(&plan, 24 * MIB + KIB, &preset);
            assert_eq!(simulation.tiles_run(), simulation.tiles());
            let quick = predict(&plan, Lowering::Fifo, 24 * MIB + KIB, &preset).unwrap();
            assert_within(tolerance, quick, simulation.time_us, (name, &plan));
        }
    }
}

#[test]
fn a_plan_with_many_steps_is_predicted_from_its_first_tile() {
    let ring = allreduce_ring::compile(96).unwrap();
    for name in ["dgx-h100", "host"] {
        let preset = Topology::preset(name).unwrap();
        let quick = predict(&ring, Lowering::Fifo, 24 * MIB, &preset).unwrap();
        assert_within(0.02, quick, through_fifos(&ring, 24 * MIB, &preset).time_us, name);
    }
}

#[test]
fn the_usual_winners_win() {
    let dgx = Topology::preset("dgx-h100").unwrap();
    let (ring, pairs) = (allreduce_ring::plan(8).unwrap(), allreduce_allpairs::plan(8).unwrap());
    let time = |plan: &_, bytes| predict(plan, Lowering::Fifo, bytes, &dgx).unwrap();
    assert!(time(pairs, KIB) < time(ring, KIB));
    let wide = ring.with_instances(64).unwrap();
    let ll = wide.with_protocol(Protocol::LL).unwrap();
    assert!(time(&ll, KIB) < time(&wide, KIB));
    assert!(time(&wide, 1 << 30) < time(&ll, 1 << 30));
    assert!(time(&wide, 1 << 30) * 10.0 < time(ring, 1 << 30));
}

#[test]
fn what_a_topology_lacks_is_named() {
    let refusal = |ranks, lowering, bytes, topology: &Topology| {
        let plan = allreduce_allpairs::compile(ranks).unwrap();
        let error = predict(&plan, lowering, bytes, topology).unwrap_err();
        (error.kind(), error.to_string())
    };
    let line = topology("ranks_per_node 3, link 0 1 1 1, link 1 2 1 1");
    let unlinked =
        "there is no link from rank 0 to rank 2\nhelp: rank 0 has a link to rank 1 alone";
    assert_eq!(refusal(3, Lowering::Fifo, KIB, &line), (ErrorKind::Unsupported, unlinked.into()));
    assert_eq!(refusal(3, Lowering::Direct, KIB, &line).0, ErrorKind::Unsupported);
    assert_eq!(
        refusal(4, Lowering::Fifo, KIB, &line).1,
        "the plan has 4 ranks, but the topology has only 3"
    );
    assert_eq!(refusal(2, Lowering::Fifo, usize::MAX, &line).0, ErrorKind::InvalidArgument);
    let two_nodes = topology("preset dgx-a100, nodes 2");
    assert!(refusal(9, Lowering::Packets, KIB, &two_nodes).1.contains("different nodes"));
    assert!(refusal(17, Lowering::Fifo, KIB, &two_nodes).1.ends_with("has only 16"));
}
