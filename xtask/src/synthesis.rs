//! How long synthesis takes and how near the bound it comes, beside the best built-in.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use ringsmith_compiler::Collective;
use ringsmith_topology::Topology;
use serde_json::Value;

use crate::shell::{self, Profile};

const COLLECTIVES: [Collective; 3] =
    [Collective::AllGather, Collective::AllReduce, Collective::AllToAll];
/// An alltoall has a chunk for each pair, and the built-ins take long to simulate.
const MOST_RANKS_FOR_ALL: usize = 32;

/// Not measured here: two of them need Gurobi, and none writes a plan of thread blocks that is proved.
const PEERS: &str = "\
| Peer | Finds | Its figures |
|---|---|---|
| ForestColl | An optimal allgather | 0.12 s on 8 ranks and 69 s on 64 |
| SCCL | One number of steps and chunks | 0.5 to 93 s on a DGX-1 |
| TACOS | An allgather, with no switches | 0.55 to 1.0 of the optimum's speed |
| TACCL, TE-CCL | Solutions of integer programs | None: they need Gurobi |";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Topology files, which must say how many nodes they have [default: some tori and clusters]
    files: Vec<PathBuf>,
    /// How often each search is timed
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

pub(crate) fn compare(arguments: &Arguments) -> Result<()> {
    let ringsmith = shell::build("ringsmith-cli", Profile::Release, "ringsmith")?;
    let folder = tempfile::tempdir()?;
    let mut files = arguments.files.clone();
    if files.is_empty() {
        for (name, settings) in machines() {
            files.push(folder.path().join(name));
            fs::write(folder.path().join(name), format!("ringsmith-topology 2\n{settings}"))?;
        }
    }
    println!("At 1 GiB, on the simulator. Seconds are the median for the whole command.\n");
    println!(
        "| Topology | Ranks | Collective | Seconds | Load ÷ bound | Time ÷ bound | Best built-in ÷ bound |"
    );
    println!("|---|--:|---|--:|--:|--:|--:|");
    for file in &files {
        let name = file.file_stem().unwrap_or_default().display();
        let topology = Topology::parse(&fs::read_to_string(file)?)?;
        let ranks = topology.ranks().with_context(|| format!("{name} has no `nodes`"))?;
        for collective in &COLLECTIVES[..if ranks > MOST_RANKS_FOR_ALL { 2 } else { 3 }] {
            let run = |words: &str| {
                let mut command = std::process::Command::new(&ringsmith);
                command.args(words.split(' ')).arg("--topology").arg(file);
                let output = command.current_dir(folder.path()).output()?;
                anyhow::Ok(output.status.success().then_some(output.stdout))
            };
            let simulate = |algo: &str| -> Result<Option<Value>> {
                let line = run(&format!("simulate {algo} --bytes 1G --json"))?;
                Ok(line.map(|line| serde_json::from_slice(&line)).transpose()?)
            };
            let mut seconds = Vec::new();
            for _ in 0..arguments.rounds {
                let start = Instant::now();
                run(&format!("synth {collective} -o plan.json"))?.context("synthesis failed")?;
                seconds.push(start.elapsed().as_secs_f64());
            }
            let found = simulate("plan.json")?.context("its plan cannot be simulated")?;
            let number = |value: &Value| value.as_f64().context("a figure is missing");
            let bound_us = number(&found["lower_bound_us"])?;
            let mut best_us = f64::INFINITY;
            let built_ins =
                ringsmith_library::ALL.iter().filter(|it| it.collective() == *collective);
            for built_in in built_ins.filter(|_| ranks <= MOST_RANKS_FOR_ALL) {
                let nodes = format!("--ranks-per-node {}", topology.ranks_per_node());
                for nodes in [nodes.as_str(), ""] {
                    let algo = format!("{} --ranks {ranks} {nodes}", built_in.name());
                    if let Some(line) = simulate(algo.trim_end())? {
                        best_us = best_us.min(number(&line["time_us"])?);
                    }
                }
            }
            let best = match (ranks > MOST_RANKS_FOR_ALL, best_us.is_finite()) {
                (true, _) => "not tried".to_owned(),
                (false, true) => format!("{:.2}", best_us / bound_us),
                (false, false) => "none runs".to_owned(),
            };
            println!(
                "| {name} | {ranks} | {collective} | {:.2} | {:.3} | {:.3} | {best} |",
                shell::median(&mut seconds),
                number(&found["busiest_link"]["busy_us"])? / bound_us,
                number(&found["time_us"])? / bound_us,
            );
        }
    }
    println!("\n{PEERS}");
    Ok(())
}

fn machines() -> [(&'static str, String); 8] {
    let a100s = "preset dgx-a100\n";
    [
        ("ring8", torus(&[8])),
        ("torus4x4-slow", torus(&[4, 4]) + "slow 0 1 10"),
        ("a100-8+4", format!("{a100s}node 1\nnode 1\nranks_per_node 4\nrails 4 25 5")),
        ("a100x4-dead-nic", format!("{a100s}node 1\ncut rail0 network\nnode 3")),
        ("hypercube32", torus(&[2; 5])),
        ("torus8x8", torus(&[8, 8])),
        ("torus4x4x4", torus(&[4, 4, 4])),
        ("h100x16", "preset dgx-h100\nnodes 16".to_owned()),
    ]
}

/// Of A100s, with links of 50 GB/s.
fn torus(sides: &[usize]) -> String {
    let ranks: usize = sides.iter().product();
    let mut settings = format!("preset dgx-a100\nnodes 1\nranks_per_node {ranks}\nrails 1 25 5\n");
    let mut stride = 1;
    for &side in sides {
        for rank in 0..ranks {
            let place = rank / stride % side;
            // A side of two has one link, and no way round.
            if side > 2 || place == 0 {
                let next = rank - place * stride + (place + 1) % side * stride;
                settings += &format!("link {rank} {next} 50 1\n");
            }
        }
        stride *= side;
    }
    settings
}
