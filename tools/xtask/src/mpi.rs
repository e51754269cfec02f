//! The host backend's allreduce beside Open MPI's, taking turns so that both meet the same noise.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Profile};

const SIZES: [usize; 3] = [1 << 10, 1 << 20, 16 << 20];
const ROUNDS: usize = 9;

pub(crate) fn compare() -> Result<()> {
    let ringsmith = shell::build("ringsmith-cli", Profile::Release, "ringsmith")?;
    let (source, peer) = (
        shell::root().join("tools/xtask/mpi_allreduce.c"),
        shell::target_dir().join("mpi_allreduce"),
    );
    shell::run(Command::new("mpicc").args(["-O2", "-o"]).args([&peer, &source]))
        .context("Open MPI is needed: Debian's openmpi-bin and libopenmpi-dev")?;

    println!(
        "| Bytes | Ringsmith (µs) | Open MPI (µs) | Speed-up | Range over {ROUNDS} rounds |\n|--:|--:|--:|--:|--:|"
    );
    for bytes in SIZES {
        let size = bytes.to_string();
        let (mut ours, mut theirs, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let bench = ["bench", "allreduce", "--ranks", "2", "--json", "-b", &size, "-e", &size];
            let row: serde_json::Value =
                serde_json::from_str(&shell::output(Command::new(&ringsmith).args(bench))?)?;
            let our_time = row["time_us"].as_f64().context("the bench gave no time")?;
            let mut mpirun = Command::new("mpirun");
            mpirun
                .args(["--allow-run-as-root", "--timeout", "120", "-n", "2"])
                .arg(&peer)
                .arg(&size);
            let their_time: f64 = shell::output(&mut mpirun)?.trim().parse()?;
            ours.push(our_time);
            theirs.push(their_time);
            ratios.push(their_time / our_time);
        }
        let [ours, theirs, ratio] =
            [&mut ours, &mut theirs, &mut ratios].map(|values| shell::median(values));
        println!(
            "| {bytes} | {ours:.2} | {theirs:.2} | {ratio:.2}× | {:.2}–{:.2}× |",
            ratios[0],
            ratios[ROUNDS - 1]
        );
    }
    Ok(())
}
