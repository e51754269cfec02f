//! A FIFO block's shared memory, and its plan's table.

use core::arch::asm;
use core::mem::offset_of;

use crate::abi::BlockState;

/// Reads a field of the block's state.
macro_rules! state {
    ($($field:ident).+) => {{
        let value: u64;
        // SAFETY: the entry kernel declares `block_state` with the size of that struct.
        unsafe {
            core::arch::asm!("ld.shared.u64 {}, [block_state+{}];", out(reg64) value,
                const core::mem::offset_of!(crate::abi::BlockState, $($field).+),
                options(pure, readonly, nostack));
        }
        value
    }};
}

macro_rules! set_state {
    ($($field:ident).+, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: as for `state!`; only thread 0 writes, and a barrier follows before others read.
        unsafe {
            core::arch::asm!("st.shared.u64 [block_state+{}], {};",
                const core::mem::offset_of!(crate::abi::BlockState, $($field).+),
                in(reg64) value, options(nostack));
        }
    }};
}

/// The word at a byte offset of the block's state.
#[inline(always)]
pub(super) fn read(offset: usize) -> u64 {
    let value;
    // SAFETY: the entry kernel declares `block_state`, and callers pass the offsets of its fields.
    unsafe {
        asm!("{{", ".reg .b32 at;", "mov.u32 at, block_state;", "add.u32 at, at, {offset};",
            "ld.shared.u64 {value}, [at];", "}}",
            offset = in(reg32) offset as u32, value = lateout(reg64) value,
            options(pure, readonly, nostack));
    }
    value
}

const SOURCES: usize = offset_of!(BlockState, piece.sources);

/// The address of the current piece's `read`th source.
#[inline(always)]
pub(super) fn source_address(read: u32) -> u64 {
    let address;
    // SAFETY: as for `state!`; the verifier keeps a step's reads within the array.
    unsafe {
        asm!("{{", ".reg .b32 at;", "mov.u32 at, block_state;", "mad.lo.u32 at, {read}, 8, at;",
            "ld.shared.u64 {address}, [at+{first}];", "}}",
            read = in(reg32) read, address = lateout(reg64) address, first = const SOURCES,
            options(pure, readonly, nostack));
    }
    address
}

#[inline(always)]
pub(super) fn set_source_address(read: u32, address: u64) {
    // SAFETY: as for `set_state!` and `source_address`.
    unsafe {
        asm!("{{", ".reg .b32 at;", "mov.u32 at, block_state;", "mad.lo.u32 at, {read}, 8, at;",
            "st.shared.u64 [at+{first}], {address};", "}}",
            read = in(reg32) read, address = in(reg64) address, first = const SOURCES, options(nostack));
    }
}

/// A word of the table that the entry kernel's module declares.
#[inline(always)]
pub(super) fn table(index: u32) -> u32 {
    let value;
    // SAFETY: the emitter passes only indices of its own table.
    unsafe {
        asm!(
            "{{",
            ".reg .b64 address;",
            "mov.u64 address, plan_table;",
            "mad.wide.u32 address, {index}, 4, address;",
            "ld.RS_TABLE_SPACE.u32 {value}, [address];",
            "}}",
            index = in(reg32) index, value = lateout(reg32) value, options(nomem, nostack));
    }
    value
}
