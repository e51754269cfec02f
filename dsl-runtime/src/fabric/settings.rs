//! How a rank is to use the network.

use std::net::IpAddr;
use std::sync::Arc;

use super::RailScheduler;

/// What a user has chosen, and what start-up has found.
#[derive(Clone)]
pub(crate) struct Settings {
    /// Addresses or interfaces. With none, they are discovered.
    pub(crate) rails: Vec<String>,
    pub(crate) scheduler: Arc<dyn RailScheduler>,
    /// Whether even ranks of one host use the network.
    pub(crate) is_forced: bool,
    /// Unless there are none, discovery takes a TCP provider's rails only from these.
    pub(crate) socket_interfaces: Vec<String>,
    /// This host's addresses that another has tried in vain.
    pub(crate) unreachable: Vec<IpAddr>,
}
