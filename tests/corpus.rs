//! The verifier against another checker's verdicts on real MSCCL plans.
//!
//! `RINGSMITH_PLAN_CORPUS` names a folder of them, with an `expected.tsv`.

use std::path::PathBuf;

use ringsmith::Operator;
use ringsmith::prelude::*;
use ringsmith_runtime::internal::{Group, Problem};

#[test]
#[ignore = "needs RINGSMITH_PLAN_CORPUS"]
fn verdicts_and_fifo_figures_match_and_sound_plans_run() {
    let corpus = PathBuf::from(std::env::var_os("RINGSMITH_PLAN_CORPUS").unwrap());
    let expected = std::fs::read_to_string(corpus.join("expected.tsv")).unwrap();
    let mut checked = 0;
    for row in expected.lines().skip(1) {
        let [file, faults, _, _, _, _, fifo, ..] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let text = std::fs::read_to_string(corpus.join(file)).unwrap();
        if text.contains(r#"coll="custom""#) {
            eprintln!("{file}: skipped, since custom collectives are not supported");
            continue;
        }
        match Plan::from_msccl_xml(&text) {
            Ok(plan) => {
                assert_eq!(
                    ("ok", plan.fifo_chunks().to_string().as_str()),
                    (faults, fifo),
                    "{file}"
                );
                let problem =
                    Problem::<i32>::new(plan.collective(), plan.ranks(), 10_007, Operator::Avg, 0)
                        .unwrap();
                let mut group = Group::Host(HostGroup::new(plan.ranks()).unwrap());
                assert_eq!(group.check(&plan, &problem).unwrap(), 0, "{file}");
            }
            Err(error) => {
                let is_expected = |kind: &str| faults.split(',').any(|fault| fault == kind);
                assert!(
                    error.findings().iter().any(|found| is_expected(found.kind().name())),
                    "{file}: {error}"
                );
            }
        }
        checked += 1;
    }
    assert!(checked > 0);
}
