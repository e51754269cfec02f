//! A pass between a rank's own memory and packet slots, whose words are like LL's.
//!
//! Calls take two sets of slots in turn, and a flag counts the uses of its set. A small call leaves
//! most of a slot alone, so each also rewrites one item past its own, a different one each time. No
//! flag is then older than the slot has items, and flags wrap after twice that many uses.
//!
//! Every item travels, even one that the caller's buffer has nothing of, so that its flag is fresh.
//! Slots need no credits, since a call ends only after all ranks have finished the one before.

use super::pass::{
    Pass, Reduction, Spot, Stored, batch, each_destination, each_load, next_batch, packed_offset,
    pass_functions, sources, tile_end,
};
use super::{gave_up_on_peer, state};
use crate::abi::VECTOR_BYTES;
use crate::device::flags::{all_have, flagged, unflagged};
use crate::device::isa::{self, Vector};
use crate::direct_abi::{MAX_BLOCKS, Owed, Resolved, Space};

/// The word to which each call adds [`MAX_BLOCKS`], a part from each block once it has read it. So
/// all blocks see the same number of whole calls.
#[inline(always)]
fn call_counter() -> u64 {
    state::control(state::rank())
}

/// Finds how many calls have used the slots.
#[inline(always)]
pub(super) fn enter() {
    let rank = state::rank();
    let item = isa::block() * launch!(tile_items) as u32 + isa::thread();
    // The smallest calls have one chunk, and start by reading it.
    if constant!(PREFETCHES) != 0 && item < launch!(items) as u32 {
        isa::prefetch(state::base(rank, Space::Input as u32) + Spot::of(item, 0).in_buffer);
    }
    if isa::thread() == 0 {
        let calls = load!("relaxed.gpu.global", call_counter(), "packet-calls") / MAX_BLOCKS;
        state::write(field!(calls), calls);
    }
}

/// The block has read the counter, and is going to run.
#[inline(always)]
pub(super) fn count_use() {
    if isa::thread() == 0 {
        let others = launch!(blocks) - 1;
        let part = if isa::block() == 0 { MAX_BLOCKS - others } else { 1 };
        add_atomically!(call_counter(), part, "packet-count");
    }
}

/// A warp's items lie together: the words with the first half of each, and this far on the others.
const HALF: u64 = 32 * VECTOR_BYTES;

/// The call's set of slots.
#[derive(Clone, Copy)]
struct Set {
    offset: u64,
    flag: u32,
    /// The item to rewrite, if the call does not reach it.
    oldest: u32,
}

impl Set {
    #[inline(always)]
    fn current() -> Self {
        let (calls, bytes) = (state::read(field!(calls)), launch!(slot_bytes));
        let (uses, items) = ((calls / 2) as u32, (bytes / VECTOR_BYTES) as u32);
        // A new slot is zeroed, so no flag is 0.
        let flag = (uses & (2 * items - 1)) + 1;
        Self { offset: calls % 2 * 2 * bytes, flag, oldest: uses & (items - 1) }
    }

    #[inline(always)]
    fn address(self, slot: Resolved, item: u32) -> u64 {
        let packed = packed_offset(item);
        slot.address + (self.offset + packed + packed / HALF * HALF)
    }

    #[inline(always)]
    fn send(self, slot: Resolved, item: u32, value: Vector) {
        let send_half = |offset: u64, data: u64| {
            let (address, words) = (self.address(slot, item) + offset, flagged(data, self.flag));
            store_vector!("relaxed.RS_SCOPE.global", address, words, "packet-data");
        };
        send_half(0, value[0]);
        send_half(HALF, value[1]);
    }
}

#[inline(always)]
fn poll(address: u64) -> [Vector; 2] {
    let poll_half = |half: u64| load_vector!("relaxed.RS_SCOPE.global", half, "packet-poll");
    [poll_half(address), poll_half(address + HALF)]
}

/// Which of a pass's cells are slots is a constant, so that no instruction is spent on asking.
#[inline(always)]
fn has_bit(set: u32, bit: u32) -> bool {
    set & 1 << bit != 0
}

pass_functions!(run: packet_pass 1, packet_pass_double 2, packet_pass_quadruple 4);

#[inline(always)]
fn run<const LIMBS: usize>(pass: Pass, first: u32) {
    let (set, end) = (Set::current(), tile_end(first, launch!(items)));
    let is_slot = |destination: u32| has_bit(constant!(SLOT_DESTINATIONS), destination);
    let mut item = first + isa::thread();
    while item < end {
        let spot = Spot::of(item, pass.header().value());
        let mut result = reduce::<LIMBS>(pass, set, item, spot);
        // Peers are waiting for the packets, so those go first.
        each_destination!(|number| if is_slot(number) {
            set.send(pass.destination(number), item, result.take());
        });
        let mut own = constant!(OWN_DESTINATIONS);
        while own != 0 {
            let lowest = own & own.wrapping_neg();
            write(pass.destination((lowest - 1).count_ones()), spot, result.take());
            own ^= lowest;
        }
        item += isa::threads();
    }
    if first == 0 && isa::thread() == isa::threads() - 1 && set.oldest >= launch!(items) as u32 {
        each_destination!(|number| if is_slot(number) {
            set.send(pass.destination(number), set.oldest, [0; 2]);
        });
    }
}

/// Polls a batch of sources together. A thread that gives up ends: there are no more barriers.
#[inline(always)]
fn reduce<const LIMBS: usize>(pass: Pass, set: Set, item: u32, spot: Spot) -> Stored<LIMBS> {
    let (mut skipped, mut reduction) = (0, Reduction::EMPTY);
    loop {
        let slots = (constant!(SLOT_SOURCES) >> skipped) % (1 << batch());
        let is_used = |load: u32| load < batch() && skipped + load < sources();
        let cell = |load: u32| pass.source(skipped + load);
        let mut words = each_load!(|load| match is_used(load) && !has_bit(slots, load) {
            true => [read(cell(load), spot), [0; 2]],
            false => [[0; 2]; 2],
        });
        let addresses = each_load!(|load| match has_bit(slots, load) {
            true => set.address(cell(load), item),
            false => 0,
        });
        let missing = || {
            each_load!(|load| if has_bit(slots, load) {
                words[load as usize] = poll(addresses[load as usize]);
            });
            let mut late = None;
            each_load!(
                |load| if has_bit(slots, load) & !all_have(words[load as usize], set.flag) {
                    late = Some(load);
                }
            );
            late
        };
        let owed = |load: u32| Owed::Packet(cell(load).word.value());
        if gave_up_on_peer(pass.header().point(), missing, owed) {
            isa::exit();
        }
        each_load!(|load| if is_used(load) {
            let words = words[load as usize];
            let arrived = [unflagged(words[0]), unflagged(words[1])];
            let held = if has_bit(slots, load) { arrived } else { words[0] };
            reduction.add(pass, skipped + load, held);
        });
        if !next_batch(&mut skipped) {
            return reduction.result(pass);
        }
    }
}

/// The address of an item in the rank's own memory, and its bytes unless one access reaches them.
#[inline(always)]
fn locate(cell: Resolved, spot: Spot) -> (u64, Option<u32>) {
    let address = spot.address_in(cell);
    let is_whole = u64::from(spot.present) == VECTOR_BYTES && address.is_multiple_of(VECTOR_BYTES);
    (address, (!is_whole).then_some(spot.present))
}

#[inline(always)]
fn read(cell: Resolved, spot: Spot) -> Vector {
    let (address, Some(bytes)) = locate(cell, spot) else {
        return load_vector!("global", spot.address_in(cell));
    };
    let value = gather_elements(address, bytes);
    [value as u64, (value >> 64) as u64]
}

#[inline(always)]
fn write(cell: Resolved, spot: Spot, value: Vector) {
    match locate(cell, spot) {
        (address, None) => store_vector!("global", address, value),
        (address, Some(bytes)) => {
            let value = u128::from(value[1]) << 64 | u128::from(value[0]);
            for_each_element(bytes, |at| {
                isa::store_linked_element(
                    address + u64::from(at),
                    value.wrapping_shr(8 * at) as u64,
                );
            });
        }
    }
}

#[inline(always)]
fn gather_elements(address: u64, bytes: u32) -> u128 {
    let mut value = 0;
    for_each_element(bytes, |at| {
        value |= u128::from(isa::load_linked_element(address + u64::from(at))).wrapping_shl(8 * at);
    });
    value
}

#[inline(always)]
fn for_each_element(bytes: u32, mut visit: impl FnMut(u32)) {
    let mut at = 0;
    while at < bytes {
        visit(at);
        at += constant!(ELEMENT_BITS) / 8;
    }
}
