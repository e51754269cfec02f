//! Hosts with a capped cable between each pair.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use crate::Hosts;
use crate::host::Host;

/// A job sees one rail. What a host sends on it takes the cable to its peer.
pub struct Mesh(Vec<Host>);

impl Mesh {
    /// `megabits` gives the cap from one host to another. It needs root, iproute2 and util-linux.
    pub fn new(hosts: usize, megabits: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let all: Vec<_> = (0..hosts).map(Host::start).collect::<Result<_>>()?;
        for (from, host) in all.iter().enumerate() {
            // This cable leads nowhere, and only holds the address.
            let own = Hosts::address(from, 0);
            host.run(&format!(
                "ip link add rail0 type veth peer name stub && ip address add {own}/24 dev rail0 \
                 && ip link set stub up && ip link set rail0 up"
            ))?;
            for (to, peer) in all.iter().enumerate().filter(|&(to, _)| to != from) {
                if from < to {
                    let other_end = format!("name to{from} netns {}", peer.pid());
                    host.run(&format!("ip link add to{to} type veth peer {other_end}"))?;
                }
                let (theirs, cap) = (Hosts::address(to, 0), megabits(from, to));
                host.run(&format!(
                    "ip link set to{to} up && ip route add {theirs} dev to{to} src {own} \
                     && tc qdisc add dev to{to} root tbf rate {cap}mbit burst 32kb limit 8mb"
                ))?;
            }
        }
        all.iter().try_for_each(Host::wait_for_cables).map(|()| Self(all))
    }

    /// For each host, a command that runs `program` there as its one rank of a job.
    pub fn ranks(&self, program: impl AsRef<OsStr>) -> impl Iterator<Item = Command> {
        self.0.iter().enumerate().map(move |(rank, host)| {
            let mut command = host.command(&program);
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", self.0.len().to_string());
            command.env("MASTER_ADDR", Hosts::address(0, 0)).env("MASTER_PORT", "2000");
            command.env("FI_PROVIDER", "tcp").env("RINGSMITH_RAILS", "rail0");
            command
        })
    }
}
