//! Runs a job with one rank on each host of a new mesh, in which the cable between hosts 0 and 1 is slow.

use std::process::ExitCode;

use anyhow::{Result, bail};
use ringsmith_hosts::Mesh;

fn main() -> Result<ExitCode> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [hosts, usual, slow, program, rest @ ..] = &arguments[..] else {
        bail!("usage: ringsmith-mesh HOSTS MBIT_PER_S SLOW_MBIT_PER_S PROGRAM ARGUMENT...");
    };
    let (usual, slow): (f64, f64) = (usual.parse()?, slow.parse()?);
    let mesh = Mesh::new(hosts.parse()?, |from, to| if from + to == 1 { slow } else { usual })?;
    let ranks = mesh.ranks(program).map(|mut rank| rank.args(rest).spawn());
    let mut all_succeed = true;
    for rank in Vec::from_iter(ranks) {
        all_succeed &= rank?.wait()?.success();
    }
    Ok(if all_succeed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
