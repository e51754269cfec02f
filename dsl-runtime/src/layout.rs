//! How a call's elements are cut into chunks and tiles. Both backends cut chunks alike, which is
//! why they reduce each element in the same order.

use ringsmith_compiler::Plan;
use ringsmith_kernels::abi::{LINE_BYTES, VECTOR_BYTES};

pub(crate) const VECTOR: usize = VECTOR_BYTES as usize;
const LINE: usize = LINE_BYTES as usize;
const MAX_FIFO_BYTES: usize = 1 << 28;

/// A share is all chunks' bodies, then a remainder of less than one vector for each chunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) share_bytes: usize,
    pub(crate) body_bytes: usize,
    /// The body and, if there is a remainder, one vector of it or of padding.
    pub(crate) chunk_bytes: usize,
}

impl Layout {
    pub(crate) fn new(plan: &Plan, share_bytes: usize) -> Self {
        let chunks = plan.executable().shape.chunks() * plan.instances();
        let body_bytes = share_bytes / (chunks * VECTOR) * VECTOR;
        let remainder = if body_bytes * chunks < share_bytes { VECTOR } else { 0 };
        Self { share_bytes, body_bytes, chunk_bytes: body_bytes + remainder }
    }

    /// The scratch of one rank.
    pub(crate) fn scratch_bytes(self, plan: &Plan) -> usize {
        (plan.executable().scratch_chunks * plan.instances()).saturating_mul(self.chunk_bytes)
    }
}

/// Sizes that trade memory and cache for fewer signals. Any values give correct results.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// What a connection holds, unless the plan needs more.
    pub fifo_bytes: usize,
    /// How many tiles that is, unless the plan needs more.
    pub fifo_tiles: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pipeline {
    /// A power of two.
    pub(crate) fifo_bytes: usize,
    /// A multiple of a line, at most half the FIFO.
    pub(crate) tile_bytes: usize,
}

impl Tuning {
    /// Sizes at which a connection holds as many chunks as the verifier found that `plan` needs.
    pub(crate) fn pipeline(self, plan: &Plan) -> Pipeline {
        let tiles = self.fifo_tiles.clamp(2, 1024).max(plan.fifo_chunks());
        let fifo_bytes = self.fifo_bytes.min(MAX_FIFO_BYTES).max(tiles * LINE).next_power_of_two();
        Pipeline { fifo_bytes, tile_bytes: fifo_bytes / tiles / LINE * LINE }
    }
}
