//! Where the ranks of a job meet.

use super::UniqueId;
use crate::fingerprint::fingerprint;

/// Where rank 0 is found.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rendezvous {
    /// At the socket of this name.
    Named(String),
    /// At the socket of this id's name or, from another host, at a port that the id's maker knows.
    Id(UniqueId),
    /// At this port or, from its own host, at a socket that is named after it.
    Port(Port),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Port {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) hosts: Hosts,
    /// What tells apart jobs that have been given the same port. It is no secret.
    pub(super) job: String,
}

impl Port {
    pub(super) fn socket_name(&self) -> String {
        format!("{}{:016x}", self.job_name(), fingerprint(&self.host))
    }

    /// Whether a socket's name is that of this job, however its host is spelt.
    pub(super) fn is_of_same_job(&self, socket_name: &str) -> bool {
        socket_name.starts_with(&self.job_name())
    }

    fn job_name(&self) -> String {
        let user = rustix::process::geteuid().as_raw();
        format!("{:016x}-", fingerprint(format!("{} {} {user}", self.port, self.job)))
    }
}

/// How many the launcher says that the job has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hosts {
    One,
    Several,
    Unknown,
}
