//! The messages of a meeting, over sockets that keep messages whole and can carry descriptors.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::ProcessId;
use crate::shared::Trying;

/// How often a wait looks at its time-out, or tries again to reach rank 0.
pub(super) const TICK: Duration = Duration::from_millis(10);
pub(super) const MAX_SECRET_BYTES: usize = 512;
/// In one message.
pub(super) const MAX_DESCRIPTORS: usize = 128;
const MAX_MESSAGE_BYTES: usize = 2048;

const KINDS: [ErrorKind; 11] = [
    ErrorKind::Internal,
    ErrorKind::InvalidArgument,
    ErrorKind::InvalidUsage,
    ErrorKind::Unsupported,
    ErrorKind::NoDevice,
    ErrorKind::System,
    ErrorKind::Cuda,
    ErrorKind::Timeout,
    ErrorKind::Aborted,
    ErrorKind::Mismatch,
    ErrorKind::Remote,
];

/// Its kind, its rank and as much of its message as fits in `most` bytes.
pub(super) fn encode_error(error: &Error, most: usize) -> Vec<u8> {
    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0) as u8;
    let (rank, message) = (error.rank().map_or(u16::MAX, |rank| rank as u16), error.to_string());
    [&[kind][..], &rank.to_le_bytes(), &message.as_bytes()[..message.floor_char_boundary(most - 3)]]
        .concat()
}

pub(super) fn decode_error(bytes: &[u8]) -> Error {
    let (&[kind, low, high], message) =
        bytes.split_first_chunk().unwrap_or((&[0, 0xff, 0xff], bytes));
    let kind = KINDS.get(usize::from(kind)).copied().unwrap_or(ErrorKind::Internal);
    let error = Error::new(kind, String::from_utf8_lossy(message));
    match u16::from_le_bytes([low, high]) {
        u16::MAX => error,
        rank => error.blaming(rank.into()),
    }
}

#[derive(Debug)]
pub(super) enum Message {
    /// From a rank to rank 0, with a descriptor for its process. `build` names version and backend.
    Hello {
        rank: u32,
        ranks: u32,
        process: ProcessId,
        build: String,
        secret: Vec<u8>,
    },
    /// From rank 0, with the shared memory.
    Memory,
    /// The ids of the next ranks' processes, with their descriptors.
    Processes(Vec<ProcessId>),
    /// From a rank that has taken all that.
    Ready,
    Refusal(Error),
}

pub(super) enum Received {
    Message(Message, Vec<OwnedFd>),
    Nothing,
    /// The other side has gone, or is not speaking this protocol.
    Closed,
}

impl Message {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Hello { rank, ranks, process, build, secret } => {
                let numbers = [*rank, *ranks, process[0], process[1], build.len() as u32];
                [b"H", bytemuck::cast_slice(&numbers), build.as_bytes(), secret].concat()
            }
            Self::Memory => b"M".to_vec(),
            Self::Ready => b"Y".to_vec(),
            Self::Processes(ids) => [b"P", bytemuck::cast_slice(ids)].concat(),
            Self::Refusal(error) => {
                [&b"R"[..], &encode_error(error, MAX_MESSAGE_BYTES - 1)].concat()
            }
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(match bytes.split_first()? {
            (b'H', rest) => {
                let (numbers, rest) = rest.split_first_chunk::<20>()?;
                let [rank, ranks, number, namespace, length]: [u32; 5] =
                    bytemuck::pod_read_unaligned(numbers);
                let (build, secret) = rest.split_at_checked(length as usize)?;
                let build = String::from_utf8_lossy(build).into_owned();
                Self::Hello {
                    rank,
                    ranks,
                    process: [number, namespace],
                    build,
                    secret: secret.to_vec(),
                }
            }
            (b'M', []) => Self::Memory,
            (b'Y', []) => Self::Ready,
            (b'P', rest) => {
                Self::Processes(rest.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect())
            }
            (b'R', rest) => Self::Refusal(decode_error(rest)),
            _ => return None,
        })
    }

    pub(super) fn send(
        &self,
        socket: &OwnedFd,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        net::sendmsg(socket, &[IoSlice::new(&self.encode())], &mut control, SendFlags::NOSIGNAL)
            .map(drop)
    }
}

pub(super) fn receive(socket: &OwnedFd) -> Received {
    let mut bytes = [0; MAX_MESSAGE_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = match net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    ) {
        Ok(received) => received.bytes,
        Err(Errno::AGAIN | Errno::INTR) => return Received::Nothing,
        Err(_) => return Received::Closed,
    };
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Message::decode(&bytes[..length])
        .map_or(Received::Closed, |message| Received::Message(message, descriptors))
}

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A new socket, and the address of this name. It is abstract, so it leaves no file behind.
pub(super) fn socket(name: &str) -> Result<(OwnedFd, SocketAddrUnix), Error> {
    let address = SocketAddrUnix::new_abstract_name(format!("ringsmith-{name}").as_bytes());
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
    Ok((socket.trying("open a socket")?, address.trying("name a socket")?))
}

pub(super) fn is_same_user(socket: &OwnedFd) -> bool {
    net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Waits up to a tick for any of them to have news.
pub(super) fn watch<'a>(sockets: impl IntoIterator<Item = BorrowedFd<'a>>) {
    let mut watched = Vec::from_iter(
        sockets.into_iter().map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)),
    );
    // Whatever the outcome, the caller looks at them all.
    let _ = rustix::event::poll(&mut watched, TICK.try_into().ok().as_ref());
}
