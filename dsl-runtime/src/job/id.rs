//! The id by which the ranks of a new communicator find and recognise each other.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ringsmith_compiler::Error;

use super::{interfaces, secret};
use crate::trying::Trying;

// An id with an address has a tag, random bytes, the port and the IP address, and is random from there
// on. The first 16 bytes are always its name, and the rest its secret: of that, an IPv6 address leaves
// 80 random bits. Neither tag can begin UTF-8 text, since programs may make ids of their own.
const IPV4_TAG: &[u8] = b"\xf9\x04ring";
const IPV4_PORT_AT: usize = 10;
const IPV6_TAG: &[u8] = b"\xf9\x06";
const IPV6_PORT_AT: usize = 4;

/// Names a communicator that is yet to be made. Any process makes it, and gives it to the ranks.
///
/// It carries its maker's address, through which ranks on different hosts find each other. The maker
/// need not be a rank, but must then run until all have joined. Ranks of one host do not need it.
///
/// It also has a secret: whoever knows that can join, though on rank 0's host only as the same user. Its
/// `Display` and `FromStr` forms are 64 hexadecimal digits, and its `Debug` form leaves out the secret.
///
/// ```
/// use ringsmith::{Calls, HostCommunicator, UniqueId};
///
/// let id = UniqueId::new()?;
/// let text = id.to_string(); // for another process, which a thread stands in for
/// let other = std::thread::spawn(move || HostCommunicator::from_rank(text.parse()?, 1, 2)?.barrier());
/// HostCommunicator::from_rank(id, 0, 2)?.barrier()?;
/// other.join().unwrap()?;
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UniqueId([u8; 32]);

impl UniqueId {
    /// A random one, for ranks that know already where the others are.
    pub(crate) fn unaddressed() -> Result<Self, Error> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).trying("draw random numbers")?;
        // So it never has a tag.
        bytes[0] &= 0x7f;
        Ok(Self(bytes))
    }

    /// For sending to the other ranks.
    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub(super) fn with_maker(mut self, maker: SocketAddr) -> Self {
        let (tag, port_at, ip) = match maker.ip() {
            IpAddr::V4(ip) => (IPV4_TAG, IPV4_PORT_AT, ip.octets().to_vec()),
            IpAddr::V6(ip) => (IPV6_TAG, IPV6_PORT_AT, ip.octets().to_vec()),
        };
        self.0[..tag.len()].copy_from_slice(tag);
        self.0[port_at..][..2].copy_from_slice(&maker.port().to_be_bytes());
        self.0[port_at + 2..][..ip.len()].copy_from_slice(&ip);
        self
    }

    /// Where its maker's directory is, if it has an address.
    pub(super) fn maker(&self) -> Option<SocketAddr> {
        let (port, ip) = if self.0.starts_with(IPV4_TAG) {
            let (port, rest) = self.0[IPV4_PORT_AT..].split_first_chunk()?;
            (port, IpAddr::from(*rest.first_chunk::<4>()?))
        } else if self.0.starts_with(IPV6_TAG) {
            let (port, rest) = self.0[IPV6_PORT_AT..].split_first_chunk()?;
            (port, IpAddr::from(*rest.first_chunk::<16>()?))
        } else {
            return None;
        };
        interfaces::is_routable(ip).then(|| SocketAddr::new(ip, u16::from_be_bytes(*port)))
    }

    /// The one with this name, and a secret that only those can work out who know the `old` one. This
    /// one can then be sent in the clear.
    pub(super) fn derived_from(mut self, old: &[u8]) -> Self {
        let digest = secret::derive(old, "id", &[&self.0]);
        self.0[16..].copy_from_slice(&digest[..16]);
        self
    }

    /// The half that anyone can see.
    pub(super) fn name_bytes(&self) -> &[u8] {
        &self.0[..16]
    }

    pub(super) fn name(&self) -> String {
        hex::encode(self.name_bytes())
    }

    pub(super) fn secret(&self) -> &[u8] {
        &self.0[16..]
    }

    /// What the job's frames start with.
    pub(super) fn token(&self) -> u64 {
        bytemuck::pod_read_unaligned(&secret::derive(self.secret(), "frames", &[])[..8])
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UniqueId({}…)", self.name())
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = hex::FromHex::from_hex(text.trim());
        bytes.map(Self).map_err(|_| Error::invalid("a unique id is 64 hexadecimal digits"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_the_text_and_leaves_a_secret() {
        for (maker, random_bytes) in [("192.0.2.7:40000", 16), ("[2001:db8::7]:40000", 10)] {
            let (plain, maker) = (UniqueId::from_bytes([0x55; 32]), maker.parse().unwrap());
            let id: UniqueId = plain.with_maker(maker).to_string().parse().unwrap();
            assert_eq!(id.maker(), Some(maker));
            assert_eq!(id.secret().iter().filter(|&&byte| byte == 0x55).count(), random_bytes);
        }
    }

    #[test]
    fn an_id_of_other_bytes_has_no_address() {
        assert!((0..=255).all(|byte| UniqueId::from_bytes([byte; 32]).maker().is_none()));
        for maker in ["127.0.0.1:1", "0.0.0.0:1", "224.0.0.1:1", "[::1]:1", "[fe80::1]:1"] {
            let id = UniqueId::unaddressed().unwrap().with_maker(maker.parse().unwrap());
            assert_eq!(id.maker(), None);
        }
    }
}
