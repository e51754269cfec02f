//! Imported plans on the PTX executor, which is not a GPU, and the corpus exported and mutated.
//!
//! The harness is not the built-in one, which cannot decide at run time that a test is skipped.

#[path = "msccl/checks.rs"]
mod checks;
#[path = "msccl/machine.rs"]
mod machine;
#[path = "msccl/xml.rs"]
mod xml;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};
use ringsmith::prelude::*;
use ringsmith::{Lowering, Operator, Target, algorithms};
use ringsmith_measure::{Group, Problem};

/// cudarc loads its driver once, so each plan runs in a child, which this names it to.
const CHILD_PLAN: &str = "RINGSMITH_TEST_PLAN";
const ON_EXECUTOR: [(&str, Protocol); 6] = [
    ("synthesized/blink-allreduce-16.xml", Protocol::LL),
    ("synthesized/blink-allreduce-16.xml", Protocol::Simple),
    ("azure/ag_hier_4_LL.xml", Protocol::LL),
    ("rccl/alltoall-8n-0-9kb.xml", Protocol::LL),
    ("mscclang/allreduce_a100_allpairs_v2-8-1.xml", Protocol::LL),
    ("mscclang/allreduce_recursive_doubling_halving-8-1.xml", Protocol::Simple),
];
/// Larger files are slow to interpret, and only repeat the smaller ones' patterns.
const MAX_MUTATED_BYTES: usize = 24 << 10;
const MAX_EXPORTED_BYTES: usize = 200 << 10;

fn main() -> Result<()> {
    if let Some(file) = std::env::var_os(CHILD_PLAN) {
        return run_on_cuda(&Plan::from_json(&fs::read_to_string(file)?)?);
    }
    let mut trials = vec![trial("executor: an export for RCCL".into(), || {
        let text = algorithms::allreduce_ring::compile(3)?.export(Target::Rccl).text()?;
        run_on_executor(&Plan::from_msccl_xml(&text)?)
    })];
    match std::env::var_os("RINGSMITH_PLAN_CORPUS") {
        Some(corpus) => trials.extend(corpus_trials(corpus.into())?),
        None => {
            let reason = "the corpus (RINGSMITH_PLAN_CORPUS is not set)";
            trials.push(Trial::test(reason, move || Err(reason.into())).with_ignored_flag(true));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn trial(name: String, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

fn corpus_trials(corpus: PathBuf) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    for (file, protocol) in ON_EXECUTOR {
        let text = fs::read_to_string(corpus.join(file))?;
        trials.push(trial(format!("executor: {file} under {protocol}"), move || {
            run_on_executor(&Plan::from_msccl_xml(&text)?.with_protocol(protocol)?)
        }));
    }
    let verdicts = fs::read_to_string(corpus.join("expected.tsv"))?;
    for (file, _) in verdicts.lines().filter_map(|row| row.split_once("\tok\t")) {
        let text = fs::read_to_string(corpus.join(file))?;
        if text.len() <= MAX_MUTATED_BYTES {
            let text = text.clone();
            trials.push(trial(format!("mutants: {file}"), move || {
                let mut tally = checks::Tally::default();
                checks::mutants(&text, 18, &mut tally)?;
                ensure!(tally.refused > 0, "{tally:?}");
                Ok(())
            }));
        }
        if text.len() <= MAX_EXPORTED_BYTES {
            trials.push(trial(format!("exports: {file}"), move || {
                let plan = Plan::from_msccl_xml(&text)?;
                let written =
                    checks::DIALECTS.map(|target| checks::export_or_refusal(&plan, target));
                let written = written.into_iter().collect::<Result<Vec<_>>>()?;
                ensure!(written.contains(&true), "no loader takes it");
                Ok(())
            }));
        }
    }
    Ok(trials)
}

fn run_on_executor(plan: &Plan) -> Result<()> {
    let (folder, this) = (tempfile::tempdir()?, std::env::current_exe()?);
    let [driver, file, report] =
        ["libcuda.so", "plan", "report"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink(this.with_file_name("libringsmith_ptx_exec.so"), driver)?;
    fs::write(&file, plan.to_json())?;
    let mut child = Command::new(this);
    child
        .env(CHILD_PLAN, file)
        .env("LD_LIBRARY_PATH", folder.path())
        .env("PTX_EXEC_REPORT", &report);
    let output = child.env("PTX_EXEC_DEVICES", plan.ranks().to_string()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let findings = fs::read_to_string(report).unwrap_or_default();
    ensure!(findings.is_empty(), "{findings}");
    Ok(())
}

fn run_on_cuda(plan: &Plan) -> Result<()> {
    for &lowering in Lowering::ALL {
        let mut group = CudaGroup::new(plan.ranks())?;
        ensure!(group.device_names()[0].contains("PTX executor"), "the driver is another");
        group.set_lowering(Some(lowering));
        let mut group = Group::Cuda(group);
        for count in [5, 1031] {
            let wrong = group.check(plan, &Problem::<i32>::new(plan, count, Operator::Sum, 1)?)?;
            ensure!(wrong == 0, "{wrong} wrong elements of {count} under {lowering}");
        }
    }
    Ok(())
}
