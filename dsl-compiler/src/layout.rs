//! How a call's elements are cut into chunks and tiles. Both backends cut chunks alike, which is
//! why they reduce each element in the same order.

use ringsmith_kernels::abi::{LINE_BYTES, VECTOR_BYTES};

use crate::Plan;

/// Chunks are a whole number of these many bytes.
pub const VECTOR: usize = VECTOR_BYTES as usize;
const LINE: usize = LINE_BYTES as usize;
const MAX_FIFO_BYTES: usize = 1 << 28;
/// Up to here a chunk is too small to fill a block, so a step moves its chunks side by side.
const SMALL_CHUNK_BYTES: usize = 8 << 10;

/// A share is all chunks' bodies, then a remainder of less than one vector for each chunk.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// `count` elements.
    pub share_bytes: usize,
    /// The whole vectors of one chunk.
    pub body_bytes: usize,
    /// The body and, if there is a remainder, one vector of it or of padding.
    pub chunk_bytes: usize,
}

impl Layout {
    /// The cut of a share among all of `plan`'s chunks and instances.
    pub fn new(plan: &Plan, share_bytes: usize) -> Self {
        let chunks = plan.executable().shape.chunks() * plan.instances();
        let body_bytes = share_bytes / (chunks * VECTOR) * VECTOR;
        let remainder = if body_bytes * chunks < share_bytes { VECTOR } else { 0 };
        Self { share_bytes, body_bytes, chunk_bytes: body_bytes + remainder }
    }

    /// The scratch of one rank.
    pub fn scratch_bytes(self, plan: &Plan) -> usize {
        self.bytes_of(plan.executable().scratch_chunks, plan)
    }

    /// So many whole chunks, for each of `plan`'s instances.
    pub fn bytes_of(self, chunks: usize, plan: &Plan) -> usize {
        (chunks * plan.instances()).saturating_mul(self.chunk_bytes)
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

/// The sizes with which one plan runs.
#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    /// A power of two.
    pub fifo_bytes: usize,
    /// A multiple of a line, at most half the FIFO with all its limbs.
    pub tile_bytes: usize,
}

impl Pipeline {
    /// How many chunks of `bytes` a connection holds.
    pub fn capacity(self, bytes: usize) -> usize {
        self.fifo_bytes / bytes.max(1).next_multiple_of(LINE)
    }

    /// How many chunks of `bytes` a GPU's step moves between two signals.
    pub fn piece_chunks(self, bytes: usize, most_chunks_sent: usize) -> usize {
        // The verifier's figure is for single chunks. Larger pieces are safe if nothing can fill up.
        let never_fills = most_chunks_sent <= self.capacity(bytes);
        if never_fills { (SMALL_CHUNK_BYTES / bytes.max(1)).max(1) } else { 1 }
    }
}

impl Tuning {
    /// A FIFO and the tile being moved stay within a core's L2 cache.
    pub const HOST: Self = Self { fifo_bytes: 256 << 10, fifo_tiles: 4 };
    /// Measured with all ranks on one GPU, where it keeps the FIFOs of a full grid in the L2 cache.
    pub const CUDA: Self = Self { fifo_bytes: 128 << 10, fifo_tiles: 4 };

    /// A host communicator's FIFOs are allocated whole, so a rank that sends on many gets smaller ones.
    pub fn host_communicator(connections: usize) -> Self {
        const BYTES_FOR_A_RANK: usize = 2 << 20;
        let share = BYTES_FOR_A_RANK / connections.next_power_of_two();
        Self { fifo_bytes: share.clamp(4 << 10, Self::HOST.fifo_bytes), ..Self::HOST }
    }

    /// Sizes at which a connection holds as many chunks as the verifier found that `plan` needs.
    pub fn pipeline(self, plan: &Plan) -> Pipeline {
        let chunks = self.fifo_tiles.clamp(2, 1024).max(plan.fifo_chunks());
        let tiles = chunks * plan.executable().limbs_sent;
        let fifo_bytes = self.fifo_bytes.min(MAX_FIFO_BYTES).max(tiles * LINE).next_power_of_two();
        Pipeline { fifo_bytes, tile_bytes: fifo_bytes / tiles / LINE * LINE }
    }
}
