//! A rank of another release, played by the bytes that every release must keep.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use ringsmith_compiler::ErrorKind;
use rustix::net;

use super::connection::{self, Connection, TICK};
use super::message::Message;
use crate::job::{Invitation, Origin, UniqueId};

/// Rank 1 of 2, process 3 in namespace 4, the lengths of the two texts, and a secret of sevens.
const HELLO: &[u8] = b"H\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\x1c\0\0\0\x01\0\0\0\
    Ringsmith 99.0.0 on the hostb\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07";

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
    let mut bytes = UniqueId::new().unwrap().to_bytes();
    bytes[16..].fill(7);
    let id = UniqueId::from_bytes(bytes);
    let invitation = Invitation::new(id, 0, 2).with_timeout(Duration::from_secs(60));
    let first = std::thread::spawn(move || {
        super::run(&invitation, Origin::Invitation, "the host", &|| Ok(())).err()
    });
    let hello = Message::decode(HELLO).unwrap();
    assert_eq!(hello.encode(), HELLO);
    let other = Connection::Local(connect(&id.name()));
    // Any descriptor stands for its process.
    other.send(&hello, &[other.as_fd()]).unwrap();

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
