//! What the executor reports about device code.

use std::fmt;

use crate::order::DeviceId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    OutOfBounds,
    Misaligned,
    NoPeerAccess,
    Uninitialised,
    Race,
    DivergentBarrier,
    Hang,
    Trap,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::NoPeerAccess => "no-peer-access",
            Self::Uninitialised => "uninitialised",
            Self::Race => "race",
            Self::DivergentBarrier => "divergent-barrier",
            Self::Hang => "hang",
            Self::Trap => "trap",
        })
    }
}

/// Who did something.
#[derive(Clone, Debug)]
pub(crate) enum Place {
    Thread {
        device: DeviceId,
        kernel: String,
        block: [u32; 3],
        thread: u32,
        line: u32,
        /// The PTX at that line, unless its module is gone.
        text: Option<String>,
    },
    /// A thread of a launch too long ago to be named.
    EarlyLaunch { device: DeviceId, line: u32 },
    /// A copy, a fill or a wait on a stream.
    Stream(DeviceId),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread { device, kernel, block: [x, y, z], thread, line, text } => {
                write!(
                    f,
                    "{device} kernel {kernel} block ({x},{y},{z}) thread {thread} line {line}"
                )?;
                text.iter().try_for_each(|text| write!(f, " `{text}`"))
            }
            Self::EarlyLaunch { device, line } => write!(f, "{device} early launch line {line}"),
            Self::Stream(device) => write!(f, "{device} stream operation"),
        }
    }
}

/// Displays as one line that starts with its kind.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub kind: Kind,
    pub place: Place,
    pub detail: String,
    /// The other party to a race or a divergent barrier.
    pub other: Option<Place>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.kind, self.place, self.detail)?;
        self.other.iter().try_for_each(|other| write!(f, " {other}"))
    }
}
