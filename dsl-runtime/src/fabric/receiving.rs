//! What one peer's frames do to this rank. Nothing in them is believed before it is checked.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::lane::{Fault, Lane, LaneMemory, Sink, Source};
use super::record::Record;

/// A sender can be a FIFO ahead on each lane that its receiver has yet to open.
const MAX_EARLY_BYTES: usize = 256 << 20;

/// The lanes to and from one peer, and how far it is with leaving.
#[derive(Default)]
pub(super) struct Lanes {
    pub(super) sources: FxHashMap<Lane, Source>,
    sinks: FxHashMap<Lane, Sink>,
    /// Parts for lanes that are not open, as records.
    early: Vec<u8>,
    /// That had records.
    pub(super) frames: u64,
    frames_before_close: Option<u64>,
    /// Whether all that this rank sent before its `Close` has arrived.
    pub(super) is_close_acked: bool,
}

impl Lanes {
    pub(super) fn open_sink(
        &mut self,
        lane: Lane,
        memory: Arc<dyn LaneMemory>,
    ) -> Result<(), Fault> {
        self.sinks.insert(lane, Sink::new(memory));
        let early = std::mem::take(&mut self.early);
        self.take_records(&early, |_| Ok(()))
    }

    pub(super) fn take_frame(
        &mut self,
        records: &[u8],
        take_note: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.frames += u64::from(!records.is_empty());
        self.take_records(records, take_note)
    }

    /// Whether it has sent `Close`, and all that it sent before is here.
    pub(super) fn has_left(&self) -> bool {
        self.frames_before_close.is_some_and(|frames| self.frames >= frames)
    }

    fn take_records(
        &mut self,
        mut records: &[u8],
        mut take_note: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while !records.is_empty() {
            let (record, rest) = Record::take(records).ok_or("a frame that cannot be read")?;
            match record {
                Record::Note(note) => take_note(note)?,
                Record::Part(piece, start, data) => match self.sinks.get_mut(&piece.lane) {
                    Some(sink) => sink.take_part(piece, start, data)?,
                    None if self.early.len() > MAX_EARLY_BYTES => {
                        return Err("too much data for connections that are not open");
                    }
                    None => self.early.extend_from_slice(&records[..records.len() - rest.len()]),
                },
                Record::Credit(lane, credit) => self
                    .sources
                    .get(&lane)
                    .ok_or("a credit for no connection")?
                    .take_credit(credit)?,
                Record::Close(frames) => self.frames_before_close = Some(frames),
                Record::CloseAck => self.is_close_acked = true,
            }
            records = rest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::fabric::lane::Piece;
    use crate::fabric::lane::guarded::{BYTES, GUARD, memory};

    fn encode(record: Record<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let data = record.begin(&mut bytes);
        [&bytes, data].concat()
    }

    /// Random pieces that fill the memory with `data`, each in random parts. A mark is an end.
    fn frames(data: &[u8], rng: &mut fastrand::Rng) -> Vec<Vec<u8>> {
        let (mut source, mut frames, mut offset) = (Source::new(memory()), Vec::new(), 0);
        while offset < BYTES {
            let bytes = rng.usize(16..600).min(BYTES - offset);
            let piece = source.next(Lane(7), offset, bytes, (offset + bytes) as u64).unwrap();
            let width = rng.usize(1..=bytes);
            for (start, part) in (0..).step_by(width).zip(data[offset..][..bytes].chunks(width)) {
                frames.push(encode(Record::Part(piece, start, part)));
            }
            offset += bytes;
        }
        frames
    }

    #[test]
    fn parts_in_any_order_are_shown_only_when_all_before_them_are_there() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let data = Vec::from_iter((0..BYTES).map(|_| rng.u8(1..)));
            let (mut frames, mut lanes, memory) =
                (frames(&data, &mut rng), Lanes::default(), memory());
            frames.push(encode(Record::Close(frames.len() as u64 + 1)));
            rng.shuffle(&mut frames);
            let opened_after = rng.usize(..frames.len());
            for (number, frame) in frames.iter().enumerate() {
                assert!(!lanes.has_left());
                lanes.take_frame(frame, |_| Ok(())).unwrap();
                if number == opened_after {
                    lanes.open_sink(Lane(7), memory.clone()).unwrap();
                }
                let shown = &memory.0[GUARD..][..memory.1.load(Relaxed) as usize];
                assert!(shown.iter().zip(&data).all(|(found, &sent)| found.load(Relaxed) == sent));
            }
            assert!(lanes.has_left() && memory.1.load(Relaxed) == BYTES as u64);
        }
    }

    #[test]
    fn each_fault_is_named() {
        let piece = Piece { lane: Lane(7), number: 0, offset: 0, bytes: 8, mark: 8 };
        let part = |piece, start, bytes| encode(Record::Part(piece, start, &vec![1; bytes]));
        let cases = [
            (part(Piece { offset: BYTES as u64 - 7, ..piece }, 0, 8), "outside"),
            (part(Piece { offset: u64::MAX, ..piece }, 0, 8), "outside"),
            (part(piece, 1, 8), "outside"),
            (part(piece, u64::MAX, 8), "outside"),
            (part(Piece { number: 1 << 40, ..piece }, 0, 8), "out of turn"),
            ([part(piece, 0, 8), part(piece, 0, 8)].concat(), "out of turn"),
            ([part(piece, 0, 5), part(piece, 0, 5)].concat(), "one piece"),
            ([part(piece, 0, 4), part(Piece { mark: 9, ..piece }, 4, 4)].concat(), "one piece"),
            (
                [part(piece, 0, 8), part(Piece { number: 1, mark: 7, ..piece }, 0, 8)].concat(),
                "backwards",
            ),
            (encode(Record::Credit(Lane(8), 0)), "no connection"),
            (encode(Record::Credit(Lane(7), 1)), "more than"),
            (part(piece, 0, 8)[..60].to_vec(), "cannot be read"),
            (vec![9, 0, 0, 0, 0, 0, 0, 0], "cannot be read"),
        ];
        for (frame, expected) in cases {
            let mut lanes = Lanes::default();
            lanes.open_sink(Lane(7), memory()).unwrap();
            lanes.sources.insert(Lane(7), Source::new(memory()));
            let fault = lanes.take_frame(&frame, |_| Ok(())).unwrap_err();
            assert!(fault.contains(expected), "{fault}, not {expected}");
        }
    }

    #[test]
    fn damaged_frames_write_nothing_outside_the_lane() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..300 {
            let (mut lanes, memory) = (Lanes::default(), memory());
            lanes.open_sink(Lane(7), memory.clone()).unwrap();
            for mut frame in frames(&[1; BYTES], &mut rng) {
                frame[rng.usize(..Record::OVERHEAD)] ^= 1 << rng.u8(..8);
                refused += usize::from(lanes.take_frame(&frame, |_| Ok(())).is_err());
            }
            let mut guards = memory.0[..GUARD].iter().chain(&memory.0[GUARD + BYTES..]);
            assert!(guards.all(|byte| byte.load(Relaxed) == 0));
        }
        assert!(refused > 1000, "{refused}");
    }
}
