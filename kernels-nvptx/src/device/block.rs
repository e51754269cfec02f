//! A block's start and end, and the dependences between the blocks of a rank.
//!
//! A block's progress word counts `RS_STEPS` for every tile that its plan has ever run, plus the
//! steps done in this one. It never goes back, so nothing needs resetting between launches.

use core::mem::{offset_of, size_of};

use super::agreement::{count_call, gave_up_comparing, is_spare};
use super::arithmetic::repeated;
use super::failure::Sticky;
use super::fifo::{Fifo, gave_up_waiting};
use super::isa;
use super::state;
use super::step::fifo_bytes;
use crate::abi::{LINE_BYTES, Links, PADDING_BYTES, PROGRESS_BYTES, Wait};

/// Where an end keeps its own position, in its control memory.
const OWN_POSITION: u64 = LINE_BYTES;
/// Where a block keeps its epoch, in its progress memory.
const EPOCH: u64 = 8;

/// What the first block of each rank starts with, if the launch compares calls.
#[unsafe(no_mangle)]
extern "C" fn compare_calls() {
    barrier!("parameters-ready");
    barrier_or_exit!(gave_up_comparing::<Fifo>(), "calls-compared");
    count_call::<Fifo>(0, 1);
}

/// Completes the block's state. It sends and receives this many chunks for each tile.
#[unsafe(no_mangle)]
extern "C" fn begin(sends: u32, receives: u32) {
    let mut is_over = false;
    if isa::thread() == 0 {
        let sticky = Sticky::load::<Fifo>();
        let copy_among = |instances| u64::from(read_u32!("%ctaid.z") * instances + isa::instance());
        let copy = copy_among(state!(launch.instances_stride) as u32);
        let first_block = copy * u64::from(read_u32!("%nctaid.x"));
        let links = state!(launch.links)
            + (first_block + u64::from(isa::block())) * size_of::<Links>() as u64;
        let progress = state!(launch.progress) + first_block * PROGRESS_BYTES;

        // Loads come before stores here, so that those that are independent overlap.
        let link = |offset: usize| load!("global", links + offset as u64);
        let send = [
            offset_of!(Links, send.fifo),
            offset_of!(Links, send.control),
            offset_of!(Links, send.peer_control),
        ]
        .map(link);
        let recv = [
            offset_of!(Links, recv.fifo),
            offset_of!(Links, recv.control),
            offset_of!(Links, recv.peer_control),
        ]
        .map(link);
        let epoch = load!("global", progress_word(progress, isa::block()) + EPOCH);
        let is_spare = is_spare::<Fifo>();
        let scalars = if constant!(SCALES) != 0 {
            for_element_size!(repeated(|| state!(launch.scalar), state!(launch.scalar_address)))
        } else {
            0
        };
        let received = if receives > 0 { load!("global", recv[1] + OWN_POSITION) } else { 0 };
        let (mut sent, mut drained) = (0, 0);
        if sends > 0 {
            sent = load!("global", send[1] + OWN_POSITION);
            drained = load!("acquire.RS_SCOPE.global", send[1], "first-credit");
        }

        set_state!(links.send.fifo, send[0]);
        set_state!(links.send.control, send[1]);
        set_state!(links.send.peer_control, send[2]);
        set_state!(links.recv.fifo, recv[0]);
        set_state!(links.recv.control, recv[1]);
        set_state!(links.recv.peer_control, recv[2]);
        start_tile(state!(launch.slice_start), sent, received, epoch);
        set_state!(room_until, drained + state!(launch.fifo_bytes));
        set_state!(sends, sends.into());
        set_state!(receives, receives.into());
        set_state!(progress, progress);
        set_state!(scalars, scalars);
        let padding_bytes = u64::from(constant!(BUFFER_CHUNKS)) * PADDING_BYTES;
        set_state!(padding, state!(launch.padding) + copy * padding_bytes);
        let scratch_bytes = u64::from(constant!(SCRATCH_CHUNKS)) * state!(launch.slice_bytes);
        // Offsets count from the start of a chunk, of which scratch has only the slice.
        let scratch = state!(launch.scratch).wrapping_sub(state!(launch.slice_start));
        set_state!(scratch, scratch + copy_among(isa::instances()) * scratch_bytes);
        is_over = sticky.gave_up::<Fifo>() || is_spare;
    }
    barrier_or_exit!(is_over, "state-ready");
}

#[inline(always)]
fn slice_end() -> u64 {
    state!(launch.slice_start) + state!(launch.slice_bytes)
}

#[inline(always)]
fn start_tile(offset: u64, sent: u64, received: u64, epoch: u64) {
    let bytes = (slice_end() - offset).min(state!(launch.tile_bytes));
    let unit = u64::from(constant!(FIFO_UNIT));
    set_state!(tile.offset, offset);
    set_state!(tile.bytes, bytes);
    set_state!(tile.fifo_bytes, (bytes + unit - 1) & unit.wrapping_neg());
    set_state!(tile.sent, sent);
    set_state!(tile.received, received);
    set_state!(tile.epoch, epoch);
}

/// Moves on to the next tile and returns 1; or saves the protocol state for the next launch.
#[unsafe(no_mangle)]
extern "C" fn next_tile() -> u32 {
    let offset = state!(tile.offset) + state!(tile.bytes);
    let sent = state!(tile.sent) + fifo_bytes(state!(sends) as u32);
    let received = state!(tile.received) + fifo_bytes(state!(receives) as u32);
    let epoch = state!(tile.epoch) + u64::from(constant!(STEPS));
    if offset < slice_end() {
        barrier!("tile-over");
        if isa::thread() == 0 {
            start_tile(offset, sent, received, epoch);
        }
        barrier!("tile-ready");
        return 1;
    }
    if isa::thread() == 0 {
        if state!(sends) > 0 {
            store!("global", state!(links.send.control) + OWN_POSITION, sent);
        }
        if state!(receives) > 0 {
            store!("global", state!(links.recv.control) + OWN_POSITION, received);
        }
        store!("global", progress_word(state!(progress), isa::block()) + EPOCH, epoch);
    }
    0
}

/// Waits for the steps in the table at `list`: their number, then a block and a step for each.
#[unsafe(no_mangle)]
extern "C" fn await_steps(instruction: u32, list: u32) {
    let mut gave_up = false;
    let mut entry = isa::thread();
    while entry < state::table(list) && !gave_up {
        let word = progress_word(state!(progress), state::table(list + 1 + 2 * entry));
        let goal = progress_after(state::table(list + 2 + 2 * entry));
        gave_up = gave_up_waiting(Wait::Dependence, instruction, || {
            load!("acquire.gpu.global", word, "dependence-poll") >= goal
        });
        entry += isa::threads();
    }
    barrier_or_exit!(gave_up, "dependence-met");
}

/// Lets the blocks that wait for `instruction` go on. The caller has fenced.
#[inline(always)]
pub(super) fn publish_progress(instruction: u32) {
    let word = progress_word(state!(progress), isa::block());
    store!("relaxed.gpu.global", word, progress_after(instruction), "progress");
}

#[inline(always)]
fn progress_word(first: u64, block: u32) -> u64 {
    first + u64::from(block) * PROGRESS_BYTES
}

#[inline(always)]
fn progress_after(instruction: u32) -> u64 {
    state!(tile.epoch) + u64::from(instruction + 1)
}
