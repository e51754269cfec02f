//! Finds out how a job's GPUs are linked, and which NICs are near each.

use std::path::Path;
use std::sync::Arc;

use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_topology::{Architecture, Gpu as Device, Host, describe_host, pci_gpus};

use super::driver::nvml;
use super::gpu::Gpu;
use crate::job::Member;
use crate::policy::{KnownTopology, MOST_ADVISED};

const SYSFS: &str = "/sys";

/// With all its GPUs, in the order of their bus ids.
pub fn describe_this_host() -> Result<Host, Error> {
    let gpus = nvml::gpus(None).or_else(|error| {
        let none = || {
            Error::new(
                ErrorKind::NoDevice,
                format!("this host has no GPU that can be described: {error}"),
            )
        };
        Some(pci_gpus(Path::new(SYSFS))).filter(|gpus| !gpus.is_empty()).ok_or_else(none)
    })?;
    describe_host(Path::new(SYSFS), &gpus)
}

fn bus_id([domain, bus, device]: [u32; 3]) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.0")
}

/// Has the rank send on the rails that are nearest to its GPU.
pub(super) fn prefer_near_rails(member: &Member, gpu: &Gpu) {
    let Some(remote) = member.job().remote() else { return };
    // Its generation matters only to its links.
    let architecture = Architecture::Nvidia { compute_capability: 0 };
    let device = Device { bus_id: bus_id(gpu.pci), architecture, links: Vec::new() };
    if let Ok(host) = describe_host(Path::new(SYSFS), &[device]) {
        remote.network.prefer(&host.nearest_nics(0));
    }
}

/// `None` unless each rank has a GPU of its own, and each host has consecutive ranks and can describe itself.
/// All ranks call this together.
pub(super) fn topology(
    member: &mut Member,
    gpu: &Gpu,
) -> Result<Option<Arc<KnownTopology>>, Error> {
    if !(3..=MOST_ADVISED).contains(&member.ranks()) {
        return Ok(None);
    }
    let (job, places) = (member.job().clone(), member.exchange_value(gpu.pci)?);
    let ranks = Vec::from_iter(member.all_ranks());
    let hosts = Vec::from_iter(ranks.chunk_by(|&one, &next| job.host_of(one) == job.host_of(next)));
    if hosts.len() != job.hosts() {
        return Ok(None);
    }
    let section = hosts.iter().find(|ranks| ranks[0] == job.rank()).map(|ranks| {
        let ids = Vec::from_iter(ranks.iter().map(|rank| bus_id(places[rank.index()])));
        let host = nvml::gpus(Some(&ids)).and_then(|gpus| describe_host(Path::new(SYSFS), &gpus));
        host.inspect_err(|error| tracing::info!(%error, "the topology is not known"))
            .map(|it| it.section())
    });
    let mut own = section.and_then(Result::ok).unwrap_or_default().into_bytes();
    let lengths = member.exchange_value(own.len())?;
    if hosts.iter().any(|ranks| lengths[ranks[0].index()] == 0) {
        return Ok(None);
    }
    own.resize(lengths.into_iter().max().unwrap_or(0), b'\n');
    let all = member.exchange(&own)?;
    let sections =
        hosts.iter().map(|ranks| String::from_utf8_lossy(&all[ranks[0].index()]).into_owned());
    let known = KnownTopology::parse(&Host::file_of(sections));
    tracing::info!(hosts = hosts.len(), is_usable = known.is_ok(), "detected the topology");
    Ok(known.ok())
}
