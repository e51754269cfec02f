//! A framework's key-value store, as a place for ranks to meet.

use ringsmith_compiler::Error;

/// Keys and values that all ranks of a new communicator can reach, such as PyTorch's store.
///
/// Whoever can read it can join. It may hold what earlier communicators have left, but must serve
/// only one start-up at a time.
pub trait Store: Send + Sync {
    /// Gives `key` a value, in place of any that it has.
    fn set(&self, key: &str, value: &[u8]) -> Result<(), Error>;

    /// The value of `key`, if it has one. It must not wait for one.
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error>;

    /// Asked every so often while a rank waits for the others. An error ends that wait.
    fn keep_waiting(&self) -> Result<(), Error> {
        Ok(())
    }
}
