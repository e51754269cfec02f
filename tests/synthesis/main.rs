//! Synthesised plans: how near the optimum they come, and that they compute the right thing.
//!
//! `RINGSMITH_TOPOLOGY_CORPUS` names a folder of topologies, whose `optima.tsv` was worked out by other means.

mod optimum;
mod requests;

use libtest_mimic::{Arguments, Trial};
use ringsmith::prelude::*;
use ringsmith::synthesis::Topology;
use ringsmith::{Lowering, Operator};
use ringsmith_measure::{Group, Problem};

fn main() {
    let requests = requests::ALL.map(|(name, run)| trial(name, run));
    let trials = requests.into_iter().chain(optimum::trials());
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn trial(name: impl Into<String>, run: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        run();
        Ok(())
    })
}

/// `settings` has commas in place of line ends.
fn topology(settings: &str) -> Topology {
    Topology::parse(&format!("ringsmith-topology 2\n{}", settings.replace(',', "\n"))).unwrap()
}

fn assert_runs_right(plan: &Plan) {
    let problem = Problem::<i32>::new(plan, 1009, Operator::Sum, 0).unwrap();
    let mut group = Group::Host(HostGroup::new(plan.ranks()).unwrap());
    group.set_lowering(Some(Lowering::Fifo));
    assert_eq!(group.check(plan, &problem).unwrap(), 0, "{plan}");
}
