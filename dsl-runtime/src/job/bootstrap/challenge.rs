//! Both ends of a connection prove that they know a secret, without sending it.
//!
//! After a client's request, the server sends a nonce. The client answers with a nonce of its own and
//! an HMAC of all three, and the server with another HMAC of them.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use ringsmith_compiler::Error;

use super::connection::{Connection, Received, watch};
use super::message::{Message, Nonce};
use crate::job::secret;
use crate::trying::Trying;

/// Of more challenges than this, those are dropped that have had no answer for so long.
const MOST_OPEN: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);

fn new_nonce() -> Result<Nonce, Error> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).trying("draw random numbers").map(|()| nonce)
}

/// Sends `request`, and returns whether the server has admitted it and knows the secret too. An error
/// is the server's refusal, or that of `keep_waiting`.
pub(super) fn introduce(
    connection: &Connection,
    (request, descriptors): (&Message, &[BorrowedFd<'_>]),
    secret: &[u8],
    keep_waiting: impl Fn() -> Result<(), Error>,
) -> Result<bool, Error> {
    let ask = |message: &Message, descriptors| {
        // If the server has gone, the read says so.
        let _ = connection.send(message, descriptors);
        loop {
            match connection.receive() {
                Received::Message(Message::Refusal(error), _) => return Err(error),
                Received::Message(answer, _) => return Ok(Some(answer)),
                Received::Closed => return Ok(None),
                Received::Nothing => keep_waiting()?,
            }
            watch([connection.as_fd()]);
        }
    };
    let Some(Message::Challenge(theirs)) = ask(request, descriptors)? else { return Ok(false) };
    let own = new_nonce()?;
    let transcript = [&request.encode()[..], &theirs, &own];
    let answer = ask(&Message::Proof(own, secret::derive(secret, "client", &transcript)), &[])?;
    Ok(matches!(answer, Some(Message::Admission(digest))
        if secret::verify(secret, "server", &transcript, &digest)))
}

/// The first message on a connection.
pub(in crate::job) struct Request {
    pub(in crate::job) connection: Connection,
    pub(in crate::job) message: Message,
    pub(in crate::job) descriptors: Vec<OwnedFd>,
}

/// A server's challenges that have yet to be answered, oldest first.
#[derive(Default)]
pub(super) struct Challenges(VecDeque<Challenge>);

struct Challenge {
    request: Request,
    secret: Vec<u8>,
    nonce: Nonce,
    sent_at: Instant,
}

impl Challenges {
    pub(super) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|challenge| challenge.request.connection.as_fd())
    }

    pub(super) fn send(&mut self, request: Request, secret: &[u8]) -> Result<(), Error> {
        let (nonce, secret) = (new_nonce()?, secret.to_vec());
        if request.connection.send(&Message::Challenge(nonce), &[]).is_ok() {
            self.0.push_back(Challenge { request, secret, nonce, sent_at: Instant::now() });
        }
        Ok(())
    }

    /// Hands over the requests whose senders have answered, each with whether it knows the secret.
    pub(super) fn answered(&mut self) -> Vec<(Request, bool)> {
        let (mut answered, is_crowded) = (Vec::new(), self.0.len() > MOST_OPEN);
        for challenge in std::mem::take(&mut self.0) {
            match challenge.request.connection.receive() {
                Received::Nothing if is_crowded && challenge.sent_at.elapsed() > PATIENCE => {}
                Received::Nothing => self.0.push_back(challenge),
                Received::Message(Message::Proof(theirs, digest), _) => {
                    let Challenge { request, secret, nonce, .. } = challenge;
                    let transcript = [&request.message.encode()[..], &nonce, &theirs];
                    let is_member = secret::verify(&secret, "client", &transcript, &digest);
                    let admission =
                        Message::Admission(secret::derive(&secret, "server", &transcript));
                    if !is_member || request.connection.send(&admission, &[]).is_ok() {
                        answered.push((request, is_member));
                    }
                }
                Received::Message(..) | Received::Closed => {}
            }
        }
        answered
    }
}
