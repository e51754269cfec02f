//! A synthesised plan beside the built-ins, measured between network namespaces of which two have a slow link.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ringsmith_compiler::Collective;
use serde_json::Value;

use crate::shell::{self, Profile};

const HOSTS: usize = 4;
/// Low enough that two cores keep all twelve directions full.
const MEGABITS: f64 = 100.0;
const SLOW_MEGABITS: f64 = 20.0;
const SIZE: &str = "8M";
const ROUNDS: usize = 3;
/// Only so many of the built-ins are timed, from the fastest on the simulator down.
const CONTESTANTS: usize = 2;

pub(crate) fn compare() -> Result<()> {
    let ringsmith = shell::build("ringsmith-cli", Profile::Release, "ringsmith")?;
    let mesh = shell::build("ringsmith-hosts", Profile::Release, "ringsmith-mesh")?;
    let folder = tempfile::tempdir()?;
    let [usual, slow] = [MEGABITS, SLOW_MEGABITS].map(|megabits| megabits / 8e3);
    let settings =
        format!("preset host\nnodes 1\nranks_per_node {HOSTS}\nmesh {usual} 20\nslow 0 1 {slow}");
    fs::write(folder.path().join("mesh.txt"), format!("ringsmith-topology 2\n{settings}"))?;
    let run = |command: &mut Command, words: &str| {
        shell::output(command.args(words.split(' ')).current_dir(folder.path()))
    };
    let on_mesh = || {
        let mut command = Command::new(&mesh);
        command
            .args([HOSTS as f64, MEGABITS, SLOW_MEGABITS].map(|it| it.to_string()))
            .arg(&ringsmith);
        command
    };

    println!("{SIZE} on {HOSTS} hosts; the median of {ROUNDS} rounds.\n");
    println!("| Collective | Runs | Predicted ms | Measured ms | Predicted gain | Measured gain |");
    println!("|---|---|--:|--:|--:|--:|");
    for collective in [Collective::AllGather, Collective::AllReduce] {
        let question = format!("{collective} --topology mesh.txt --bytes {SIZE}");
        run(&mut Command::new(&ringsmith), &format!("synth {question} -o plan.json"))?;
        let lines = run(&mut Command::new(&ringsmith), &format!("simulate {question} --json"))?;
        let mut predicted: Vec<_> = lines.lines().map(read).collect::<Result<_>>()?;
        let (_, synthesised_ms) = predicted.pop().context("nothing was simulated")?;
        predicted.sort_by(|one, other| one.1.total_cmp(&other.1));
        predicted.truncate(CONTESTANTS);
        let best_predicted_ms = predicted[0].1;

        let mut rows = Vec::from_iter(predicted.into_iter().map(|(name, ms)| (Some(name), ms)));
        rows.extend([(Some("plan.json".to_owned()), synthesised_ms), (None, synthesised_ms)]);
        let mut times = vec![Vec::new(); rows.len()];
        for _ in 0..ROUNDS {
            for ((algo, _), times) in rows.iter().zip(&mut times) {
                let mut command = on_mesh();
                let mut words = format!("bench {collective} -b {SIZE} -e {SIZE} -n 1 --json");
                match algo {
                    Some(algo) => words += &format!(" --algo {algo}"),
                    None => _ = command.env("RINGSMITH_TOPOLOGY", "mesh.txt"),
                }
                times.push(read(&run(&mut command, &words)?)?.1);
            }
        }
        let medians = Vec::from_iter(times.iter_mut().map(|times| shell::median(times)));
        let best_ms = medians[..CONTESTANTS].iter().copied().fold(f64::INFINITY, f64::min);
        for ((algo, predicted_ms), ms) in rows.iter().zip(medians) {
            let algo = algo.as_deref().unwrap_or("the default, given RINGSMITH_TOPOLOGY");
            let (predicted_gain, gain) = (best_predicted_ms / predicted_ms, best_ms / ms);
            println!(
                "| {collective} | {algo} | {predicted_ms:.0} | {ms:.0} | {predicted_gain:.2} | {gain:.2} |"
            );
        }
    }
    Ok(())
}

/// The algorithm and the milliseconds in a line of `simulate` or `bench`.
fn read(line: &str) -> Result<(String, f64)> {
    let row: Value = serde_json::from_str(line)?;
    ensure!(row["wrong"].as_u64().unwrap_or(0) == 0, "wrong elements: {line}");
    let found = row["algorithm"].as_str().zip(row["time_us"].as_f64());
    found.map(|(name, us)| (name.to_owned(), us / 1e3)).context("a figure is missing")
}
