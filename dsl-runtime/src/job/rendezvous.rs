//! Where the ranks of a job meet.

use super::UniqueId;

/// Where rank 0 is found.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rendezvous {
    /// At the socket of this name.
    Named(String),
    /// At the socket of this id's name or, from another host, at a port that the id's maker knows.
    Id(UniqueId),
    /// At a socket whose name it tells to whoever connects here.
    Port(Port),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Port {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) hosts: Hosts,
}

/// How many the launcher says that the job has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hosts {
    One,
    Several,
    Unknown,
}
