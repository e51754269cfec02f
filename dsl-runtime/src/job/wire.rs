//! Errors and other bytes, as one rank passes them to another.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use ringsmith_compiler::{Error, ErrorKind};

/// Other releases read these numbers in a refusal, so a new kind goes at the end.
const KINDS: [ErrorKind; 15] = [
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
    ErrorKind::Other,
    ErrorKind::Program,
    ErrorKind::Faulty,
    ErrorKind::Format,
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

#[inline]
pub(super) fn store_bytes(place: &[AtomicU8], bytes: &[u8]) {
    place.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
}

pub(super) fn load_bytes(place: &[AtomicU8], length: usize) -> Vec<u8> {
    place.iter().take(length).map(|cell| cell.load(Relaxed)).collect()
}
