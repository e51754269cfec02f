//! Handshakes with a rank of another release, and with a server that lacks the secret.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use ringsmith_compiler::ErrorKind;
use rustix::net;

use super::Start;
use super::challenge::introduce;
use super::connection::{self, Connection, Received, TICK, watch};
use super::message::Message;
use crate::job::{Invitation, UniqueId};

/// Rank 1 of 2, process 3 with the tag 4, and the lengths of the two texts.
const HELLO: &[u8] = b"H\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\x1c\0\0\0\x01\0\0\0\
    Ringsmith 99.0.0 on the hostb";

fn connect(name: &str) -> OwnedFd {
    let attempt = |_| {
        std::thread::sleep(TICK);
        let (socket, address) = connection::socket(name).unwrap();
        net::connect(&socket, &address).ok().map(|()| socket)
    };
    (0..6000).find_map(attempt).expect("rank 0 never listened")
}

#[test]
fn a_rank_of_another_release_is_refused_and_both_are_told_why() {
    let id = UniqueId::new().unwrap();
    let invitation = Invitation::new(id, 0, 2).with_timeout(Duration::from_secs(60));
    let first = std::thread::spawn(move || {
        super::run(&invitation, Start::Invitation, "the host", &|| Ok(())).err()
    });
    let hello = Message::decode(HELLO).unwrap();
    assert_eq!(hello.encode(), HELLO);
    let other = Connection::Local(connect(&id.name()));
    // Any descriptor stands for its process.
    assert!(introduce(&other, (&hello, &[other.as_fd()]), id.secret(), || Ok(())).unwrap());

    let version = env!("CARGO_PKG_VERSION");
    let expected = format!(
        "rank 1 runs Ringsmith 99.0.0 on the host, but rank 0 runs Ringsmith {version} on the host"
    );
    let error = first.join().unwrap().unwrap();
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::Mismatch, expected.clone()));
    let mut answer = [0; 256];
    let length = rustix::io::read(&other, &mut answer).unwrap();
    assert_eq!(answer[..length], [b"R\x09\x01\0", expected.as_bytes()].concat());
}

#[test]
fn a_server_that_does_not_know_the_secret_is_not_trusted() {
    let pair = net::socketpair(
        net::AddressFamily::UNIX,
        net::SocketType::SEQPACKET,
        connection::FLAGS,
        None,
    );
    let [client, server] = <[_; 2]>::from(pair.unwrap()).map(Connection::Local);
    let impostor = std::thread::spawn(move || {
        let next = || loop {
            match server.receive() {
                Received::Message(message, _) => return message,
                _ => watch([server.as_fd()]),
            }
        };
        next();
        server.send(&Message::Challenge([0; 32]), &[]).unwrap();
        // The best that it has is the client's own proof.
        let Message::Proof(_, digest) = next() else { panic!("no proof") };
        server.send(&Message::Admission(digest), &[]).unwrap();
        server
    });
    let hello = Message::decode(HELLO).unwrap();
    assert!(!introduce(&client, (&hello, &[]), b"secret", || Ok(())).unwrap());
    impostor.join().unwrap();
}
