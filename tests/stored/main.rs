//! Samples of each version of each stored format. A released sample is never edited or removed:
//! every later release must open it whole.

use ringsmith::prelude::*;
use ringsmith::selection::TuningTable;
use ringsmith::{Lowering, Rounding, algorithms};
use ringsmith_measure::Sample;
use ringsmith_topology::{Topology, simulate};

const ALLREDUCE: &str = include_str!("plan-1-allreduce.json");
const REDUCE: &str = include_str!("plan-1-reduce.json");
const CUSTOM: &str = include_str!("plan-1-custom.json");
const ALL_PAIRS: &str = include_str!("plan-1-allpairs.json");
const CHAIN: &str = include_str!("plan-2-chain.json");
const CLUSTER: &str = include_str!("topology-1-cluster.txt");
const TOPOLOGIES: [&str; 5] = [
    CLUSTER,
    include_str!("topology-1-host.txt"),
    include_str!("topology-1-links.txt"),
    include_str!("topology-1-preset.txt"),
    include_str!("topology-2-nodes.txt"),
];
const TABLES: [&str; 2] = [include_str!("tuning-1-host.txt"), include_str!("tuning-1-gpu.txt")];

/// The words of each line that is not empty or a comment.
fn lines(text: &str) -> Vec<Vec<&str>> {
    let words = text.lines().map(|line| line.split('#').next().unwrap().split_whitespace());
    words.map(Vec::from_iter).filter(|words| !words.is_empty()).collect()
}

#[test]
fn plans_are_written_back_as_they_were() {
    assert_eq!(Plan::from_json(CHAIN).unwrap().to_json(), CHAIN);
    assert_eq!(Plan::from_json(CHAIN).unwrap().rounding(), Rounding::Results);
}

#[test]
fn a_version_1_plan_gains_only_its_rounding() {
    for sample in [ALLREDUCE, REDUCE, CUSTOM, ALL_PAIRS] {
        let written = Plan::from_json(sample).unwrap().to_json();
        let added = written.replacen(r#""rounding":"operations","#, "", 1);
        assert_eq!(added.replacen(r#""version":2"#, r#""version":1"#, 1), sample);
        assert_eq!(Plan::from_json(&written).unwrap().rounding(), Rounding::Operations);
    }
}

/// Rank `r` of this plan adds the others' chunk `r` to its own, going round from `r + 1`.
#[test]
fn a_version_1_plan_rounds_after_every_operation() {
    fn check<T: Sample + Into<f64> + PartialEq + std::fmt::Debug>() {
        type Combine = fn(f64, f64) -> f64;
        const CHUNK: usize = 64;
        let (plan, mut rng) = (Plan::from_json(ALL_PAIRS).unwrap(), fastrand::Rng::with_seed(1));
        let inputs = [(); 5].map(|()| [(); 5 * CHUNK].map(|()| T::from_f64(0.5 + 2.0 * rng.f64())));
        let rounded = |value: f64| T::from_f64(value).into();
        let scalar = T::from_f64(0.7);
        let operators: [(_, f64, Combine); 3] = [
            (ReduceOp::Sum, 1.0, |a, b| a + b),
            (ReduceOp::Prod, 1.0, |a, b| a * b),
            (ReduceOp::PreMulSum(scalar), scalar.into(), |a, b| a + b),
        ];
        for (op, factor, combine) in operators {
            let expected: [T; 5 * CHUNK] = std::array::from_fn(|at| {
                let terms =
                    (0..5).map(|hop| rounded(factor * inputs[(at / CHUNK + hop) % 5][at].into()));
                T::from_f64(terms.reduce(|a, b| rounded(combine(a, b))).unwrap())
            });
            for &lowering in Lowering::ALL {
                let (mut group, mut outputs) = (HostGroup::new(5).unwrap(), inputs);
                group.set_lowering(Some(lowering));
                group.run(&plan, &inputs, &mut outputs, op).unwrap();
                assert_eq!(outputs, [expected; 5], "{op:?} as {lowering}");
            }
        }
    }
    check::<ringsmith::half::bf16>();
    check::<ringsmith::half::f16>();
    check::<ringsmith::float8::F8E4M3>();
    check::<f32>();
}

#[test]
fn a_version_1_plans_mean_does_not_overflow() {
    let (plan, mut outputs) = (Plan::from_json(ALL_PAIRS).unwrap(), [[0; 9]; 5]);
    HostGroup::new(5).unwrap().run(&plan, &[[-100_i8; 9]; 5], &mut outputs, ReduceOp::Avg).unwrap();
    assert_eq!(outputs, [[-100; 9]; 5]);
}

#[test]
fn plans_mean_what_they_meant() {
    let plan = Plan::from_json(ALLREDUCE).unwrap();
    assert_eq!((plan.name(), plan.instances(), plan.protocol()), ("stored", 2, Protocol::LL));
    assert_eq!((plan.ranks_per_node(), plan.byte_range()), (Some(2), 64..=1 << 20));
    assert_eq!(Vec::from_iter(plan.tags()), [("latency", 1)]);
    let mut buffers = [1, 20, 300, 4000].map(|value| vec![value; 100]);
    HostGroup::new(4).unwrap().run_in_place(&plan, &mut buffers, ReduceOp::Sum).unwrap();
    assert_eq!(buffers, [[4321; 100]; 4]);

    let run = |sample, inputs: &[Vec<i32>], outputs: &mut [Vec<i32>]| {
        let plan = Plan::from_json(sample).unwrap();
        HostGroup::new(plan.ranks()).unwrap().run(&plan, inputs, outputs, ReduceOp::Sum).unwrap();
    };
    let mut outputs = [vec![], vec![0], vec![]];
    run(REDUCE, &[vec![1], vec![20], vec![300]], &mut outputs);
    assert_eq!(outputs[1], [321]);
    let mut outputs = [vec![0; 2], vec![0; 2]];
    run(CUSTOM, &[vec![1], vec![2]], &mut outputs);
    assert_eq!(outputs, [[1, 2], [2, 1]]);
}

#[test]
fn every_number_of_a_topology_counts() {
    let read = |lines: &[Vec<&str>]| {
        let text = String::from_iter(lines.iter().map(|words| words.join(" ") + "\n"));
        Topology::parse(&text).map(|topology| format!("{topology:?}"))
    };
    for sample in TOPOLOGIES.map(lines) {
        let whole = read(&sample).unwrap();
        for (line, words) in sample.iter().enumerate().skip(1) {
            for word in 1..words.len() {
                let mut changed = sample.clone();
                changed[line][word] = if words[word] == "1" { "3" } else { "1" };
                assert_ne!(read(&changed).ok().as_ref(), Some(&whole), "{words:?}");
            }
        }
    }
}

#[test]
fn a_topology_keeps_its_units() {
    let plan = algorithms::broadcast_chain::compile(8).unwrap();
    let topology = Topology::parse(CLUSTER).unwrap();
    let bounds = simulate(&plan, Lowering::Fifo, 20_000_000, &topology).unwrap().bounds;
    // 20 MB cross two rails of 10 GB/s in 1 ms.
    assert!((bounds.bandwidth_us - 1000.0).abs() < 5.0, "{bounds:?}");
}

#[test]
fn tuning_tables_are_written_back_as_they_were() {
    for sample in TABLES {
        assert_eq!(lines(&sample.parse::<TuningTable>().unwrap().to_string()), lines(sample));
    }
}
