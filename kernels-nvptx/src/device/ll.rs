//! The LL protocol: every 64-bit word holds 32 bits of data and a flag, so data needs no signal.
//!
//! The flag is the FIFO's lap, modulo 4. Every word is written on every lap, since pieces follow
//! each other without gaps, so a stale word has the flag of the lap before and never the awaited
//! one. Flags thus wrap all the time and need no cleaning.
//!
//! These words order nothing but themselves. Where the verifier found that a transfer orders other
//! accesses, each thread fences between its own accesses and its words.
//!
//! Credits need no fence: a receiver returns one only after it has seen the words it frees.

use super::arithmetic::{Total, pushed};
use super::block::publish_progress;
use super::fifo::gave_up_waiting;
use super::flags::{all_have, flagged, unflagged};
use super::isa::{self, Vector};
use super::step::{
    Piece, Step, each_limb, is_signaller, reads, receives, receives_wide, sends, step_function,
    writes,
};
use crate::abi::Wait;

const FLAGS: u64 = 4;

step_function!(ll_step, move_piece::<1>);
step_function!(ll_step_double, move_piece::<2>);
step_function!(ll_step_quadruple, move_piece::<4>);

#[inline(always)]
fn fenced() -> bool {
    constant!(FENCED) != 0
}

#[inline(always)]
fn move_piece<const LIMBS: usize>(step: Step<LIMBS>, skipped: u32) -> u32 {
    let piece = step.piece(skipped);
    if piece.needs_credit() {
        let (word, goal) = (state!(links.send.control), piece.credit_needed());
        let gave_up = isa::thread() == 0
            && gave_up_waiting(Wait::Room, step.instruction, || {
                load!("relaxed.RS_SCOPE.global", word, "ll-credit-poll") >= goal
            });
        barrier_or_exit!(gave_up, "ll-room-ready");
    }

    let mut gave_up = false;
    let mut item = isa::thread();
    while item < piece.items() && !gave_up {
        let (chunk, byte) = piece.item(item);
        gave_up = move_vector(piece, chunk, byte).is_none();
        item += isa::threads();
    }

    barrier_or_exit!(gave_up, "ll-piece-moved");
    if is_signaller() && receives() {
        let word = state!(links.recv.peer_control);
        store!("relaxed.RS_SCOPE.global", word, piece.receive_position(piece.chunks), "ll-credit");
    }
    if is_signaller() && piece.is_awaited() {
        fence!("gpu", "ll-progress-release");
        publish_progress(step.instruction);
    }
    piece.end()
}

/// Returns nothing if the wait for data gave up.
#[inline(always)]
fn move_vector<const LIMBS: usize>(piece: Piece<LIMBS>, chunk: u32, byte: u32) -> Option<()> {
    // It overlaps with the wait, unless the transfer orders it or limbs need the registers meanwhile.
    let reads_late = fenced() && receives() || receives_wide::<LIMBS>();
    let mut total =
        if reads() > 0 && !reads_late { piece.read(0, chunk, byte) } else { Total::EMPTY };
    if receives() {
        let received = receive(piece, chunk, byte)?;
        if fenced() {
            fence!("RS_SCOPE", "ll-acquire");
        }
        if reads() > 0 && reads_late {
            total = piece.read(0, chunk, byte);
        }
        total = if reads() > 0 { received.combine(total) } else { received };
    }
    let stored = total.stored(piece.step.result_divisor());
    if writes() && fenced() {
        piece.write(chunk, byte, stored);
    }
    if sends() {
        if fenced() {
            fence!("RS_SCOPE", "ll-release");
        }
        each_limb(stored, |limb, value| {
            let position = piece.send_position_of(chunk, limb) + u64::from(byte);
            Line::at(state!(links.send.fifo), position).send(value);
        });
    }
    if writes() && !fenced() {
        piece.write(chunk, byte, stored);
    }
    Some(())
}

#[inline(always)]
fn receive<const LIMBS: usize>(piece: Piece<LIMBS>, chunk: u32, byte: u32) -> Option<Total<LIMBS>> {
    let (mut limbs, mut limb) = ([[0; 2]; LIMBS], 0);
    loop {
        let position = piece.receive_position_of(chunk, limb) + u64::from(byte);
        let value = Line::at(state!(links.recv.fifo), position).receive(piece.step.instruction)?;
        if !receives_wide::<LIMBS>() {
            return Some(Total::widen(value, piece.step.received_divisor()));
        }
        (limbs, limb) = (pushed(limbs, value), limb + 1);
        if limb == LIMBS as u32 {
            return Some(Total::join(limbs));
        }
    }
}

/// The four words that carry one vector. Two are in each half of the FIFO, so that a warp's
/// accesses are contiguous.
struct Line {
    halves: [u64; 2],
    flag: u32,
}

impl Line {
    #[inline(always)]
    fn at(fifo: u64, position: u64) -> Self {
        let size = state!(launch.fifo_bytes);
        let first = fifo + (position & (size - 1));
        // Lap 0 has flag 1, because a new FIFO is zeroed.
        let lap = position >> (size as u32 - 1).count_ones();
        Self { halves: [first, first + size], flag: ((lap + 1) % FLAGS) as u32 }
    }

    #[inline(always)]
    fn send(self, value: Vector) {
        let send_half = |address: u64, data: u64| {
            store_vector!("relaxed.RS_SCOPE.global", address, flagged(data, self.flag), "ll-data");
        };
        send_half(self.halves[0], value[0]);
        send_half(self.halves[1], value[1]);
    }

    #[inline(always)]
    fn receive(self, instruction: u32) -> Option<Vector> {
        let mut words = [[0; 2]; 2];
        let gave_up = gave_up_waiting(Wait::Data, instruction, || {
            words = self
                .halves
                .map(|half| load_vector!("relaxed.RS_SCOPE.global", half, "ll-data-poll"));
            all_have(words, self.flag)
        });
        (!gave_up).then(|| words.map(unflagged))
    }
}
