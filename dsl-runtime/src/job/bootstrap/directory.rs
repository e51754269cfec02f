//! The directory that an id's maker keeps, where ranks on other hosts learn the address of rank 0.
//!
//! A process has one thread and one port for all its ids. An entry lasts as long as the connection of
//! the rank 0 that published it, so an id that is never used holds no socket.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};

use super::challenge::{Challenges, Request};
use super::connection::{Connection, Received, TICK, wait_for_news};
use super::listener::LocalListener;
use super::lookup::socket_name;
use super::message::Message;
use super::port::PortListener;
use crate::job::rendezvous::Hosts;
use crate::job::variables::Variables;
use crate::job::{UniqueId, interfaces};
use crate::trying::Trying;

/// A directory forgets all but so many of its latest ids. Those with an IPv6 address have only 65,536
/// names to draw from.
const MAX_IDS: usize = 16_384;
/// After so much quiet, connections that have said nothing are closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// One for each address that this process has put in an id.
static DIRECTORIES: Mutex<Vec<Directory>> = Mutex::new(Vec::new());

/// Oldest first.
type Issued = Mutex<VecDeque<UniqueId>>;

struct Directory {
    /// A forked child inherits this value, but not the thread.
    process: u32,
    address: SocketAddr,
    issued: Arc<Issued>,
}

/// The directory's thread.
struct Server {
    local: LocalListener,
    port: PortListener,
    issued: Arc<Issued>,
    challenges: Challenges,
    entries: Vec<Entry>,
}

/// Where the rank 0 of an id listens.
struct Entry {
    name: String,
    address: SocketAddr,
    publisher: Connection,
}

impl UniqueId {
    /// A new one. The first opens a TCP port and starts a thread, which serve all the ids of this
    /// process until it ends.
    ///
    /// The port is on the interface that `RINGSMITH_INTERFACE` names, or else on that of the default
    /// route. If that is `lo`, or there is no network, nothing is opened and the id serves one host.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the host has no interface of that name or address. `System` if no port can
    /// be opened there, or if the operating system has no random numbers to give.
    pub fn new() -> Result<Self, Error> {
        issue_id(|_| true)
    }

    /// The same, but unless `RINGSMITH_INTERFACE` is set, the port is on one of these interfaces.
    pub fn on_interfaces(names: &[impl AsRef<str>]) -> Result<Self, Error> {
        issue_id(|name| names.iter().any(|it| it.as_ref() == name))
    }
}

/// With the address of this process's directory, unless the host has no network.
fn issue_id(allowed: impl Fn(&str) -> bool) -> Result<UniqueId, Error> {
    let wanted = Variables::OF_PROCESS.text("RINGSMITH_INTERFACE");
    let mut directories = lock(&DIRECTORIES);
    let found = interfaces::routable_addresses(wanted.as_deref(), allowed).and_then(|candidates| {
        let mut outcome = Ok(None);
        for ip in candidates {
            outcome = find_or_start(&mut directories, ip).map(Some);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    });
    match found {
        Ok(Some(index)) => directories[index].issue(),
        Ok(None) => UniqueId::unaddressed(),
        Err(error) if wanted.is_some() => Err(error),
        Err(error) => {
            tracing::warn!(%error, "an id has no address, and so serves only one host");
            UniqueId::unaddressed()
        }
    }
}

fn find_or_start(directories: &mut Vec<Directory>, ip: IpAddr) -> Result<usize, Error> {
    let is_running = |it: &Directory| it.process == std::process::id() && it.address.ip() == ip;
    if let Some(index) = directories.iter().position(is_running) {
        return Ok(index);
    }
    directories.push(Directory::start(ip)?);
    Ok(directories.len() - 1)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Directory {
    fn start(ip: IpAddr) -> Result<Self, Error> {
        let (socket, address) = super::port::bind_any(ip)?;
        let (name, issued) = (socket_name(address), Arc::<Issued>::default());
        let server = Server {
            local: LocalListener::bind(&name)?,
            port: PortListener::new(socket, Hosts::Several, &name)?,
            issued: issued.clone(),
            challenges: Challenges::default(),
            entries: Vec::new(),
        };
        let thread = std::thread::Builder::new().name("ringsmith-ids".into());
        thread.spawn(|| server.run()).trying("start a thread")?;
        tracing::info!(%address, "listening for the ranks of this process's ids");
        Ok(Self { process: std::process::id(), address, issued })
    }

    fn issue(&self) -> Result<UniqueId, Error> {
        let mut issued = lock(&self.issued);
        let id = loop {
            let id = UniqueId::unaddressed()?.with_maker(self.address);
            if !issued.iter().any(|other| other.name_bytes() == id.name_bytes()) {
                break id;
            }
        };
        if issued.len() == MAX_IDS {
            issued.pop_front();
        }
        issued.push_back(id);
        Ok(id)
    }
}

impl Server {
    fn run(mut self) {
        loop {
            let publishers = self.entries.iter().map(|entry| entry.publisher.as_fd());
            let sockets = self.local.sockets().chain([self.port.listener.as_fd()]);
            if !wait_for_news(
                sockets.chain(self.challenges.sockets()).chain(publishers),
                IDLE_TIMEOUT,
            ) {
                self.local.close_pending();
                self.challenges = Challenges::default();
            }
            // A rank that there is no descriptor for asks again.
            let _ = self.local.accept();
            self.local.adopt(self.port.answer().unwrap_or_default());
            let (requests, answered) = (self.local.requests(), self.challenges.answered());
            // Only now, so that an id's last job has gone before its next one is heard.
            self.entries.retain(|entry| matches!(entry.publisher.receive(), Received::Nothing));
            if requests.is_empty() && answered.is_empty() {
                // A connection that cannot be accepted would end the next wait at once.
                std::thread::sleep(TICK);
            }
            requests.into_iter().for_each(|request| self.challenge(request));
            let proven = answered.into_iter().filter(|&(_, knows_the_id)| knows_the_id);
            proven.for_each(|(request, _)| self.serve(request));
        }
    }

    /// It closes the connection of anyone who names none of its ids.
    fn challenge(&mut self, request: Request) {
        let (Message::Publish(name, _) | Message::Lookup(name)) = &request.message else { return };
        let name = hex::decode(name).unwrap_or_default();
        let id = lock(&self.issued).iter().rfind(|id| id.name_bytes() == name).copied();
        // A rank that gets no challenge asks again.
        let _ = id.map(|id| self.challenges.send(request, id.secret()));
    }

    fn serve(&mut self, Request { connection, message, .. }: Request) {
        let (Message::Publish(name, _) | Message::Lookup(name)) = &message else { return };
        let known = self.entries.iter().find(|it| it.name == *name).map(|entry| entry.address);
        let answer = match (message, known) {
            (Message::Publish(..), Some(other)) => {
                let message = format!("a process at {} is already rank 0 of this job", other.ip());
                Message::Refusal(Error::new(ErrorKind::Mismatch, message))
            }
            (Message::Publish(name, address), None) => {
                return self.entries.push(Entry { name, address, publisher: connection });
            }
            _ => Message::Entry(known),
        };
        // One that has gone needs no answer.
        let _ = connection.send(&answer, &[]);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::job::bootstrap::challenge::introduce;
    use crate::job::bootstrap::watch;

    fn ask(directory: &Directory, id: UniqueId, request: Message) -> Connection {
        let connection = Connection::to_local(&socket_name(directory.address), 0).unwrap().unwrap();
        introduce(&connection, (&request, &[]), id.secret(), || Ok(())).map(|_| connection).unwrap()
    }

    /// `None` if the directory hangs up.
    fn answer(connection: Connection) -> Option<Message> {
        loop {
            match connection.receive() {
                Received::Message(message, _) => return Some(message),
                Received::Closed => return None,
                Received::Nothing => watch([connection.as_fd()]),
            }
        }
    }

    #[test]
    fn an_entry_is_for_those_who_have_its_id_and_goes_with_its_publisher() {
        let directory = Directory::start(Ipv4Addr::LOCALHOST.into()).unwrap();
        let [id, other] = [(); 2].map(|()| directory.issue().unwrap());
        let (address, mut forged) = (directory.address, id.to_bytes());
        forged[31] ^= 1;
        let look_up =
            |id: UniqueId| format!("{:?}", answer(ask(&directory, id, Message::Lookup(id.name()))));

        let publisher = ask(&directory, id, Message::Publish(id.name(), address));
        assert_eq!(look_up(id), format!("Some(Entry(Some({address})))"));
        assert_eq!(look_up(other), "Some(Entry(None))");
        assert_eq!(look_up(UniqueId::from_bytes(forged)), "None");
        let second = answer(ask(&directory, id, Message::Publish(id.name(), address)));
        assert!(format!("{second:?}").contains("is already rank 0"), "{second:?}");
        drop(publisher);
        assert_eq!(look_up(id), "Some(Entry(None))");
    }

    #[test]
    fn only_the_latest_ids_are_kept() {
        let address = "[2001:db8::1]:9".parse().unwrap();
        let directory = Directory { process: 0, address, issued: Arc::default() };
        let ids = Vec::from_iter((0..=MAX_IDS).map(|_| directory.issue().unwrap()));
        assert!(lock(&directory.issued).iter().eq(&ids[1..]));
        let names = std::collections::HashSet::<_>::from_iter(ids[1..].iter().map(UniqueId::name));
        assert_eq!(names.len(), MAX_IDS);
    }
}
