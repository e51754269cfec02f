//! What the computing instructions compute, as pure functions on register values.
//!
//! A register is a `u64` whose bits above the width of its type mean nothing: each operation looks
//! only at the bits of its operand type.

mod float;
mod format;
mod integer;

pub(crate) use float::{Conversion, FloatOp, FloatType};
pub(crate) use format::{Format, Rounding};
pub(crate) use integer::{AtomicOp, Int, IntOp};

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Comparison(u8);

impl Comparison {
    const LESS: u8 = 1;
    const EQUAL: u8 = 2;
    const GREATER: u8 = 4;
    const UNORDERED: u8 = 8;

    pub(crate) fn of_integers(name: &str) -> Option<Self> {
        match name {
            "lo" => Self::ordered("lt"),
            "ls" => Self::ordered("le"),
            "hi" => Self::ordered("gt"),
            "hs" => Self::ordered("ge"),
            _ => Self::ordered(name),
        }
    }

    pub(crate) fn of_floats(name: &str) -> Option<Self> {
        match (name, name.strip_suffix('u')) {
            ("num", _) => Some(Self(Self::LESS | Self::EQUAL | Self::GREATER)),
            ("nan", _) => Some(Self(Self::UNORDERED)),
            (_, Some(ordered)) => Some(Self(Self::ordered(ordered)?.0 | Self::UNORDERED)),
            _ => Self::ordered(name),
        }
    }

    fn ordered(name: &str) -> Option<Self> {
        Some(Self(match name {
            "eq" => Self::EQUAL,
            "ne" => Self::LESS | Self::GREATER,
            "lt" => Self::LESS,
            "le" => Self::LESS | Self::EQUAL,
            "gt" => Self::GREATER,
            "ge" => Self::GREATER | Self::EQUAL,
            _ => return None,
        }))
    }

    #[inline]
    fn holds(self, outcome: Option<std::cmp::Ordering>) -> bool {
        let bit = outcome.map_or(Self::UNORDERED, |order| 1 << (order as i8).wrapping_add(1));
        self.0 & bit != 0
    }
}
