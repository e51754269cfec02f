//! A block's shared memory, and the words of its rank's row.

use core::arch::asm;

use crate::direct_abi::{BlockState, Point, RankMemory, Resolved, Space, Word};

/// The word at a byte offset of the block's state.
#[inline(always)]
pub(super) fn read(offset: u32) -> u64 {
    let value;
    // SAFETY: the entry kernel declares `direct_state` with room for the struct and the longest row.
    unsafe {
        asm!("{{", ".reg .b32 at;", "mov.u32 at, direct_state;", "add.u32 at, at, {offset};",
            "ld.shared.u64 {value}, [at];", "}}",
            offset = in(reg32) offset, value = lateout(reg64) value,
            options(pure, readonly, nostack));
    }
    value
}

#[inline(always)]
pub(super) fn write(offset: u32, value: u64) {
    // SAFETY: as for `read`; each word has one writer, and a barrier follows before others read.
    unsafe {
        asm!("{{", ".reg .b32 at;", "mov.u32 at, direct_state;", "add.u32 at, at, {offset};",
            "st.shared.u64 [at], {value};", "}}",
            offset = in(reg32) offset, value = in(reg64) value, options(nostack));
    }
}

#[inline(always)]
pub(super) fn rank() -> u32 {
    read(field!(rank)) as u32
}

/// The address of one of a rank's memories, by the number of its [`Space`].
#[inline(always)]
pub(super) fn base(rank: u32, space: u32) -> u64 {
    read(field!(memories) + rank * size_of::<RankMemory>() as u32 + 8 * space)
}

#[inline(always)]
pub(super) fn control(rank: u32) -> u64 {
    base(rank, Space::Packets as u32)
}

/// The address of the input or the output that `rank` offers, by the number of its [`Space`].
#[inline(always)]
pub(super) fn offered(rank: u32, space: u32) -> u64 {
    read(field!(offered) + 16 * rank + 8 * space)
}

#[inline(always)]
pub(super) fn set_offered(rank: u32, [input, output]: [u64; 2]) {
    write(field!(offered) + 16 * rank, input);
    write(field!(offered) + 16 * rank + 8, output);
}

/// A word of the rank's row, from the table that the entry kernel's module declares.
#[inline(always)]
pub(super) fn table(at: u32) -> Word {
    let index = rank() * constant!(ROW_WORDS) + at;
    let word;
    // SAFETY: the table has a row for each rank, and callers stay within theirs.
    unsafe {
        asm!("{{", ".reg .b64 address;", "mov.u64 address, direct_table;",
            "mad.wide.u32 address, {index}, 8, address;", "ld.global.u64 {word}, [address];", "}}",
            index = in(reg32) index, word = lateout(reg64) word, options(nomem, nostack));
    }
    Word(word)
}

#[inline(always)]
fn place_of(at: u32) -> u32 {
    size_of::<BlockState>() as u32 + at * size_of::<Resolved>() as u32
}

#[inline(always)]
pub(super) fn resolved(at: u32) -> Resolved {
    Resolved { address: read(place_of(at)), word: Word(read(place_of(at) + 8)) }
}

#[inline(always)]
pub(super) fn set_resolved(at: u32, address: u64, word: Word) {
    write(place_of(at), address);
    write(place_of(at) + 8, word.0);
}

/// The inverses of its constructors.
impl Word {
    #[inline(always)]
    pub(super) fn is_cell(self) -> bool {
        self.0 & Self::CELL != 0
    }

    #[inline(always)]
    pub(super) fn is_raw(self) -> bool {
        self.0 & Self::RAW != 0
    }

    #[inline(always)]
    pub(super) fn divisor(self) -> u32 {
        (self.0 >> Self::DIVISOR_AT) as u32 & 0x3fff
    }

    /// A cell's index, a pass's place, or a set of peers.
    #[inline(always)]
    pub(super) fn value(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub(super) fn has_peer(self, peer: u32) -> bool {
        self.value().checked_shr(peer).is_some_and(|bits| bits & 1 != 0)
    }

    #[inline(always)]
    pub(super) fn point(self) -> Point {
        Point((self.0 >> 32) as u16)
    }

    #[inline(always)]
    pub(super) fn owner(self) -> u32 {
        (self.0 >> 32) as u32 & 0xff
    }

    #[inline(always)]
    pub(super) fn space(self) -> u32 {
        (self.0 >> 40) as u32 & 3
    }

    #[inline(always)]
    pub(super) fn is_in(self, space: Space) -> bool {
        self.space() == space as u32
    }

    /// Whether it is the caller's memory, in which instances are apart and a remainder may be short.
    #[inline(always)]
    pub(super) fn is_in_buffer(self) -> bool {
        self.space() < Space::Scratch as u32
    }
}
