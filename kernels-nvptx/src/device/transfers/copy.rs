//! A block moves a piece, with the widest accesses that its alignment allows.

use super::super::isa::{self, load_element, store_element};

/// Accesses that a thread loads before it stores any.
const IN_FLIGHT: usize = 4;

/// The module declares `transfer_piece`, of three words: the source, destination and length.
#[inline(always)]
pub(super) fn describe(source: u64, destination: u64, bytes: u64) {
    // SAFETY: only the first thread writes, and a barrier follows before others read.
    unsafe {
        core::arch::asm!("st.shared.u64 [transfer_piece], {};",
            "st.shared.u64 [transfer_piece+8], {};", "st.shared.u64 [transfer_piece+16], {};",
            in(reg64) source, in(reg64) destination, in(reg64) bytes, options(nostack));
    }
}

#[inline(always)]
pub(super) fn move_piece() {
    let (source, destination, bytes): (u64, u64, u64);
    // SAFETY: reads what `describe` wrote before the last barrier.
    unsafe {
        core::arch::asm!("ld.shared.u64 {}, [transfer_piece];",
            "ld.shared.u64 {}, [transfer_piece+8];", "ld.shared.u64 {}, [transfer_piece+16];",
            out(reg64) source, out(reg64) destination, out(reg64) bytes, options(nostack));
    }
    let (bytes, addresses) = (bytes as u32, (source | destination) as u32);
    let moved = if addresses.is_multiple_of(16) {
        move_units::<16, _>(
            bytes,
            |at| load_vector!("global", source + at),
            |at, value| store_vector!("global", destination + at, value),
        )
    } else if addresses.is_multiple_of(4) {
        move_elements::<4>(source, destination, bytes)
    } else if addresses.is_multiple_of(2) {
        move_elements::<2>(source, destination, bytes)
    } else {
        0
    };
    move_elements::<1>(source + u64::from(moved), destination + u64::from(moved), bytes - moved);
}

#[inline(always)]
fn move_elements<const SIZE: u32>(source: u64, destination: u64, bytes: u32) -> u32 {
    move_units::<SIZE, _>(
        bytes,
        |at| load_element::<SIZE>(source + at),
        |at, value| store_element::<SIZE>(destination + at, value),
    )
}

/// Moves as many whole units as there are, and returns their bytes.
#[inline(always)]
fn move_units<const SIZE: u32, T: Copy>(
    bytes: u32,
    load: impl Fn(u64) -> T,
    store: impl Fn(u64, T),
) -> u32 {
    let (whole, stride) = (bytes / SIZE * SIZE, isa::threads() * SIZE);
    let mut at = isa::thread() * SIZE;
    while at + (IN_FLIGHT as u32 - 1) * stride < whole {
        let offset = |k: usize| u64::from(at + k as u32 * stride);
        let values: [T; IN_FLIGHT] = core::array::from_fn(|k| load(offset(k)));
        (0..IN_FLIGHT).for_each(|k| store(offset(k), values[k]));
        at += IN_FLIGHT as u32 * stride;
    }
    while at < whole {
        store(at.into(), load(at.into()));
        at += stride;
    }
    whole
}
