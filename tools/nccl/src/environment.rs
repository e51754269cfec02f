//! NCCL's variables for start-up, and the ids and invitations that they make.

use std::time::Duration;

use ringsmith::{Invitation, UniqueId};
use ringsmith_runtime::internal::{interfaces, timeout_from_env};
use sha2::{Digest, Sha256};

use crate::abi::Id;
use crate::failure::{Failure, Outcome};

pub(crate) const FALLBACK: &str = "RINGSMITH_NCCL_FALLBACK";
/// What an id of ours starts with.
const TAG: &[u8] = b"ringsmith id 1\0\0";

/// One that is empty counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|it| !it.is_empty())
}

/// What `NCCL_COMM_BLOCKING` says, which counts for more than a configuration.
pub(crate) fn forced_blocking() -> Option<bool> {
    match variable("NCCL_COMM_BLOCKING")?.as_str() {
        "0" => Some(false),
        "1" => Some(true),
        _ignored_as_in_nccl => None,
    }
}

/// The names of those that `NCCL_SOCKET_IFNAME` allows, if it is set.
fn socket_interfaces() -> Outcome<Option<Vec<String>>> {
    let Some(filter) = variable("NCCL_SOCKET_IFNAME") else { return Ok(None) };
    let mut names = Vec::from_iter(interfaces()?.into_iter().map(|(name, _)| name));
    names.sort();
    names.dedup();
    let known = names.join(", ");
    names.retain(|name| allows(&filter, name));
    if names.is_empty() {
        let message = format!("NCCL_SOCKET_IFNAME is {filter:?}, but this host has {known}");
        return Err(Failure::usage(message));
    }
    Ok(Some(names))
}

fn allows(filter: &str, name: &str) -> bool {
    let (excludes, list) = filter.strip_prefix('^').map_or((false, filter), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    // An entry may have a port after a colon.
    let entries = list.split(',').filter_map(|entry| entry.split(':').next()).map(str::trim);
    let matches = |entry| if is_exact { name == entry } else { name.starts_with(entry) };
    entries.filter(|entry| !entry.is_empty()).any(matches) != excludes
}

/// Where the ranks of a new communicator meet.
#[derive(Clone)]
pub(crate) struct Meeting {
    pub(crate) id: UniqueId,
    /// Where rank 0 listens, if `NCCL_COMM_ID` says.
    port: Option<(String, u16)>,
}

impl Meeting {
    pub(crate) fn at(id: UniqueId) -> Self {
        Self { id, port: None }
    }

    /// A new one, for ranks on any hosts.
    pub(crate) fn anywhere() -> Outcome<Self> {
        let names = socket_interfaces()?;
        Ok(Self::at(names.map_or_else(UniqueId::new, |names| UniqueId::on_interfaces(&names))?))
    }

    /// A new one for the ranks of this process, which opens no port.
    pub(crate) fn here() -> Outcome<Self> {
        Ok(Self::at(UniqueId::on_interfaces(&[""; 0])?))
    }

    /// The one that `NCCL_COMM_ID` gives every process, if it is set.
    pub(crate) fn agreed() -> Outcome<Option<Self>> {
        let Some(address) = variable("NCCL_COMM_ID") else { return Ok(None) };
        let port = address.rsplit_once(':').and_then(|(host, port)| {
            Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
        });
        let refusal = || Failure::argument(format!("NCCL_COMM_ID is HOST:PORT, not {address:?}"));
        let port =
            port.filter(|(host, port)| !host.is_empty() && *port != 0).ok_or_else(refusal)?;
        let key = variable("RINGSMITH_JOB_KEY").unwrap_or_default();
        let id = UniqueId::from_bytes(Sha256::digest(format!("{} {key}", port.1)).into());
        Ok(Some(Self { id, port: Some(port) }))
    }

    pub(crate) fn to_id(&self) -> Id {
        let mut bytes = [0; _];
        bytes[..TAG.len() + size_of::<UniqueId>()]
            .copy_from_slice(&[TAG, &self.id.to_bytes()].concat());
        Id(bytes)
    }

    pub(crate) fn from_id(Id(bytes): &Id) -> Outcome<Self> {
        let own = bytes.strip_prefix(TAG).and_then(<[u8]>::first_chunk).ok_or_else(|| {
            Failure::argument(format!(
                "the id is not from this library's ncclGetUniqueId: every rank must load it, and all \
                 or none must set {FALLBACK}"
            ))
        })?;
        Ok(Self::at(UniqueId::from_bytes(*own)))
    }

    /// As in NCCL, it has no time-out unless one is set.
    pub(crate) fn invitation(&self, rank: usize, ranks: usize) -> Outcome<Invitation> {
        let invitation = Invitation::new(self.id, rank, ranks)
            .with_timeout(timeout_from_env()?.unwrap_or(Duration::MAX))
            .with_socket_interfaces(socket_interfaces()?.unwrap_or_default());
        Ok(self.port.iter().fold(invitation, |it, (host, port)| it.with_rendezvous(host, *port)))
    }
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn interfaces_are_chosen_by_prefix_or_name_or_ruled_out() {
        let cases = [
            ("eth", "eth0 eth1 eth10"),
            ("=eth1", "eth1"),
            ("ib, lo:7", "lo ib0"),
            ("^eth,lo,", "ib0"),
            ("^=eth1,lo", "eth0 eth10 ib0"),
        ];
        for (filter, expected) in cases {
            let all = ["lo", "eth0", "eth1", "eth10", "ib0"].into_iter();
            assert_eq!(Vec::from_iter(all.filter(|name| allows(filter, name))).join(" "), expected);
        }
    }
}
