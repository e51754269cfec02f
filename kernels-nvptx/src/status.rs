//! The word in which kernels report a failure, and how a stalled step fits in it.

/// What a block can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Chunks on its incoming connection.
    Data = 1,
    /// Room on its outgoing connection.
    Room = 2,
    /// Another block of its rank.
    Dependence = 3,
}

/// A wait that outlasted the time-out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// The rank that waited.
    pub rank: u16,
    /// Its block.
    pub block: u32,
    /// The position of the instruction in that block.
    pub instruction: u32,
    /// What did not come.
    pub wait: Wait,
}

/// The word that every wait watches. It is one word so that whoever writes last leaves it whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u64);

impl Status {
    /// Nothing is wrong.
    pub const RUNNING: Self = Self(0);
    /// The host has asked every wait to give up.
    pub const ABORTED: Self = Self(1);

    /// Packs a rank of 12 bits, a block of 23 and an instruction of 27.
    #[inline(always)]
    pub fn timed_out(stall: Stall) -> Self {
        let Stall { rank, block, instruction, wait } = stall;
        Self((wait as u64) << 62 | (rank as u64) << 50 | (block as u64) << 27 | instruction as u64)
    }

    /// The wait that timed out, if one did.
    #[inline]
    pub fn stall(self) -> Option<Stall> {
        let wait = match self.0 >> 62 {
            0 => return None,
            1 => Wait::Data,
            2 => Wait::Room,
            _ => Wait::Dependence,
        };
        let bits = |from: u32, width: u32| (self.0 >> from) as u32 & ((1 << width) - 1);
        Some(Stall {
            rank: bits(50, 12) as u16,
            block: bits(27, 23),
            instruction: bits(0, 27),
            wait,
        })
    }
}
