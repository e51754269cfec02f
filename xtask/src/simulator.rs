//! The simulator's `host` preset against the host backend: its error, and the fit that it came from.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ringsmith_compiler::{Lowering, Plan};
use ringsmith_plot::size_label;
use ringsmith_topology::{Topology, predict};

use crate::shell::{self, Profile};

const PRESET: &str = "dsl-topology/src/topology/presets/host.txt";
/// The settings of the preset that no timing here says anything about.
const UNFITTED: [&str; 5] = ["ringsmith-topology", "#", "ranks_per_node", "cores", "memory"];
/// Larger packets may not fit the backend's slots.
const MOST_PACKET_BYTES: usize = 16 << 10;

/// Every algorithm, on each number of ranks, at each size, in each lowering.
struct Cases {
    algorithms: &'static [&'static str],
    ranks: &'static [usize],
    sizes: &'static [usize],
}

const FITTED: Cases = Cases {
    algorithms: &["allreduce_ring", "allreduce_oneshot", "allgather_allpairs"],
    ranks: &[2, 4],
    sizes: &[128, 4 << 10, 128 << 10, 2 << 20, 32 << 20],
};

/// These share no algorithm and no size with those.
const HELD_OUT: Cases = Cases {
    algorithms: &[
        "allreduce_allpairs",
        "allreduce_halving_doubling",
        "reducescatter_ring",
        "alltoall_direct",
        "broadcast_binomial",
    ],
    ranks: &[2, 6],
    sizes: &[768, 48 << 10, 768 << 10, 12 << 20],
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Time other cases, and print a topology file that is fitted to them
    #[arg(long)]
    fit: bool,
}

struct Case {
    plan: Plan,
    lowering: Lowering,
    bytes: usize,
    /// Two timings, far apart.
    times_us: [f64; 2],
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let ringsmith = shell::build("ringsmith-cli", Profile::Release, "ringsmith")?;
    let cores = std::thread::available_parallelism()?.get();
    let mut cases = if arguments.fit { FITTED } else { HELD_OUT }.list()?;
    for round in 0..2 {
        for case in &mut cases {
            case.times_us[round] = case.time(&ringsmith)?;
        }
    }
    for Case { plan, lowering, bytes, times_us: [first, second] } in &cases {
        let (name, ranks, size) = (plan.name(), plan.ranks(), size_label(*bytes));
        eprintln!("{name}, {ranks} ranks, {lowering}, {size}: {first:.2} and {second:.2} µs");
    }
    if arguments.fit { fit(&cases, cores) } else { report(&cases, cores) }
}

impl Cases {
    fn list(&self) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        for &name in self.algorithms {
            let algorithm = ringsmith_library::ALL.iter().find(|known| known.name() == name);
            for &ranks in self.ranks {
                let plan = algorithm.context(name)?.with(ranks).compile()?;
                for &lowering in Lowering::ALL {
                    let fits = |&&bytes: &&usize| {
                        lowering != Lowering::Packets || bytes <= MOST_PACKET_BYTES
                    };
                    let case =
                        |&bytes| Case { plan: plan.clone(), lowering, bytes, times_us: [0.0; 2] };
                    cases.extend(self.sizes.iter().filter(fits).map(case));
                }
            }
        }
        Ok(cases)
    }
}

impl Case {
    fn time(&self, ringsmith: &Path) -> Result<f64> {
        let Self { plan, lowering, bytes, .. } = self;
        let (collective, name, ranks) = (plan.collective(), plan.name(), plan.ranks());
        let arguments = format!(
            "bench {collective} --algo {name} --ranks {ranks} --lowering {lowering} -b {bytes} -e {bytes} --json"
        );
        let output = Command::new(ringsmith).args(arguments.split(' ')).output()?;
        ensure!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let row: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        row["time_us"].as_f64().context("the bench gave no time")
    }

    /// The logarithm of the predicted time over the better of the measured ones.
    fn error(&self, topology: &Topology) -> Result<f64> {
        let measured_us = self.times_us[0].min(self.times_us[1]);
        Ok((predict(&self.plan, self.lowering, self.bytes, topology)? / measured_us).ln())
    }
}

fn report(cases: &[Case], cores: usize) -> Result<()> {
    println!("| Cases | Number | Median error | 90th percentile | Worst | Median noise |");
    println!("|---|--:|--:|--:|--:|--:|");
    let row = |name: &str, has: &dyn Fn(&Case) -> bool| -> Result<()> {
        let (mut errors, mut noise) = (Vec::new(), Vec::new());
        for case in cases.iter().filter(|case| has(case)) {
            errors.push(case.error(&Topology::host(case.plan.ranks(), cores)?)?.abs().exp());
            noise.push((case.times_us[0] / case.times_us[1]).ln().abs().exp());
        }
        if let Some(last) = errors.len().checked_sub(1) {
            let [median, noise] = [&mut errors, &mut noise].map(|values| shell::median(values));
            let (number, high, worst) = (errors.len(), errors[last * 9 / 10], errors[last]);
            println!(
                "| {name} | {number} | {median:.2}× | {high:.2}× | {worst:.2}× | {noise:.2}× |"
            );
        }
        Ok(())
    };
    row("All", &|_| true)?;
    row("A core for each rank", &|case| case.plan.ranks() <= cores)?;
    row("More ranks than cores", &|case| case.plan.ranks() > cores)?;
    Lowering::ALL.iter().try_for_each(|&it| row(&format!("`{it}`"), &|case| case.lowering == it))
}

/// Scales each of the preset's figures in turn while that helps, in ever smaller steps.
fn fit(cases: &[Case], cores: usize) -> Result<()> {
    let preset = fs::read_to_string(shell::root().join(PRESET))?;
    let is_fitted = |words: &Vec<&str>| words.first().is_some_and(|name| !UNFITTED.contains(name));
    let settings = Vec::from_iter(
        preset.lines().map(|line| Vec::from_iter(line.split(' '))).filter(is_fitted),
    );
    let file = |figures: &[f64]| {
        let mut text = format!("ringsmith-topology 1\npreset host\ncores {cores}\n");
        let mut figures = figures.iter();
        for words in &settings {
            text += words[0];
            for figure in figures.by_ref().take(words.len() - 1) {
                // Sizes of caches are whole numbers.
                text += &format!(" {figure:.0$}", if *figure < 10.0 { 3 } else { 0 });
            }
            text += "\n";
        }
        text
    };
    let loss = |figures: &[f64]| -> Result<f64> {
        let topology = Topology::parse(&file(figures))?;
        // Nearly the absolute error, so that a few noisy timings do not decide.
        cases.iter().map(|case| Ok(case.error(&topology)?.hypot(0.2))).sum()
    };
    let figures = settings.iter().flat_map(|words| &words[1..]).map(|figure| figure.parse());
    let mut figures: Vec<f64> = figures.collect::<Result<_, _>>()?;
    let mut least = loss(&figures)?;
    for step in [2.0, 2.0, 1.5, 1.5, 1.2, 1.2, 1.1, 1.1, 1.05] {
        for (which, factor) in
            (0..figures.len()).flat_map(|which| [(which, step), (which, 1.0 / step)])
        {
            let mut tried = figures.clone();
            tried[which] *= factor;
            if let Some(lower) = loss(&tried).ok().filter(|&found| found < least) {
                (least, figures) = (lower, tried);
            }
        }
    }
    print!("{}", file(&figures));
    Ok(())
}
