//! The Simple protocol, and steps that use no connection.
//!
//! One thread acquires the peer's position, the block moves a piece with plain accesses, and one
//! thread releases the new positions. Barriers extend both ends to the whole block.

use super::arithmetic::combine;
use super::block::publish_progress;
use super::fifo::gave_up_waiting;
use super::isa::{self, Vector};
use super::state;
use super::step::{
    Piece, Step, is_signaller, reads, receives, scaled, sends, step_function, writes,
};
use crate::abi::{VECTOR_BYTES, Wait};

/// Vectors that a thread loads from each source before it uses any.
const IN_FLIGHT: usize = 4;
const WARP: u32 = 32;
const VECTOR: u32 = VECTOR_BYTES as u32;
/// What a warp moves in one turn of the main loop. Being contiguous, it needs one address register.
const STRIPE: u32 = IN_FLIGHT as u32 * WARP * VECTOR;

step_function!(simple_step, move_piece);

#[inline(always)]
fn move_piece(step: Step, skipped: u32) -> u32 {
    // With more warps, these three jobs and the last piece's fence all overlap.
    let job = |warp: u32| isa::thread() == (warp * WARP) & (isa::threads() - 1);
    let mut gave_up = false;
    if job(0) {
        describe(step.piece(skipped));
    }
    if sends() && job(1) {
        gave_up = gave_up_on_room(step.piece(skipped));
    }
    if receives() && job(2) && !gave_up {
        gave_up = gave_up_on_data(step.piece(skipped));
    }
    barrier_or_exit!(gave_up, "simple-piece-ready");

    move_bulk(step);
    // The last threads take the rest first, since they have had the least of the bulk.
    let mut item =
        state!(piece.bulk_bytes) as u32 / VECTOR + (isa::thread() ^ (isa::threads() - WARP));
    while item < state!(piece.items) as u32 {
        move_vector(step.piece(skipped), item);
        item += isa::threads();
    }

    barrier!("simple-piece-moved");
    if is_signaller() {
        signal(step.piece(skipped));
    }
    step.piece(skipped).end()
}

#[inline(always)]
fn gave_up_on_data(piece: Piece) -> bool {
    let (word, goal) = (state!(links.recv.control), piece.receive_position(piece.chunks));
    gave_up_waiting(Wait::Data, piece.step.instruction, || {
        load!("acquire.RS_SCOPE.global", word, "simple-data-poll") >= goal
    })
}

#[inline(always)]
fn gave_up_on_room(piece: Piece) -> bool {
    piece.needs_credit() && {
        let (word, goal) = (state!(links.send.control), piece.credit_needed());
        gave_up_waiting(Wait::Room, piece.step.instruction, || {
            load!("acquire.RS_SCOPE.global", word, "simple-credit-poll") >= goal
        })
    }
}

#[inline(always)]
fn signal(piece: Piece) {
    let (sent, received) =
        (piece.send_position(piece.chunks), piece.receive_position(piece.chunks));
    let (receiver, sender) = (state!(links.send.peer_control), state!(links.recv.peer_control));
    if receives() || sends() || piece.is_awaited() {
        fence!("RS_SCOPE", "simple-release");
    }
    if sends() {
        store!("relaxed.RS_SCOPE.global", receiver, sent, "simple-sent");
    }
    if piece.is_awaited() {
        publish_progress(piece.step.instruction);
    }
    if receives() {
        store!("relaxed.RS_SCOPE.global", sender, received, "simple-credit");
    }
}

#[inline(always)]
fn incoming(piece: Piece, chunk: u32) -> u64 {
    state!(links.recv.fifo) + (piece.receive_position(chunk) & (state!(launch.fifo_bytes) - 1))
}

#[inline(always)]
fn outgoing(piece: Piece, chunk: u32) -> u64 {
    state!(links.send.fifo) + (piece.send_position(chunk) & (state!(launch.fifo_bytes) - 1))
}

/// Fills in the block's `piece`. The main loop takes whole stripes of a lone, aligned chunk's body.
#[inline(always)]
fn describe(piece: Piece) {
    set_state!(piece.items, piece.items().into());
    let offset = state!(tile.offset);
    let body = (state!(launch.body_bytes) - offset).min(state!(tile.bytes)) as u32;
    // With a vector for each thread, one load in flight is all there is.
    if piece.chunks > 1 || body <= isa::threads() * VECTOR {
        return set_state!(piece.bulk_bytes, 0);
    }
    let mut addresses = 0;
    if receives() {
        set_state!(piece.incoming, incoming(piece, 0));
    }
    if sends() {
        set_state!(piece.outgoing, outgoing(piece, 0));
    }
    if writes() {
        addresses = piece.destination().body() + offset;
        set_state!(piece.destination, addresses);
    }
    let mut read = 0;
    while read < reads() {
        let source = piece.source(read).body() + offset;
        state::set_source_address(read, source);
        addresses |= source;
        read += 1;
    }
    let aligned = addresses.is_multiple_of(VECTOR_BYTES);
    set_state!(piece.bulk_bytes, if aligned { (body / STRIPE * STRIPE).into() } else { 0 });
}

#[inline(always)]
fn move_bulk(step: Step) {
    let mut at = isa::thread() / WARP * STRIPE + isa::thread() % WARP * VECTOR;
    while at < state!(piece.bulk_bytes) as u32 {
        let address =
            |base: u64, k: usize| base + u64::from(at) + k as u64 * u64::from(WARP * VECTOR);
        let load = |base: u64| core::array::from_fn(|k| load_vector!("global", address(base, k)));
        let read = |read: u32| {
            load(state::source_address(read)).map(|value| scaled(step.source(read), value))
        };
        let mut values: [Vector; IN_FLIGHT];
        if receives() {
            values = load(state!(piece.incoming));
            if reads() > 0 {
                values = reduce(values, read(0));
            }
        } else {
            values = read(0);
        }
        let mut next = 1;
        while next < reads() {
            values = reduce(values, read(next));
            next += 1;
        }
        values = values.map(|value| step.completed(value));
        let store = |base: u64| {
            (0..IN_FLIGHT).for_each(|k| store_vector!("global", address(base, k), values[k]))
        };
        if sends() {
            store(state!(piece.outgoing));
        }
        if writes() {
            store(state!(piece.destination));
        }
        at += isa::threads() / WARP * STRIPE;
    }
}

#[inline(always)]
fn reduce(left: [Vector; IN_FLIGHT], right: [Vector; IN_FLIGHT]) -> [Vector; IN_FLIGHT] {
    core::array::from_fn(|k| combine(left[k], right[k]))
}

#[inline(always)]
fn move_vector(piece: Piece, item: u32) {
    let (chunk, byte) = piece.item(item);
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
    value = piece.step.completed(value);
    if sends() {
        store_vector!("global", outgoing(piece, chunk) + u64::from(byte), value);
    }
    if writes() {
        piece.write(chunk, byte, value);
    }
}
