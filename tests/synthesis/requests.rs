//! What can be asked of a synthesis, and what is refused.

use ringsmith::prelude::*;
use ringsmith::synthesis::{Progress, Topology};
use ringsmith::{ErrorKind, Lowering, Target};
use ringsmith_topology::{COLLECTIVES, predict};

use crate::{assert_runs_right, topology};

pub(crate) const ALL: [(&str, fn()); 6] = [
    ("every collective, size, placement and root runs right", everything),
    ("the same request gives the same plan", determinism),
    ("a small call gets few steps", small_calls),
    ("a plan keeps to a limit on blocks and to its target", limits),
    ("one rank is enough", one_rank),
    ("what cannot be synthesised is refused with its cause", refusals),
];

const ONE_WAY_RING: &str =
    "ranks_per_node 3, one_way_link 0 1 9 1, one_way_link 1 2 9 1, one_way_link 2 0 5 1";
const SQUARE: &str = "preset dgx-a100, nodes 1, rails 1 25 5, ranks_per_node 4, mesh 50 1, cut 0 2, cut 1 3, slow 0 1 10";
const UNEQUAL_NODES: &str = "preset dgx-a100, ranks_per_node 3, rails 2 25 5, node 1, cut rail1 network, node 1, ranks_per_node 2";

fn everything() {
    for machine in [ONE_WAY_RING, SQUARE, UNEQUAL_NODES].map(topology) {
        for collective in COLLECTIVES {
            for (bytes, in_place, root) in
                [(64, false, 1), (64, true, 0), (1 << 28, true, 2), (1 << 22, false, 0)]
            {
                let search = machine.synthesis(collective).bytes(bytes).in_place(in_place);
                let root = collective.is_rooted().then_some(root);
                let found = root.into_iter().fold(search, |it, root| it.root(root)).run().unwrap();
                let plan = found.plan;
                assert_eq!(
                    (plan.collective(), plan.in_place(), plan.root()),
                    (collective, in_place, root)
                );
                assert!(
                    predict(&plan, Lowering::Fifo, bytes, &machine).unwrap()
                        >= 0.999 * found.bound_us
                );
                assert_runs_right(&plan);
            }
        }
    }
}

fn determinism() {
    let search = || {
        let mut reports = 0;
        let count = |_: Progress| reports += 1;
        let found = topology(SQUARE).synthesis(Collective::AllReduce).run_with_progress(count);
        (found.unwrap().plan.to_json(), reports)
    };
    let first = search();
    assert!(first.1 > 0 && first == std::thread::spawn(search).join().unwrap());
}

fn small_calls() {
    let link = |(rank, bit): (u32, u32)| {
        (rank & bit == 0).then(|| format!(", link {rank} {} 50 10", rank | bit))
    };
    let pairs = (0..16).flat_map(|rank| [1, 2, 4, 8].map(|bit| (rank, bit)));
    let cube =
        topology(&format!("ranks_per_node 16 {}", String::from_iter(pairs.filter_map(link))));
    for collective in [Collective::AllGather, Collective::AllReduce, Collective::Broadcast] {
        // The farthest rank is four links away.
        let time_us = cube.synthesis(collective).bytes(1024).run().unwrap().time_us;
        assert!((40.0..41.0).contains(&time_us), "{collective}: {time_us}");
    }
}

fn limits() {
    let h100s = Topology::preset("dgx-h100").unwrap();
    let search = h100s.synthesis(Collective::AllGather).ranks(16);
    let free = search.run().unwrap().plan;
    let few = search.clone().max_blocks(12).run().unwrap().plan;
    assert!(free.blocks_per_rank() > 64 && few.blocks_per_rank() <= 12);
    let exported =
        search.target(Target::Rccl).run().unwrap().plan.export(Target::Rccl).text().unwrap();
    assert_runs_right(&Plan::from_msccl_xml(&exported).unwrap());
}

fn one_rank() {
    for collective in COLLECTIVES {
        assert_runs_right(&topology("ranks_per_node 1").synthesis(collective).run().unwrap().plan);
    }
}

fn refusals() {
    use Collective::{AllGather, Broadcast, Gather};
    use ErrorKind::{InvalidArgument, Unsupported};
    let (apart, square) = (topology("ranks_per_node 3, link 0 1 1 1"), topology(SQUARE));
    let (one_way, cluster) =
        (topology("ranks_per_node 2, one_way_link 0 1 1 1"), topology("preset pcie"));
    assert_runs_right(&one_way.synthesis(Broadcast).run().unwrap().plan);
    for (search, kind, cause) in [
        (apart.synthesis(AllGather), Unsupported, "rank 0 cannot reach rank 2"),
        (one_way.synthesis(Broadcast).root(1), Unsupported, "rank 1 cannot reach rank 0"),
        (square.synthesis(AllGather).max_blocks(0), Unsupported, "and may have 0"),
        (square.synthesis(Gather), InvalidArgument, "gather cannot be synthesised"),
        (square.synthesis(AllGather).ranks(5), InvalidArgument, "has only 4"),
        (square.synthesis(Broadcast).root(4), InvalidArgument, "root"),
        (cluster.synthesis(AllGather), InvalidArgument, "number of ranks must be given"),
        (cluster.synthesis(AllGather).ranks(257), InvalidArgument, "the limit is 256"),
    ] {
        let error = search.run().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{cause}: {error:?}");
    }
}
