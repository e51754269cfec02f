//! The id by which the ranks of a new communicator find and recognise each other.

use std::fmt;
use std::str::FromStr;

use ringsmith_compiler::Error;

use crate::trying::Trying;

/// Names a communicator that is yet to be made. One rank makes it, and gives it to the others.
///
/// Half of it is a secret: whoever has it, and runs as the same user, can join. Its `Display` and
/// `FromStr` forms are 64 hexadecimal digits, and its `Debug` form leaves out the secret.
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
    /// A random one.
    ///
    /// # Errors
    ///
    /// `System` if the operating system has no random numbers to give.
    pub fn new() -> Result<Self, Error> {
        Self::unaddressed()
    }

    /// A random one, for ranks that know already where the others are.
    pub(crate) fn unaddressed() -> Result<Self, Error> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).trying("draw random numbers")?;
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

    /// The half that anyone on the host can see.
    pub(super) fn name(&self) -> String {
        hex::encode(&self.0[..16])
    }

    pub(super) fn secret(&self) -> &[u8] {
        &self.0[16..]
    }

    /// What the job's frames start with.
    pub(super) fn token(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0[24..])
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
