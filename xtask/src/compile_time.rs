//! How long compiling takes: beside MSCCLang, inside the macro, and from cold.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::outside::{Outside, Usage, git_source};
use crate::shell::{self, Profile, median};

const ALGORITHMS: &str = "tests/mscclang/algorithms.rs";
const ROUNDS: usize = 3;
/// Of a function in one crate, so that its cost stands out from cargo's own.
const COPIES: usize = 10;

/// Each is a title, MSCCLang's example with its arguments, and our function with ours.
const RACES: [[&str; 3]; 2] = [
    [
        "Ring allreduce, 256 ranks, 16 channels",
        "allreduce_a100_ring.py 256 16 1",
        "allreduce_ring --ranks 256 --arg channels=16 --protocol LL128",
    ],
    [
        "Two-step alltoall, 32 × 8 ranks",
        "alltoall_a100_two_step.py 32 8",
        "alltoall_two_step --ranks 256 --ranks-per-node 8",
    ],
];

/// Times what a new user waits for at the last commit, with nothing built but all downloaded.
pub(crate) fn from_cold() -> Result<()> {
    let (url, revision) = git_source()?;
    println!("| From cold | Time (s) |\n|---|--:|");
    for (in_checkout, arguments) in [
        (false, "build"),
        (false, "build --release"),
        (true, "run --release --example quickstart"),
        (true, "test --workspace"),
    ] {
        let outside = Outside::new()?;
        let (place, folder) = if in_checkout {
            ("the checkout", shell::root().to_owned())
        } else {
            let source = format!("git = '{url}', rev = '{revision}'");
            ("a crate that only exports", outside.write_crate(Usage::ExportOnly, &source)?)
        };
        shell::run(&mut outside.cargo(&folder, "fetch --quiet"))?;
        let time = seconds(outside.cargo(&folder, arguments).stdout(std::io::stderr()))?;
        println!("| `cargo {arguments}` in {place} | {time:.0} |");
    }
    Ok(())
}

/// Times both from source to a file of XML, taking turns so that both meet the same noise.
pub(crate) fn beside_mscclang(checkout: &Path, python: &Path) -> Result<()> {
    let ringsmith = shell::build("ringsmith-cli", Profile::Release, "ringsmith")?;
    let folder = tempfile::tempdir()?;
    let files = ["theirs.xml", "ours.xml"].map(|name| folder.path().join(name));
    println!(
        "| Algorithm | MSCCLang (s) | Ringsmith (s) | Speed-up | Range over {ROUNDS} rounds |"
    );
    println!("|---|--:|--:|--:|--:|");
    for [title, example, function] in RACES {
        let mut theirs = Command::new(python);
        theirs.current_dir(checkout.join("examples/mscclang")).args(example.split(' '));
        theirs.env("PYTHONPATH", checkout.canonicalize()?);
        let mut ours = Command::new(&ringsmith);
        ours.current_dir(shell::root()).args(format!("build {ALGORITHMS}:{function}").split(' '));
        ours.args(["--format", "msccl-xml"]);

        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (side, command) in [&mut theirs, &mut ours].into_iter().enumerate() {
                times[side].push(seconds(command.stdout(File::create(&files[side])?))?);
            }
        }
        shell::output(Command::new(&ringsmith).arg("verify").args(&files))?;
        let mut ratios =
            Vec::from_iter(times[0].iter().zip(&times[1]).map(|(theirs, ours)| theirs / ours));
        let ([theirs, ours], ratio) =
            (times.map(|mut times| median(&mut times)), median(&mut ratios));
        let (least, most) = (ratios[0], ratios[ROUNDS - 1]);
        println!("| {title} | {theirs:.1} | {ours:.3} | {ratio:.0}× | {least:.0}–{most:.0}× |");
    }
    Ok(())
}

/// Times a default `cargo build` of each function with its attribute and without.
pub(crate) fn inside_the_macro() -> Result<()> {
    let folder = shell::target_dir().join("macro-cost");
    fs::create_dir_all(folder.join("src"))?;
    let manifest = format!(
        "[package]\nname = \"macro-cost\"\nedition = \"2024\"\n[workspace]\n\
         [dependencies]\nringsmith = {{ path = {:?}, default-features = false }}\n",
        shell::root()
    );
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::copy(shell::root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    let build = |function: &str| {
        let module =
            |copy| format!("pub mod m{copy} {{ use ringsmith::prelude::*; {function} }}\n");
        fs::write(folder.join("src/lib.rs"), String::from_iter((0..COPIES).map(module)))?;
        let mut cargo = shell::cargo("build --quiet");
        // Otherwise a build would reuse much of the one before.
        seconds(cargo.current_dir(&folder).env("CARGO_INCREMENTAL", "0"))
    };
    build("pub fn nothing(_: &Program) {}")?;

    let source = fs::read_to_string(shell::root().join(ALGORITHMS))?;
    let functions = source.match_indices("#[collective(").map(|(start, _)| {
        let text = &source[start..];
        Some(text[..text.find("\n}\n")? + 2].to_owned())
    });
    let mut functions: Vec<_> =
        functions.collect::<Option<_>>().context("a function has no end")?;
    let ring = functions.iter().find(|text| text.contains("fn allreduce_simple_ring"));
    functions.push(ring.context("the ring is missing")?.replace("ranks = 8", "ranks = 64"));

    println!("| Function | Ranks | Added to the build (ms) |\n|---|--:|--:|");
    for function in &functions {
        let word_after = |before| function.split(before).nth(1)?.split(['(', ',', ')']).next();
        let (name, ranks) =
            word_after("fn ").zip(word_after("ranks = ")).context("it has no ranks")?;
        let plain = function.find("pub fn").map_or("", |start| &function[start..]);
        let costs = (0..ROUNDS).map(|_| Ok((build(function)? - build(plain)?) / COPIES as f64));
        let cost = median(&mut costs.collect::<Result<Vec<_>>>()?);
        println!("| `{name}` | {ranks} | {:.0} |", cost * 1e3);
    }
    Ok(())
}

fn seconds(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    shell::run(command).map(|()| started.elapsed().as_secs_f64())
}
