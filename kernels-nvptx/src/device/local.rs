//! The kernels that work on one rank's own memory, and wait for nothing.

use super::arithmetic::{operate, repeated};
use super::isa::{self, Vector, load_element, store_element};
use crate::abi::VECTOR_BYTES;
use crate::local_abi::{Arithmetic, Combination, Operation, Packing};

/// Vectors that a thread loads before it stores any.
const IN_FLIGHT: usize = 4;

/// Blocks take *stripes* of the parts in turn, each of [`IN_FLIGHT`] vectors for every thread.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn local_pack(packing: Packing) {
    let Packing { instances, chunks, share_bytes, body_bytes, offset, bytes, strides, .. } =
        packing;
    let row = u64::from(isa::threads()) * VECTOR_BYTES;
    let stripe_bytes = IN_FLIGHT as u64 * row;
    let stripes = divide(bytes + stripe_bytes - 1, stripe_bytes).0;
    let mut number = u64::from(isa::block());
    while number < packing.shares * instances * chunks * stripes {
        let (part, stripe) = divide(number, stripes);
        let (share, place) = divide(part, instances * chunks);
        let (instance, chunk) = divide(place, chunks);
        let packed =
            packing.packed + share * strides[0] + instance * strides[1] + chunk * strides[2];
        let share = packing.buffer + share * share_bytes;
        let in_body = place * body_bytes + offset;
        let ends =
            |buffer, packed| if packing.unpacks == 0 { (buffer, packed) } else { (packed, buffer) };

        let mut at = stripe * stripe_bytes + u64::from(isa::thread()) * VECTOR_BYTES;
        let last = at + (IN_FLIGHT as u64 - 1) * row;
        if last < bytes && offset + last < body_bytes && share.is_multiple_of(VECTOR_BYTES) {
            let (from, to) = ends(share + in_body + at, packed + at);
            let values: [Vector; IN_FLIGHT] =
                core::array::from_fn(|k| load_vector!("global", from + k as u64 * row));
            (0..IN_FLIGHT).for_each(|k| store_vector!("global", to + k as u64 * row, values[k]));
        } else {
            while at <= last && at < bytes {
                let in_remainder = instances * chunks * body_bytes + place * VECTOR_BYTES;
                let start = if offset + at < body_bytes { in_body + at } else { in_remainder };
                let present = share_bytes.saturating_sub(start).min(VECTOR_BYTES);
                if present < VECTOR_BYTES && packing.unpacks == 0 {
                    store_vector!("global", packed + at, [0; 2]);
                }
                let (from, to) = ends(share + start, packed + at);
                copy_vector(from, to, present);
                at += row;
            }
        }
        number += u64::from(read_u32!("%nctaid.x"));
    }
}

/// The quotient and the remainder, with no path that panics.
#[inline(always)]
fn divide(dividend: u64, divisor: u64) -> (u64, u64) {
    let quotient = dividend.checked_div(divisor).unwrap_or(0);
    (quotient, dividend - quotient * divisor)
}

/// Copies the first `bytes` of a vector, with the widest accesses that fit.
#[inline(always)]
fn copy_vector(from: u64, to: u64, bytes: u64) {
    let offsets = from | to | bytes;
    if bytes == VECTOR_BYTES && offsets.is_multiple_of(VECTOR_BYTES) {
        store_vector!("global", to, load_vector!("global", from));
    } else if offsets.is_multiple_of(4) {
        copy_elements::<4>(from, to, bytes);
    } else {
        copy_elements::<1>(from, to, bytes);
    }
}

#[inline(always)]
fn copy_elements<const SIZE: u32>(from: u64, to: u64, bytes: u64) {
    let mut at = 0;
    while at < bytes {
        store_element::<SIZE>(to + at, load_element::<SIZE>(from + at));
        at += u64::from(SIZE);
    }
}

/// A thread takes a word at a time.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn local_combine(combination: Combination) {
    let Combination { result, left, right, scales, scalar_address, divisor, .. } = combination;
    let arithmetic = Arithmetic(combination.arithmetic as u32);
    let scalar = || combination.scalar;
    let scalars = match arithmetic.element_bytes() {
        _ if scales == 0 => 0,
        1 => repeated::<1>(scalar, scalar_address),
        2 => repeated::<2>(scalar, scalar_address),
        4 => repeated::<4>(scalar, scalar_address),
        _ => repeated::<8>(scalar, scalar_address),
    };
    let threads = u64::from(isa::threads());
    let mut at = 8 * (u64::from(isa::block()) * threads + u64::from(isa::thread()));
    while at < combination.bytes {
        let mut value = load!("global", right + at);
        if scales != 0 {
            value = operate(arithmetic.with(Operation::Prod).0, value, scalars);
        }
        if left != 0 {
            value = operate(arithmetic.0, load!("global", left + at), value);
        }
        if divisor != 0 {
            value = operate(arithmetic.with(Operation::Divide).0, value, divisor);
        }
        store!("global", result + at, value);
        at += 8 * threads * u64::from(read_u32!("%nctaid.x"));
    }
}
