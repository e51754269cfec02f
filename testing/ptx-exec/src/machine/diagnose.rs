//! Turns faults into findings that name threads and lines.

use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;

use super::Machine;
use super::fault::{Culprit, Fault};
use super::launch::{Launch, coordinates};
use super::residency::BlockSlot;
use crate::finding::{Finding, Kind, Place};
use crate::order::{Actor, DeviceId, Time};
use crate::ptx::Program;

struct Entry {
    started: Time,
    kernel: String,
    grid: [u32; 3],
    program: Weak<Program>,
}

/// Each stream's latest launches, since the other side of a race may have finished long ago.
#[derive(Default)]
pub(super) struct LaunchLog(FxHashMap<Actor, VecDeque<Entry>>);

impl LaunchLog {
    /// Keeps the memory of a long run flat.
    const LAUNCHES_PER_STREAM: usize = 256;

    pub(super) fn record(&mut self, stream: Actor, started: Time, launch: &Launch) {
        let (kernel, program) =
            (launch.kernel().name.clone(), Rc::downgrade(&launch.module.program));
        let entries = self.0.entry(stream).or_default();
        if entries.len() == Self::LAUNCHES_PER_STREAM {
            entries.pop_front();
        }
        entries.push_back(Entry { started, kernel, grid: launch.grid, program });
    }

    /// `time` is when the culprit acted, if that is not now.
    fn place(&self, Culprit { actor, line }: Culprit, time: Option<Time>) -> Place {
        let mut entries = self.0.get(&actor.whole_stream()).into_iter().flatten();
        let launch = entries.rfind(|entry| time.is_none_or(|time| entry.started <= time));
        match (launch, actor.block_and_thread()) {
            (Some(launch), Some((block, thread))) => Place::Thread {
                device: actor.device(),
                kernel: launch.kernel.clone(),
                block: coordinates(block, launch.grid),
                thread,
                line,
                text: launch.program.upgrade().and_then(|program| program.quote(line)),
            },
            (None, Some(_)) => Place::EarlyLaunch { device: actor.device(), line },
            (_, None) => Place::Stream(actor.device()),
        }
    }

    pub(super) fn finding(&self, culprit: Culprit, fault: Fault) -> Box<Finding> {
        let other = fault.other.map(|(other, time)| self.place(other, Some(time)));
        Box::new(Finding {
            kind: fault.kind,
            place: self.place(culprit, None),
            detail: fault.detail,
            other,
        })
    }
}

impl Machine {
    /// Blames a thread of `block`, or else of the first block, and lists one of each other block.
    pub(super) fn hang(&self, block: Option<BlockSlot>, what: &str) -> Box<Finding> {
        const LISTED: usize = 16;
        let mut blocks: Vec<_> = self.blocks.iter().flatten().collect();
        blocks.sort_by_key(|resident| (Some(resident.slot()) != block, resident.actor()));
        let mut stuck = blocks
            .iter()
            .filter_map(|block| block.stuck_thread())
            .map(|culprit| self.log.place(culprit, None));
        let place = stuck.next().unwrap_or(Place::Stream(DeviceId(0)));
        let mut detail = what.to_owned();
        let absent: u32 = self.streams.iter().map(|stream| stream.blocks_not_started()).sum();
        if absent > 0 {
            detail += &format!("; {absent} blocks have no room to start");
        }
        for other in stuck.by_ref().take(LISTED) {
            detail += &format!("; also {other}");
        }
        if let more @ 1.. = stuck.count() {
            detail += &format!("; and {more} more blocks");
        }
        Box::new(Finding { kind: Kind::Hang, place, detail, other: None })
    }
}
