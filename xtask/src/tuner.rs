//! The tuner plugin's `getCollInfo`, called from C, beside NVIDIA's example plugin if there is one.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Profile};

const ROUNDS: usize = 5;
/// The sizes that each rule covers.
const STRETCH: usize = 4096;
const PAIRS: [&str; 4] = ["tree,ll", "tree,simple", "ring,ll", "ring,simple"];
/// Every cell but those of [`PAIRS`], as a mask.
const OTHER_CELLS: u32 = 0x1f_ffff & !0b101_101;

struct Case {
    name: String,
    rules: Vec<String>,
    model: bool,
}

fn cases() -> Vec<Case> {
    let rule = |stretch: usize, pair: &str, pipe_ops: i32| {
        let (min, max) = (stretch * STRETCH, (stretch + 1) * STRETCH - 1);
        format!("allreduce,{min},{max},{pair},4,-1,-1,{pipe_ops}\n")
    };
    let mut cases = vec![
        Case { name: "Abstaining".into(), rules: Vec::new(), model: false },
        Case { name: "The model".into(), rules: Vec::new(), model: true },
    ];
    cases.extend([10, 1_000, 100_000].map(|count| Case {
        name: format!("{count} rules"),
        rules: (0..count).map(|at| rule(at, PAIRS[at % 4], -1)).collect(),
        model: false,
    }));
    // The longest way: the rules for a given `numPipeOps`, those for any, and the model.
    let others = ["collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"];
    let others = others.map(|name| ["ll", "ll128", "simple"].map(|p| format!("{name},{p}")));
    let others = others.as_flattened();
    let rules = (0..30_000).map(|at| rule(at / 30, &others[at % 15], [-1, 1][at / 15 % 2]));
    let name = "30000 rules, 30 a size and all ignored, then the model".into();
    cases.push(Case { name, rules: rules.collect(), model: true });
    cases
}

pub(crate) fn time(peer: Option<&Path>) -> Result<()> {
    let library = "libnccl_tuner_ringsmith.so";
    let plugin = shell::build("ringsmith-nccl-tuner", Profile::Release, library)?;
    let folder = tempfile::tempdir()?;
    let [caller, file] = ["tuner_calls", "rules.csv"].map(|name| folder.path().join(name));
    let source = shell::root().join("xtask/tuner_calls.c");
    shell::run(Command::new("cc").args(["-O2", "-o"]).args([&caller, &source]).arg("-ldl"))?;

    println!("| Case | v6 (ns) | v2 (ns) | `init` (ms) | Peer, v6 (ns) | Speed-up |");
    println!("|---|--:|--:|--:|--:|--:|");
    for Case { name, rules, model } in cases() {
        std::fs::write(&file, rules.concat())?;
        let stretches = if model || rules.is_empty() { 1000 } else { rules.len() };
        let run = |library: &Path, version: usize| -> Result<[f64; 2]> {
            let mut command = Command::new(&caller);
            let arguments = [version, stretches * STRETCH, OTHER_CELLS as usize];
            command.arg(library).args(arguments.map(|number| number.to_string()));
            command.env("RINGSMITH_TUNER_CONFIG", &file).env("NCCL_TUNER_CONFIG_FILE", &file);
            command.env("RINGSMITH_TUNER_MODEL", if model { "1" } else { "0" });
            let output = shell::output(&mut command)?;
            let figures =
                output.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>();
            let [call_ns, answered, init_ms] = *figures?.first_chunk().context("no figures")?;
            let expected = f64::from(model || !rules.is_empty());
            ensure!(answered == expected, "{library:?} answered {answered} of the calls: {name}");
            Ok([call_ns, init_ms])
        };
        let [mut v6, mut v2, mut init, mut theirs] = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            let [call_ns, init_ms] = run(&plugin, 6)?;
            v6.push(call_ns);
            init.push(init_ms);
            v2.push(run(&plugin, 2)?[0]);
            // It has no model.
            if let Some(peer) = peer.filter(|_| !model) {
                theirs.push(run(peer, 6)?[0]);
            }
        }
        let [v6, v2, init] = [&mut v6, &mut v2, &mut init].map(|values| shell::median(values));
        let theirs = (!theirs.is_empty()).then(|| shell::median(&mut theirs));
        let beside = theirs.map_or("|".into(), |ns| format!("{ns:.0} | {:.1}×", ns / v6));
        println!("| {name} | {v6:.0} | {v2:.0} | {init:.1} | {beside} |");
    }
    Ok(())
}
