//! The Simple protocol, and steps that use no connection.
//!
//! One thread acquires the peer's position, the block moves a piece with plain accesses, and one
//! thread releases the new positions. Barriers extend both ends to the whole block.

use super::arithmetic::combine;
use super::block::publish_progress;
use super::isa::{self, Vector};
use super::step::{Run, is_signaller, reads, receives, scaled, sends, step_function, writes};
use super::wait::gave_up_waiting;
use crate::abi::{VECTOR_BYTES, Wait};

/// Vectors that a thread loads from each source before it uses any.
const IN_FLIGHT: usize = 4;
const WARP: u32 = 32;

step_function!(simple_step, move_piece);

#[inline(always)]
fn move_piece(piece: Run) {
    if receives() || piece.needs_credit() {
        barrier_or_exit!(gave_up_on_peers(piece), "simple-peers-ready");
    }

    let bulk_bytes = bulk_bytes(piece);
    move_bulk(piece, bulk_bytes);
    let mut item = bulk_bytes / VECTOR_BYTES as u32 + isa::thread();
    while item < piece.chunks * piece.tile.vectors() {
        let (chunk, byte) = piece.item(item);
        move_vector(piece, chunk, byte);
        item += isa::threads();
    }

    barrier!("simple-piece-moved");
    if is_signaller() && (receives() || sends() || piece.is_awaited()) {
        fence!("simple-release");
        if sends() {
            let word = state!(links.send.peer_control);
            store!("relaxed.RS_SCOPE.global", word, piece.send_end(), "simple-sent");
        }
        if piece.is_awaited() {
            publish_progress(piece.tile.number, piece.instruction);
        }
        if receives() {
            let word = state!(links.recv.peer_control);
            store!("relaxed.RS_SCOPE.global", word, piece.receive_end(), "simple-credit");
        }
    }
}

#[inline(always)]
fn gave_up_on_peers(piece: Run) -> bool {
    let mut gave_up = false;
    if receives() && isa::thread() == 0 {
        let (word, goal) = (state!(links.recv.control), piece.receive_end());
        gave_up = gave_up_waiting(Wait::Data, piece.instruction, || {
            load!("acquire.RS_SCOPE.global", word, "simple-data-poll") >= goal
        });
    }
    // A second warp, where there is one, so that the two polls overlap.
    let credit_thread = if isa::threads() > WARP { WARP } else { 0 };
    if piece.needs_credit() && isa::thread() == credit_thread && !gave_up {
        let (word, goal) = (state!(links.send.control), piece.credit_needed());
        gave_up = gave_up_waiting(Wait::Room, piece.instruction, || {
            load!("acquire.RS_SCOPE.global", word, "simple-credit-poll") >= goal
        });
    }
    gave_up
}

#[inline(always)]
fn incoming(piece: Run, chunk: u32) -> u64 {
    let position = piece.tile.receive_position(piece.received + chunk);
    state!(links.recv.fifo) + (position & (state!(launch.fifo_bytes) - 1))
}

#[inline(always)]
fn outgoing(piece: Run, chunk: u32) -> u64 {
    let position = piece.tile.send_position(piece.sent + chunk);
    state!(links.send.fifo) + (position & (state!(launch.fifo_bytes) - 1))
}

/// How much of the piece suits the main loop: the body of a lone, aligned chunk that gives threads
/// more than a vector each.
#[inline(always)]
fn bulk_bytes(piece: Run) -> u32 {
    let body = (state!(launch.body_bytes) - piece.tile.offset).min(piece.tile.bytes.into()) as u32;
    if piece.chunks > 1 || body <= isa::threads() * VECTOR_BYTES as u32 {
        return 0;
    }
    let mut addresses = if writes() { piece.destination.body() } else { 0 };
    let mut read = 0;
    while read < reads() {
        addresses |= piece.source(read).body();
        read += 1;
    }
    if addresses.is_multiple_of(VECTOR_BYTES) { body } else { 0 }
}

#[inline(always)]
fn move_bulk(piece: Run, bytes: u32) {
    let stride = isa::threads() * VECTOR_BYTES as u32;
    let mut first = isa::thread() * VECTOR_BYTES as u32;
    if first >= bytes {
        return;
    }
    let local = |read: u32| piece.source(read).body() + piece.tile.offset;
    let from = if receives() { incoming(piece, 0) } else { local(0) };
    let (own, destination) = (local(0), piece.destination.body() + piece.tile.offset);
    let to = outgoing(piece, 0);
    while first < bytes {
        let offsets: [u32; IN_FLIGHT] = core::array::from_fn(|k| first + k as u32 * stride);
        // Past the end, a thread loads its first vector again: that keeps branches out of the loads.
        let load = |base: u64| {
            offsets.map(|at| load_vector!("global", base + u64::from(if at < bytes { at } else { first })))
        };
        let mut values = load(from);
        if receives() && reads() > 0 {
            values = reduce(values, load(own).map(|value| scaled(piece.source(0), value)));
        } else if !receives() {
            values = values.map(|value| scaled(piece.source(0), value));
        }
        let mut read = 1;
        while read < reads() {
            values = reduce(values, load(local(read)).map(|value| scaled(piece.source(read), value)));
            read += 1;
        }
        for k in 0..IN_FLIGHT {
            let value = piece.completed(values[k]);
            if sends() && offsets[k] < bytes {
                store_vector!("global", to + u64::from(offsets[k]), value);
            }
            if writes() && offsets[k] < bytes {
                store_vector!("global", destination + u64::from(offsets[k]), value);
            }
        }
        first += IN_FLIGHT as u32 * stride;
    }
}

#[inline(always)]
fn reduce(left: [Vector; IN_FLIGHT], right: [Vector; IN_FLIGHT]) -> [Vector; IN_FLIGHT] {
    core::array::from_fn(|k| combine(left[k], right[k]))
}

#[inline(always)]
fn move_vector(piece: Run, chunk: u32, byte: u32) {
    let mut value = [0; 2];
    if receives() {
        value = load_vector!("global", incoming(piece, chunk) + u64::from(byte));
    }
    let mut read = 0;
    while read < reads() {
        let local = piece.read(read, chunk, byte);
        value = if receives() || read > 0 { combine(value, local) } else { local };
        read += 1;
    }
    value = piece.completed(value);
    if sends() {
        store_vector!("global", outgoing(piece, chunk) + u64::from(byte), value);
    }
    if writes() {
        piece.write(chunk, byte, value);
    }
}
