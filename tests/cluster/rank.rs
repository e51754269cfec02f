//! Starts ranks on the two hosts.

use std::process::{Command, Stdio};

use ringsmith_hosts::Hosts;

pub(crate) use crate::child::Rank;
pub(crate) use crate::edge_cases::assert_all_say;

impl Rank {
    /// `variables` is as a shell would take them.
    pub(crate) fn start(mut command: Command, role: &str, variables: &str) -> Self {
        let variables = crate::common_variables(role) + " " + variables;
        command.env_remove("RINGSMITH_INTERFACE");
        command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        Self::spawn(command.stdin(Stdio::piped()))
    }

    pub(crate) fn on(hosts: &Hosts, host: usize, role: &str, variables: &str) -> Self {
        Self::start(hosts.command(host, std::env::current_exe().unwrap()), role, variables)
    }

    /// With torchrun's variables for `rank` of `ranks`, besides `variables`.
    pub(crate) fn launched(
        hosts: &Hosts,
        [rank, ranks]: [usize; 2],
        role: &str,
        variables: &str,
    ) -> Self {
        let job = format!(
            "RANK={rank} WORLD_SIZE={ranks} MASTER_ADDR=10.77.0.1 MASTER_PORT=2000 {variables}"
        );
        Self::on(hosts, 2 * rank / ranks, role, &job)
    }

    /// A whole job, with `variables` by host.
    pub(crate) fn all(hosts: &Hosts, each: usize, role: &str, variables: [&str; 2]) -> Vec<Self> {
        (0..2 * each)
            .map(|rank| Self::launched(hosts, [rank, 2 * each], role, variables[rank / each]))
            .collect()
    }
}
