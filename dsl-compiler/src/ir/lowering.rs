//! The ways in which a plan can be carried out.

use crate::named::named_enum;

named_enum! {
    /// How a plan's transfers are carried out. All give the same bits.
    #[non_exhaustive]
    pub enum Lowering {
        /// Through bounded FIFOs, step by step as in MSCCL. It works on any buffers.
        Fifo = "fifo",
        /// As loads and stores on peers' buffers, which must be registered.
        Direct = "direct",
        /// As flagged packets with no handshake. It works on any buffers, if they are small.
        Packets = "packets",
    }
}
