//! The ringsmith command.
