//! The host backend: a thread for each rank steps that rank's blocks, over FIFOs in shared memory.

mod arithmetic;
mod communicator;
mod fifo;
mod group;
mod memory;
mod messages;
mod native;
mod rank;
mod team;
mod transfer;

pub use communicator::{Host, HostCommunicator};
pub use group::HostGroup;
pub use native::HostWindow;

use crate::layout::Tuning;

/// A FIFO and the tile being moved stay within a core's L2 cache.
const DEFAULT_TUNING: Tuning = Tuning { fifo_bytes: 256 << 10, fifo_tiles: 4 };

/// A communicator's FIFOs are allocated whole, so a rank that sends on many gets smaller ones.
fn tuning_for(connections: usize) -> Tuning {
    const BYTES_FOR_A_RANK: usize = 2 << 20;
    let share = BYTES_FOR_A_RANK / connections.next_power_of_two();
    Tuning { fifo_bytes: share.clamp(4 << 10, DEFAULT_TUNING.fifo_bytes), ..DEFAULT_TUNING }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
