//! What the built-ins promise beyond their results.

use ringsmith::algorithms::{self, allreduce_hierarchical, alltoall_three_step, alltoall_two_step};
use ringsmith::prelude::*;
use ringsmith::{DslAlgorithm, Operator};
use ringsmith_measure::Problem;
use serde_json::Value;

/// Every placement and, where there is one, the first, a middle and the last root.
fn plans(algorithm: DslAlgorithm, ranks: usize) -> Vec<Plan> {
    let mut variants = vec![algorithm.with(ranks)];
    if algorithm.collective().is_rooted() {
        variants.extend([ranks / 2, ranks - 1].map(|root| algorithm.with(ranks).root(root)));
    }
    let placed = variants
        .iter()
        .flat_map(|variant| [false, true].map(|in_place| variant.clone().in_place(in_place)));
    let fail = |error| panic!("{} on {ranks} ranks: {error}", algorithm.name());
    placed.map(|variant| variant.compile().unwrap_or_else(fail)).collect()
}

#[test]
fn every_built_in_compiles_for_any_number_of_ranks_with_no_waste_and_equal_bits() {
    for &algorithm in algorithms::ALL {
        for plan in (1..=18).chain([24, 33]).flat_map(|ranks| plans(algorithm, ranks)) {
            assert!(plan.warnings().is_empty(), "{plan}: {:?}", plan.warnings());
            assert!(plan.is_bit_identical(), "{plan}");
        }
    }
}

#[test]
fn in_place_they_change_nothing_but_results() {
    let (ranks, count) = (6, 50);
    let mut group = HostGroup::new(ranks).unwrap();
    for &algorithm in algorithms::ALL {
        for plan in plans(algorithm, ranks).iter().filter(|plan| plan.in_place()) {
            let problem = Problem::<i32>::new(plan, count, Operator::Sum, 0).unwrap();
            let before = problem.outputs(true).unwrap();
            let mut after = before.clone();
            group.run_in_place(plan, &mut after, ReduceOp::Sum).unwrap();
            assert_eq!(problem.wrong(&after), 0, "{plan}");
            for (rank, at) in
                (0..ranks).flat_map(|rank| (0..before[0].len()).map(move |at| (rank, at)))
            {
                let is_result = match plan.collective() {
                    Collective::Reduce | Collective::Gather => plan.root() == Some(rank),
                    Collective::ReduceScatter | Collective::Scatter => at / count == rank,
                    _ => true,
                };
                assert!(is_result || before[rank][at] == after[rank][at], "{plan}: rank {rank}");
            }
        }
    }
}

/// The transfers that leave a node, and their chunks.
fn between_nodes(plan: &Plan) -> (usize, u64) {
    let size = plan.ranks_per_node().unwrap();
    let json: Value = serde_json::from_str(&plan.to_json()).unwrap();
    let mut counts = Vec::new();
    for (rank, plan) in json["ranks"].as_array().unwrap().iter().enumerate() {
        let leaves = |block: &&Value| {
            block["send_to"].as_u64().is_some_and(|to| to as usize / size != rank / size)
        };
        let steps = plan["blocks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(leaves)
            .flat_map(|block| block["steps"].as_array().unwrap());
        let sends = steps.filter(|step| step["op"].as_str().unwrap().ends_with("send"));
        counts.extend(sends.map(|step| step["count"].as_u64().unwrap()));
    }
    (counts.len(), counts.iter().sum())
}

#[test]
fn hierarchical_algorithms_spare_the_network_at_any_node_size() {
    for (nodes, size) in [(2, 8), (3, 4), (16, 8), (5, 1), (1, 6)] {
        let plan = |algorithm: DslAlgorithm| {
            algorithm.with(nodes * size).ranks_per_node(size).compile().unwrap()
        };
        let (pairs, shares) = (nodes * (nodes - 1), (nodes * (nodes - 1) * size * size) as u64);
        assert_eq!(between_nodes(&plan(alltoall_two_step::algorithm())), (pairs * size, shares));
        assert_eq!(between_nodes(&plan(alltoall_three_step::algorithm())), (pairs, shares));
        assert_eq!(
            between_nodes(&plan(allreduce_hierarchical::algorithm())).1,
            (2 * pairs * size) as u64
        );
    }
}
