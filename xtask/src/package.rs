//! Checks that Ringsmith works as users get it: from its packages, and from a git URL.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::outside::{Outside, Usage, git_source};
use crate::shell;

/// Also has cargo build every package alone, and installs from the last commit.
pub(crate) fn check_release() -> Result<()> {
    check_packages("")?;
    let (url, revision) = git_source()?;
    let outside = Outside::new()?;
    run_crates(&outside, &format!("git = '{url}', rev = '{revision}'"))?;
    let mut install = outside.cargo(outside.path(), "install --quiet --root . ringsmith-cli");
    shell::run(install.args(["--git", &url, "--rev", &revision]))?;
    let mut installed = Command::new(outside.path().join("bin/ringsmith"));
    shell::run(installed.args("run allreduce_ring --ranks 4 --count 1000".split(' ')))
}

pub(crate) fn check() -> Result<()> {
    check_packages("--no-verify")
}

fn check_packages(flags: &str) -> Result<()> {
    let outside = Outside::new()?;
    let package = format!("package --workspace --quiet --allow-dirty {flags}");
    shell::run(&mut outside.cargo(shell::root(), &package))?;

    // The unpacked packages stand in for a registry that has them.
    let mut patches = "[patch.crates-io]\n".to_owned();
    for package in shell::packages()?.iter().filter(|package| package.is_published()) {
        let folder = format!("{}-{}", package.name, package.version);
        let mut tar = Command::new("tar");
        let archive = format!("target/package/{folder}.crate");
        shell::run(tar.current_dir(outside.path()).args(["--extract", "--file", &archive]))?;
        writeln!(patches, "{} = {{ path = '{folder}' }}", package.name)?;
    }
    fs::create_dir(outside.path().join(".cargo"))?;
    fs::write(outside.path().join(".cargo/config.toml"), patches)?;
    run_crates(&outside, concat!("version = '", env!("CARGO_PKG_VERSION"), "'"))
}

fn run_crates(outside: &Outside, source: &str) -> Result<()> {
    for usage in [Usage::Plain, Usage::Renamed, Usage::ExportOnly] {
        let folder = outside.write_crate(usage, source)?;
        shell::run(&mut outside.cargo(&folder, "run --quiet"))?;
        let tree = shell::output(&mut outside.cargo(&folder, "tree --quiet"))?;
        let has_runtime = !matches!(usage, Usage::ExportOnly);
        for package in ["cudarc", "ringsmith-topology"] {
            let is_built = tree.contains(package);
            ensure!(
                is_built == has_runtime,
                "{package} must come with the runtime, and only with it"
            );
        }
        println!("{usage:?}, with {source}: passed");
    }
    Ok(())
}
