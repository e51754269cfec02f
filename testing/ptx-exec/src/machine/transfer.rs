//! Copies and fills, which count as weak accesses by their stream.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use super::fault::{Checked, Fault};
use super::world::World;
use crate::finding::Kind;
use crate::memory::{Access, Action, Contents, Storage, Strength};
use crate::order::{Actor, BlockOrder, Clock, ThreadOrder, Viewpoint};

#[derive(Clone)]
pub(crate) enum Transfer {
    Fill {
        to: u64,
        size: u64,
        byte: u8,
    },
    Copy {
        to: u64,
        from: u64,
        size: u64,
    },
    /// From pageable host memory, already staged.
    Upload {
        to: u64,
        bytes: Rc<[u8]>,
    },
    /// To pageable host memory, by way of `into`.
    Download {
        from: u64,
        size: u64,
        into: Rc<OnceCell<Vec<u8>>>,
    },
}

impl Transfer {
    pub(super) fn run(&self, world: &mut World, stream: Actor, clock: &Rc<Clock>) -> Checked<()> {
        let block = BlockOrder::new(stream, world.now.tick(), clock.clone());
        let view = Viewpoint { block: &block, thread: &ThreadOrder::new(stream) };
        match self {
            Self::Fill { to, size, byte } => {
                let (contents, range) = touch(world, view, Action::Write, *to, *size)?;
                contents.fill(range, *byte);
            }
            Self::Copy { to, from, size } => {
                let bytes = read(world, view, *from, *size)?;
                write(world, view, *to, &bytes)?;
            }
            Self::Upload { to, bytes } => write(world, view, *to, bytes)?,
            Self::Download { from, size, into } => {
                let bytes = read(world, view, *from, *size)?;
                into.get_or_init(|| bytes);
            }
        }
        world.progress += 1;
        Ok(())
    }
}

fn touch<'a>(
    world: &'a mut World,
    view: Viewpoint<'_>,
    action: Action,
    address: u64,
    size: u64,
) -> Checked<(&'a mut Contents, Range<u64>)> {
    let device = view.thread.actor().device();
    let (storage, offset) = world.memory.reach_by_transfer(device, address, size)?;
    let access = Access {
        actor: view.thread.actor(),
        time: world.now.tick(),
        line: 0,
        bytes: 0,
        action,
        strength: Strength::WEAK,
    };
    let range = offset..offset + size;
    let Storage { contents, history } = storage;
    if !contents.is_interprocess() {
        history
            .record_bulk(range.clone(), access, view)
            .map_err(|old| Fault::race(&access, address, old))?;
    }
    Ok((contents, range))
}

fn read(world: &mut World, view: Viewpoint<'_>, address: u64, size: u64) -> Checked<Vec<u8>> {
    let (contents, range) = touch(world, view, Action::Read, address, size)?;
    contents.read_bytes(range).map_err(|offset| {
        Fault::new(
            Kind::Uninitialised,
            format!("a copy reads offset {offset} of an allocation, which was never written"),
        )
    })
}

fn write(world: &mut World, view: Viewpoint<'_>, address: u64, bytes: &[u8]) -> Checked<()> {
    let (contents, range) = touch(world, view, Action::Write, address, bytes.len() as u64)?;
    contents.write_bytes(range.start, bytes);
    Ok(())
}
