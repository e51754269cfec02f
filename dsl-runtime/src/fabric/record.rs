//! What a frame holds: who sent it, and then any number of records. An empty one is a heartbeat.
//!
//! Ranks have compared their versions, so this has none. Numbers are little-endian.

use super::FRAME_BYTES;
use super::lane::{Lane, Piece};

/// The job's token, and the sender's rank.
pub(super) const FRAME_HEAD_BYTES: usize = 16;
/// Its kind, and the length of the rest.
const RECORD_HEAD_BYTES: usize = 8;
const PART_WORDS: usize = 6;
/// The records of one frame.
pub(super) const MAX_RECORDS_BYTES: usize = FRAME_BYTES - FRAME_HEAD_BYTES;
/// Its frame is within 16 KiB, up to which `ofi_rxm` sends without asking. Such requests would wait
/// behind the data that is going the other way.
pub(super) const MAX_PART_BYTES: usize = (16 << 10) - 128;

pub(super) fn frame_head(token: u64, from: u64) -> [u8; FRAME_HEAD_BYTES] {
    bytemuck::cast([token.to_le(), from.to_le()])
}

/// Its token, its sender and its records.
pub(super) fn split_frame(frame: &[u8]) -> Option<(u64, u64, &[u8])> {
    let ([token, from], records) = take_words(frame)?;
    Some((token, from, records))
}

/// The first `N` numbers, and the rest.
pub(crate) fn take_words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (words, rest) = bytes.split_at_checked(8 * N)?;
    let words = words.as_chunks().0;
    Some((std::array::from_fn(|at| u64::from_le_bytes(words[at])), rest))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Record<'a> {
    /// For the [`Inbox`](super::Inbox).
    Note(&'a [u8]),
    /// The bytes of a piece, from this one on.
    Part(Piece, u64, &'a [u8]),
    Credit(Lane, u64),
    /// The sender leaves, having sent this many frames with records.
    Close(u64),
    /// All of those have arrived.
    CloseAck,
}

/// What has a frame to itself, which like a heartbeat is not counted and is no sign of progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aside<'a> {
    /// For the [`Inbox`](super::Inbox), in place of any with a lower `serial`. It comes after so many
    /// `frames` with records.
    State { serial: u64, frames: u64, data: &'a [u8] },
    /// The lifeline of this rank has closed.
    HangUp(u64),
}

const STATE: u32 = 5;
const HANG_UP: u32 = 6;

impl<'a> Aside<'a> {
    /// Appends all but its data, and returns that.
    pub(super) fn begin(self, to: &mut Vec<u8>) -> &'a [u8] {
        let (kind, words, data): (_, &[u64], &[u8]) = match self {
            Self::State { serial, frames, data } => (STATE, &[serial, frames], data),
            Self::HangUp(rank) => (HANG_UP, &[rank], &[]),
        };
        begin(to, kind, words, data.len());
        data
    }

    /// `None` if `records` are anything else.
    pub(super) fn of(records: &'a [u8]) -> Option<Self> {
        let ([head], body) = take_words(records)?;
        match head as u32 {
            STATE => take_words(body).map(|([serial, frames], data)| Self::State {
                serial,
                frames,
                data,
            }),
            HANG_UP => take_words(body).map(|([rank], _)| Self::HangUp(rank)),
            _ => None,
        }
    }
}

pub(super) const NOTE: u32 = 0;

/// Appends a record of `words`, all but for the `data_bytes` that must follow.
pub(super) fn begin(to: &mut Vec<u8>, kind: u32, words: &[u64], data_bytes: usize) {
    to.extend(kind.to_le_bytes());
    to.extend(((8 * words.len() + data_bytes) as u32).to_le_bytes());
    words.iter().for_each(|word| to.extend(word.to_le_bytes()));
}

impl<'a> Record<'a> {
    /// More than any record has besides its data, or a note besides its words and data.
    pub(super) const OVERHEAD: usize = RECORD_HEAD_BYTES + 8 * PART_WORDS;

    /// Appends all but its data, and returns that.
    pub(super) fn begin(self, to: &mut Vec<u8>) -> &'a [u8] {
        let (kind, words, data): (_, &[u64], &[u8]) = match self {
            Self::Note(note) => (NOTE, &[], note),
            Self::Part(Piece { lane, number, offset, bytes, mark }, start, data) => {
                (1, &[lane.0, number, offset, bytes, mark, start], data)
            }
            Self::Credit(lane, credit) => (2, &[lane.0, credit], &[]),
            Self::Close(frames) => (3, &[frames], &[]),
            Self::CloseAck => (4, &[], &[]),
        };
        begin(to, kind, words, data.len());
        data
    }

    /// The first of `records`, and the rest.
    pub(super) fn take(records: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let ([head], rest) = take_words(records)?;
        let (body, rest) = rest.split_at_checked((head >> 32) as usize)?;
        let record = match head as u32 {
            NOTE => Self::Note(body),
            1 => {
                let ([lane, number, offset, bytes, mark, start], data) = take_words(body)?;
                Self::Part(Piece { lane: Lane(lane), number, offset, bytes, mark }, start, data)
            }
            2 => take_words(body).map(|([lane, credit], _)| Self::Credit(Lane(lane), credit))?,
            3 => take_words(body).map(|([frames], _)| Self::Close(frames))?,
            4 => Self::CloseAck,
            _ => return None,
        };
        Some((record, rest))
    }
}
