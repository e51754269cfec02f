//! At 1 GiB, the busiest link is within 3% of the optimum and the time within 10%.

use std::fs;
use std::path::PathBuf;

use libtest_mimic::Trial;
use ringsmith::Collective::{self, AllGather, AllReduce, AllToAll};
use ringsmith::Lowering;
use ringsmith::synthesis::Topology;
use ringsmith_topology::simulate;

use crate::{assert_runs_right, topology, trial};

const BYTES: usize = 1 << 30;
/// In the order of the columns of `optima.tsv`.
const COLLECTIVES: [Collective; 3] = [AllGather, AllToAll, AllReduce];
const MOST_RANKS: usize = 32;

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = vec![trial("machines whose optima have closed forms", closed_forms)];
    let graphs = std::env::var("RINGSMITH_RANDOM_GRAPHS").map_or(8, |it| it.parse().unwrap());
    trials.extend(
        (0..graphs).map(|seed| trial(format!("random graph {seed}"), move || random(seed))),
    );
    let Some(corpus) = std::env::var_os("RINGSMITH_TOPOLOGY_CORPUS").map(PathBuf::from) else {
        let name = "the corpus (RINGSMITH_TOPOLOGY_CORPUS is not set)";
        trials.push(Trial::test(name, || Err("it has no files".into())).with_ignored_flag(true));
        return trials;
    };
    for row in fs::read_to_string(corpus.join("optima.tsv")).unwrap().lines().skip(1) {
        let row = Vec::from_iter(row.split('\t'));
        let ranks = row[1].parse().unwrap();
        if row[2] != "-" && ranks <= MOST_RANKS {
            let machine =
                Topology::parse(&fs::read_to_string(corpus.join(row[2])).unwrap()).unwrap();
            let optima = [3, 4, 5].map(|column| row[column].parse().unwrap());
            trials.push(trial(row[0], move || check_all(&machine, ranks, optima)));
        }
    }
    trials
}

/// Returns the bound, in GB/s of a rank's larger buffer.
fn check(machine: &Topology, ranks: usize, collective: Collective) -> f64 {
    let found = machine.synthesis(collective).ranks(ranks).run().unwrap();
    // The simulator refuses a plan that uses a link that is not there.
    let call = simulate(&found.plan, Lowering::Fifo, BYTES, machine).unwrap();
    let (load, time) = (call.busiest_link().unwrap().busy_us, call.time_us);
    let least = found.least_load_us;
    assert!((0.999 * least..1.03 * least).contains(&load), "{collective}: {load} for {least}");
    assert!(time < 1.1 * least, "{collective}: {time} for {least}");
    assert_runs_right(&found.plan);
    BYTES as f64 / least / 1e3
}

fn check_all(machine: &Topology, ranks: usize, optima: [f64; 3]) {
    for (collective, optimum) in COLLECTIVES.into_iter().zip(optima) {
        let bound = check(machine, ranks, collective);
        assert!((bound / optimum - 1.0).abs() < 0.002, "{collective}: {bound}, not {optimum}");
    }
}

fn closed_forms() {
    // A rank takes in five shares over two links, and an alltoall sends nine across a cut of two.
    let ring =
        String::from_iter((0..6).map(|rank| format!(", link {rank} {} 30 1", (rank + 1) % 6)));
    check_all(&topology(&format!("ranks_per_node 6 {ring}")), 6, [72.0, 40.0, 36.0]);
    // One rail of the two is left, for two shares, four pairs, or a buffer.
    let dead_nic =
        "ranks_per_node 2, switch 300 1, rails 2 10 5, node 1, cut rail0 network, node 1";
    check_all(&topology(dead_nic), 4, [20.0, 10.0, 10.0]);
}

/// A tree, and as many links again.
fn random(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (ranks, mut links) = (rng.usize(4..=12), std::collections::BTreeSet::new());
    for rank in 1..ranks {
        let other = rng.usize(1..ranks);
        links.extend([(rng.usize(..rank), rank), (rng.usize(..other), other)]);
    }
    let mut line =
        |(from, to)| format!(", link {from} {to} {} 1", [12.5, 25.0, 50.0, 100.0][rng.usize(..4)]);
    let machine = topology(&format!(
        "ranks_per_node {ranks} {}",
        String::from_iter(links.into_iter().map(&mut line))
    ));
    for collective in COLLECTIVES {
        check(&machine, ranks, collective);
    }
}
