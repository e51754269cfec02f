//! How a call of the direct form is cut into items, and those into tiles for its blocks.

use ringsmith_compiler::Plan;
use ringsmith_compiler::internal::{Layout, Tuning, VECTOR};
use ringsmith_kernels::direct_abi::{MAX_BLOCKS, MAX_THREADS};

use crate::cuda::driver::WARP;

/// It follows from facts that are the same on all ranks.
#[derive(Clone, Copy, Debug)]
pub(in crate::cuda) struct Cut {
    pub(super) layout: Layout,
    pub(super) body_items: usize,
    pub(super) items: usize,
    /// A FIFO's tile: what a block moves of each chunk between two signals.
    most_tile_items: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub(super) blocks: usize,
    pub(super) tile_items: usize,
}

impl Cut {
    pub(in crate::cuda) fn new(plan: &Plan, share_bytes: usize, tuning: Tuning) -> Self {
        let layout = Layout::new(plan, share_bytes);
        let items = |bytes: usize| bytes / VECTOR * plan.instances();
        let tile_items = tuning.fifo_bytes / tuning.fifo_tiles.max(1) / VECTOR;
        Self {
            layout,
            body_items: items(layout.body_bytes),
            items: items(layout.chunk_bytes),
            most_tile_items: tile_items.clamp(WARP as usize, 1 << 20).next_power_of_two(),
        }
    }

    /// All calls up to a tile share one size of packet slot, and larger ones double it.
    pub(super) fn slot_bytes(self) -> usize {
        self.items.max(self.most_tile_items).next_power_of_two() * VECTOR
    }

    /// More blocks come first, until each thread has one item; then longer tiles; then more tiles.
    pub(super) fn tiling(self, most_blocks: usize) -> Tiling {
        let wanted = self.items.div_ceil(self.most_tile_items.min(MAX_THREADS as usize));
        let blocks = wanted.min(most_blocks).clamp(1, MAX_BLOCKS as usize);
        // Equal rounds keep all blocks busy to the end, and whole warps keep to whole lines.
        let rounds = self.items.div_ceil(blocks * self.most_tile_items);
        let tile_items = self.items.div_ceil(blocks * rounds).next_multiple_of(WARP as usize);
        Tiling { blocks: blocks.min(self.items.div_ceil(tile_items)), tile_items }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiling(bytes: usize, most_blocks: usize) -> (usize, Tiling) {
        let plan = ringsmith_library::allreduce_allpairs::plan(8).unwrap();
        let cut = Cut::new(plan, bytes, Tuning::CUDA);
        (cut.items, cut.tiling(most_blocks))
    }

    #[test]
    fn every_block_has_a_tile() {
        for bytes in (0..31).flat_map(|power| [1 << power, (3 << power) + 4]) {
            for most_blocks in [0, 1, 33, 5000] {
                let (items, Tiling { blocks, tile_items }) = tiling(bytes, most_blocks);
                assert!((1..=most_blocks.clamp(1, MAX_BLOCKS as usize)).contains(&blocks));
                assert!((blocks - 1) * tile_items < items, "{bytes} bytes, {most_blocks} blocks");
            }
        }
    }

    #[test]
    fn a_large_call_loads_all_blocks_evenly() {
        for bytes in [64 << 20, 100_000_004, 1 << 30] {
            let (items, Tiling { blocks, tile_items }) = tiling(bytes, 33);
            let busiest = items.div_ceil(blocks * tile_items) * tile_items;
            assert!(blocks == 33 && busiest * blocks * 100 < items * 102, "{bytes} bytes");
        }
    }
}
