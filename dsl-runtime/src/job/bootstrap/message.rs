//! The messages of a handshake.
//!
//! Every release must keep the bytes of `Hello`, `Refusal`, and the three messages each of a challenge
//! and of the directory: with those, two that differ find out.

use std::net::SocketAddr;

use ringsmith_compiler::Error;

use crate::fabric::RailAddresses;
use crate::job::process::ProcessId;
use crate::job::rank_map::Location;
use crate::job::secret::Digest;
use crate::job::wire::{decode_error, encode_error};
use crate::job::{MAX_RANKS, UniqueId};

/// The locations of all ranks fit.
pub(super) const MAX_MESSAGE_BYTES: usize = 4 * MAX_RANKS + 64;
/// Other releases read no more.
const MAX_REFUSAL_BYTES: usize = 2048;
/// In one message.
pub(super) const MAX_ADDRESSES: usize = (MAX_MESSAGE_BYTES - 1) / size_of::<RailAddresses>();

pub(super) type Nonce = [u8; 32];

#[derive(Debug)]
pub(in crate::job) enum Message {
    /// From a rank to rank 0, with a descriptor for its process. `build` names version and backend.
    Hello {
        rank: u32,
        ranks: u32,
        process: ProcessId,
        build: String,
        host: String,
    },
    /// The steps of a [challenge](super::challenge).
    Challenge(Nonce),
    Proof(Nonce, Digest),
    Admission(Digest),
    /// From the first rank of a host: the ids of the host's next processes, with their descriptors.
    Processes(Vec<ProcessId>),
    /// Then which of those each of the host's ranks is in, with its shared memory.
    Memory(Vec<u16>),
    /// From a rank that has taken all that.
    Ready,
    /// From rank 0, if the job needs the network: what its new id is derived from, and where each rank is.
    Locations(UniqueId, Vec<Location>),
    /// Each step of the [probe](super::probe).
    Sockets(Vec<SocketAddr>),
    /// A rank's own, after that. Then rank 0 passes on all of them, by rank.
    Addresses(Vec<RailAddresses>),
    /// Asks a rank of a running job for the descriptor that it offers.
    Fetch {
        rank: u32,
        secret: Vec<u8>,
    },
    /// The answer, with that descriptor.
    Descriptor,
    /// From rank 0 to the maker of the id of this name: where it listens, for as long as this connection
    /// lasts.
    Publish(String, SocketAddr),
    /// Asks the id's maker for that.
    Lookup(String),
    /// The answer, which is `None` until rank 0 has come.
    Entry(Option<SocketAddr>),
    Refusal(Error),
}

impl Message {
    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Hello { rank, ranks, process, build, host } => {
                let (build, host) = (build.as_bytes(), host.as_bytes());
                let numbers =
                    [*rank, *ranks, process[0], process[1], build.len() as u32, host.len() as u32];
                [b"H", bytemuck::cast_slice(&numbers), build, host].concat()
            }
            Self::Challenge(nonce) => [b"N", &nonce[..]].concat(),
            Self::Proof(nonce, digest) => [b"O", &nonce[..], digest].concat(),
            Self::Admission(digest) => [b"K", &digest[..]].concat(),
            Self::Sockets(all) => {
                all.iter().fold("T".to_owned(), |text, it| format!("{text}{it} ")).into()
            }
            Self::Locations(id, locations) => {
                [b"S", &id.to_bytes()[..], bytemuck::cast_slice(locations)].concat()
            }
            Self::Addresses(all) => {
                b"C".iter().chain(all.iter().flat_map(RailAddresses::used_bytes)).copied().collect()
            }
            Self::Fetch { rank, secret } => [b"F", &rank.to_le_bytes()[..], secret].concat(),
            Self::Descriptor => b"D".to_vec(),
            Self::Publish(name, address) => format!("A{name} {address}").into_bytes(),
            Self::Lookup(name) => format!("L{name}").into_bytes(),
            Self::Entry(None) => b"E".to_vec(),
            Self::Entry(Some(address)) => format!("E{address}").into_bytes(),
            Self::Memory(processes) => [b"M", bytemuck::cast_slice(processes)].concat(),
            Self::Ready => b"Y".to_vec(),
            Self::Processes(ids) => [b"P", bytemuck::cast_slice(ids)].concat(),
            Self::Refusal(error) => {
                [&b"R"[..], &encode_error(error, MAX_REFUSAL_BYTES - 1)].concat()
            }
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        Some(match bytes.split_first()? {
            (b'H', rest) => {
                let (numbers, rest) = rest.split_first_chunk::<24>()?;
                let [rank, ranks, number, tag, build, host]: [u32; 6] =
                    bytemuck::pod_read_unaligned(numbers);
                let (build, rest) = rest.split_at_checked(build as usize)?;
                let host = rest.get(..host as usize)?;
                let [build, host] = [build, host].map(|text| String::from_utf8_lossy(text).into());
                Self::Hello { rank, ranks, process: [number, tag], build, host }
            }
            (b'N', nonce) => Self::Challenge(nonce.try_into().ok()?),
            (b'O', rest) => {
                let (&nonce, digest) = rest.split_first_chunk()?;
                Self::Proof(nonce, digest.try_into().ok()?)
            }
            (b'K', digest) => Self::Admission(digest.try_into().ok()?),
            (b'T', text) => {
                let all = str::from_utf8(text).ok()?.split_whitespace().map(str::parse);
                Self::Sockets(all.collect::<Result<_, _>>().ok()?)
            }
            (b'S', rest) => {
                let (&id, locations) = rest.split_first_chunk()?;
                Self::Locations(UniqueId::from_bytes(id), values(locations))
            }
            (b'C', mut rest) => {
                Self::Addresses(std::iter::from_fn(|| RailAddresses::take(&mut rest)).collect())
            }
            (b'F', rest) => {
                let (&rank, secret) = rest.split_first_chunk()?;
                Self::Fetch { rank: u32::from_le_bytes(rank), secret: secret.to_vec() }
            }
            (b'D', []) => Self::Descriptor,
            (b'A', rest) => {
                let (name, address) = str::from_utf8(rest).ok()?.split_once(' ')?;
                Self::Publish(name.to_owned(), address.parse().ok()?)
            }
            (b'L', name) => Self::Lookup(str::from_utf8(name).ok()?.to_owned()),
            (b'E', []) => Self::Entry(None),
            (b'E', text) => Self::Entry(Some(str::from_utf8(text).ok()?.parse().ok()?)),
            (b'M', rest) => Self::Memory(values(rest)),
            (b'Y', []) => Self::Ready,
            (b'P', rest) => Self::Processes(values(rest)),
            (b'R', rest) => Self::Refusal(decode_error(rest)),
            _ => return None,
        })
    }
}

fn values<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}
