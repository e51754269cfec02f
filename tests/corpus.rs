//! The verifier against another checker's verdicts on real MSCCL plans.
//!
//! `RINGSMITH_PLAN_CORPUS` names a folder of them, with an `expected.tsv`. The harness is not the
//! built-in one, which cannot decide at run time that a test is skipped.

use std::fs;
use std::path::PathBuf;

use libtest_mimic::{Arguments, Trial};
use ringsmith::prelude::*;
use ringsmith::{Lowering, Operator};
use ringsmith_measure::{Group, Problem};

fn main() {
    let trials = match std::env::var_os("RINGSMITH_PLAN_CORPUS").map(PathBuf::from) {
        None => vec![skipped("the corpus", "RINGSMITH_PLAN_CORPUS is not set")],
        Some(corpus) => {
            let expected = fs::read_to_string(corpus.join("expected.tsv")).unwrap();
            let trial = |row: &str| {
                let columns = Vec::from_iter(row.split('\t').map(str::to_owned));
                let text = fs::read_to_string(corpus.join(&columns[0])).unwrap();
                Trial::test(columns[0].clone(), move || {
                    check(&text, &columns[1], &columns[6]);
                    Ok(())
                })
            };
            expected.lines().skip(1).map(trial).collect()
        }
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn skipped(name: &str, reason: &'static str) -> Trial {
    Trial::test(format!("{name} ({reason})"), move || Err(reason.into())).with_ignored_flag(true)
}

/// A sound plan must need the expected FIFO and run; a faulty one must show one of its `faults`.
fn check(text: &str, faults: &str, fifo_chunks: &str) {
    match Plan::from_msccl_xml(text) {
        Ok(plan) => {
            assert_eq!(("ok", plan.fifo_chunks().to_string().as_str()), (faults, fifo_chunks));
            for lowering in [Lowering::Direct, Lowering::Packets] {
                assert_eq!(plan.direct(lowering).err().map(|error| error.to_string()), None);
            }
            // A file does not say what its custom collective computes.
            if plan.collective() == Collective::Custom {
                return;
            }
            let problem = Problem::<i32>::new(&plan, 10_007, Operator::Avg, 0).unwrap();
            let mut group = Group::Host(HostGroup::new(plan.ranks()).unwrap());
            for lowering in [Lowering::Fifo, Lowering::Direct] {
                group.set_lowering(Some(lowering));
                assert_eq!(group.check(&plan, &problem).unwrap(), 0, "{lowering}");
            }
        }
        Err(error) => {
            let is_expected = |kind: &str| faults.split(',').any(|fault| fault == kind);
            assert!(
                error.findings().iter().any(|found| is_expected(found.kind().name())),
                "{error}"
            );
        }
    }
}
