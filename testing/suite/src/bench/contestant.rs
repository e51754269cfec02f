//! Who is timed.

use serde::{Deserialize, Serialize};

/// In the order of their turns: NCCL comes last, so that it cannot use up the others' time.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
pub(super) enum Contestant {
    Ordinary,
    Registered,
    Copy,
    Empty,
    EmptyCooperative,
    Nccl,
    NcclSymmetric,
}

impl Contestant {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "Ringsmith",
            Self::Registered => "Ringsmith, registered",
            Self::Copy => "Copy",
            Self::Empty => "Empty kernel",
            Self::EmptyCooperative => "Empty, cooperative",
            Self::Nccl => "NCCL",
            Self::NcclSymmetric => "NCCL, symmetric",
        }
    }

    pub(super) fn is_nccl(self) -> bool {
        matches!(self, Self::Nccl | Self::NcclSymmetric)
    }
}
