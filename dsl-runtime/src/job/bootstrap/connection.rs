//! A connection between two ranks during start-up, which keeps messages whole.

use std::cell::RefCell;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ringsmith_compiler::Error;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::message::{MAX_MESSAGE_BYTES, Message};
use crate::job::process::peer_of;
use crate::trying::Trying;

/// How often a wait looks at its time-out, or tries again to reach rank 0.
pub(super) const TICK: Duration = Duration::from_millis(10);
/// In one message.
pub(super) const MAX_DESCRIPTORS: usize = 128;
/// For the other side to make room, which it is doing nothing else than.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::job) enum Connection {
    /// It can carry descriptors.
    Local(OwnedFd),
    /// Two bytes of length come before each message. It has what has come of the next one.
    Tcp(TcpStream, RefCell<Vec<u8>>),
}

pub(in crate::job) enum Received {
    Message(Message, Vec<OwnedFd>),
    Nothing,
    /// The other side has gone, or is not speaking this protocol.
    Closed,
}

impl Connection {
    /// To the socket of this name, which is `rank`'s. The inner error is one that may pass: nobody
    /// listens there, or its queue is full.
    pub(in crate::job) fn to_local(name: &str, rank: usize) -> Result<Result<Self, Errno>, Error> {
        let (socket, address) = socket(name)?;
        match net::connect(&socket, &address) {
            Ok(()) if is_same_user(&socket) => Ok(Ok(Self::Local(socket))),
            Ok(()) => Err(Errno::ACCESS)
                .trying(&format!("join a job whose rank {rank} belongs to another user")),
            Err(error @ (Errno::CONNREFUSED | Errno::AGAIN | Errno::INTR)) => Ok(Err(error)),
            Err(error) => Err(error).trying(&format!("reach rank {rank}")),
        }
    }

    pub(super) fn over_tcp(stream: TcpStream) -> Result<Self, Error> {
        stream
            .set_nonblocking(true)
            .and_then(|()| stream.set_nodelay(true))
            .trying("set up a socket")?;
        Ok(Self::Tcp(stream, RefCell::default()))
    }

    /// That of this end, over TCP.
    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        match self {
            Self::Local(_) => None,
            Self::Tcp(stream, _) => stream.local_addr().ok().map(|address| address.ip()),
        }
    }

    pub(in crate::job) fn send(
        &self,
        message: &Message,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let (mut control, mut bytes) = (SendAncillaryBuffer::new(&mut space), message.encode());
        if let Self::Tcp(..) = self {
            bytes.splice(..0, (bytes.len() as u16).to_le_bytes());
        } else if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match net::sendmsg(self, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::AGAIN) => {
                    let mut watched = [PollFd::new(self, PollFlags::OUT)];
                    if rustix::event::poll(&mut watched, SEND_TIMEOUT.try_into().ok().as_ref())
                        == Ok(0)
                    {
                        return Err(Errno::TIMEDOUT);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(in crate::job) fn receive(&self) -> Received {
        let received = match self {
            // Linux can report the end before a message that was sent just ahead of it.
            Self::Local(socket) => match receive_with_descriptors(socket) {
                Ok((None, _)) if has_hung_up(socket) => receive_with_descriptors(socket),
                other => other,
            },
            Self::Tcp(stream, begun) => {
                receive_with_length(stream, &mut begun.borrow_mut()).map(|it| (it, Vec::new()))
            }
        };
        match received {
            Ok((Some(message), descriptors)) => Received::Message(message, descriptors),
            Err(Errno::AGAIN | Errno::INTR) => Received::Nothing,
            _ => Received::Closed,
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Local(socket) => socket.as_fd(),
            Self::Tcp(stream, _) => stream.as_fd(),
        }
    }
}

fn has_hung_up(socket: &OwnedFd) -> bool {
    poll([socket.as_fd()], Duration::ZERO)[0].revents().contains(PollFlags::HUP)
}

fn receive_with_descriptors(socket: &OwnedFd) -> Result<(Option<Message>, Vec<OwnedFd>), Errno> {
    let mut bytes = [0; MAX_MESSAGE_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let place = &mut [IoSliceMut::new(&mut bytes)];
    let length = net::recvmsg(socket, place, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok((Message::decode(&bytes[..length]), descriptors))
}

/// It reads no further than the message, so the socket says whether there is another.
fn receive_with_length(stream: &TcpStream, begun: &mut Vec<u8>) -> Result<Option<Message>, Errno> {
    let mut bytes = [0; MAX_MESSAGE_BYTES];
    loop {
        let end =
            2 + begun.first_chunk().map_or(0, |&length| usize::from(u16::from_le_bytes(length)));
        if begun.len() == end {
            return Ok(Message::decode(&std::mem::take(begun)[2..]));
        }
        let room = bytes.get_mut(..end - begun.len()).ok_or(Errno::MSGSIZE)?;
        match rustix::io::read(stream, room)? {
            0 => return Ok(None),
            read => begun.extend_from_slice(&bytes[..read]),
        }
    }
}

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A new socket, and the address of this name. It is abstract, so it leaves no file behind.
pub(super) fn socket(name: &str) -> Result<(OwnedFd, SocketAddrUnix), Error> {
    let address = SocketAddrUnix::new_abstract_name(format!("ringsmith-{name}").as_bytes());
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
    Ok((socket.trying("open a socket")?, address.trying("name a socket")?))
}

pub(super) fn is_same_user(socket: &OwnedFd) -> bool {
    peer_of(socket.as_raw_fd()).is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

/// Waits up to a tick for any of them to have news.
pub(in crate::job) fn watch<'a>(sockets: impl IntoIterator<Item = BorrowedFd<'a>>) {
    poll(sockets, TICK);
}

/// Returns whether any of them has some.
pub(super) fn wait_for_news<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    longest: Duration,
) -> bool {
    poll(sockets, longest).iter().any(|socket| !socket.revents().is_empty())
}

/// The place of the first that has something to read, or has been closed.
pub(super) fn first_with_news<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
) -> Option<usize> {
    poll(sockets, Duration::ZERO).iter().position(|socket| !socket.revents().is_empty())
}

fn poll<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    longest: Duration,
) -> Vec<PollFd<'a>> {
    let watch = |socket| PollFd::from_borrowed_fd(socket, PollFlags::IN);
    let mut watched = Vec::from_iter(sockets.into_iter().map(watch));
    // If this fails, none has news, and the caller comes back.
    let _ = rustix::event::poll(&mut watched, longest.try_into().ok().as_ref());
    watched
}
