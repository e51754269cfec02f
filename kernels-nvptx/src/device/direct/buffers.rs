//! A pass over any ranks' buffers and scratch, with plain accesses.
//!
//! A thread keeps eight loads in flight: from eight sources, or from fewer in several *rows*. A row
//! is one of its items or, where whole vectors will not do, one element of an item.

use super::pass::{
    Pass, Reduction, Spot, Stored, each_load, next_batch, pass_functions, sources, tile_end,
};
use crate::device::isa;

pass_functions!(run: direct_pass 1, direct_pass_double 2, direct_pass_quadruple 4);

#[inline(always)]
fn run<const LIMBS: usize>(pass: Pass, first: u32) {
    let threads = isa::threads();
    let (place, rows) = (pass.header().value(), constant!(ROWS));
    let whole_items = launch!(whole_items) + u64::from(place < launch!(longer_chunks) as u32);
    let whole_end = tile_end(first, whole_items);

    let mut item = first + isa::thread();
    while item < whole_end {
        let item_in = |row: u32| item + row * threads;
        move_rows::<true, LIMBS>(
            pass,
            |row| item_in(row) < whole_end,
            |row| Spot::of(item_in(row), place),
        );
        item += rows * threads;
    }

    // The thread's first item that the loop above has not taken.
    let rest = whole_end.max(first);
    let mut item = rest + ((first + isa::thread()).wrapping_sub(rest) & (threads - 1));
    while item < tile_end(first, launch!(items)) {
        let (spot, size) = (Spot::of(item, place), constant!(ELEMENT_BITS) / 8);
        let mut done = 0;
        while done < spot.present {
            let byte = |row: u32| done + row * size;
            let element = |row: u32| Spot {
                in_buffer: spot.in_buffer + u64::from(byte(row)),
                packed: spot.packed + u64::from(byte(row)),
                present: size,
            };
            move_rows::<false, LIMBS>(pass, |row| byte(row) < spot.present, element);
            done += rows * size;
        }
        item += threads;
    }
}

/// Row 0 is always there.
#[inline(always)]
fn move_rows<const VECTORS: bool, const LIMBS: usize>(
    pass: Pass,
    is_there: impl Fn(u32) -> bool,
    spot: impl Fn(u32) -> Spot,
) {
    let shift = constant!(BATCH_SHIFT);
    let (mut skipped, mut reduction) = (0, Reduction::<LIMBS>::EMPTY);
    loop {
        let (row, source) = (|load: u32| load >> shift, |load: u32| skipped + load % (1 << shift));
        let has_row = |row: u32| row == 0 || (LIMBS < 4 || row < constant!(ROWS)) && is_there(row);
        let is_used = each_load!(|load| source(load) < sources() && has_row(row(load)));
        let spots = each_load!(|load| spot(row(load)));
        let loaded = each_load!(|load| if is_used[load as usize] {
            let address = spots[load as usize].address_in(pass.source(source(load)));
            if VECTORS {
                load_vector!("global", address)
            } else {
                [isa::load_linked_element(address), 0]
            }
        } else {
            [0; 2]
        });
        each_load!(|load| if is_used[load as usize] {
            reduction.add(pass, source(load), loaded[load as usize]);
            if source(load) + 1 == sources() {
                store::<VECTORS, LIMBS>(pass, spots[load as usize], reduction.result(pass));
            }
        });
        if !next_batch(&mut skipped) {
            return;
        }
    }
}

#[inline(always)]
fn store<const VECTORS: bool, const LIMBS: usize>(
    pass: Pass,
    spot: Spot,
    mut result: Stored<LIMBS>,
) {
    let mut destination = 0;
    while destination < constant!(DESTINATIONS) {
        let address = spot.address_in(pass.destination(destination));
        let value = result.take();
        match VECTORS {
            true => store_vector!("global", address, value),
            false => isa::store_linked_element(address, value[0]),
        }
        destination += 1;
    }
}
