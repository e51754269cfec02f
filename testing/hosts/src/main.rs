//! Runs Open MPI's `mpirun` on two new hosts, with one slot on each.

use std::process::ExitCode;

use anyhow::{Result, bail};
use ringsmith_hosts::Hosts;

fn main() -> Result<ExitCode> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [rails, gigabits, for_mpirun @ ..] = &arguments[..] else {
        bail!("usage: ringsmith-hosts RAILS GBIT_PER_S MPIRUN_ARGUMENT...");
    };
    let (rails, gigabits): (usize, f64) = (rails.parse()?, gigabits.parse()?);
    let hosts = Hosts::new(rails)?;
    for (host, rail) in (0..2).flat_map(|host| (0..rails).map(move |rail| (host, rail))) {
        let cap = format!("tbf rate {gigabits}gbit burst 256kb latency 20ms");
        hosts.run(host, &format!("tc qdisc add dev rail{rail} root {cap}"))?;
    }
    let mut mpirun = hosts.open_mpi(1);
    let status = mpirun.env("MASTER_ADDR", Hosts::address(0, 0)).args(for_mpirun).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
