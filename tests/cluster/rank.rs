//! Starts ranks on the two hosts.

use std::process::Command;

use ringsmith_hosts::Hosts;

pub(crate) use crate::child::Rank;

impl Rank {
    /// `variables` is as a shell would take them.
    pub(crate) fn start(mut command: Command, role: &str, variables: &str) -> Self {
        let variables = crate::common_variables(role) + " " + variables;
        command.env_remove("RINGSMITH_INTERFACE");
        command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        Self::spawn(&mut command)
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

#[track_caller]
pub(crate) fn assert_all_say(ranks: impl IntoIterator<Item = Rank>, words: &str) {
    let verdicts = Vec::from_iter(Vec::from_iter(ranks).into_iter().map(Rank::finish));
    assert!(verdicts.iter().all(|verdict| verdict.contains(words)), "not {words:?}: {verdicts:#?}");
}
