//! Where a plan's partial results are rounded, and how they are held until then.

use crate::named::named_enum;

named_enum! {
    /// Where a plan rounds partial results to the element type. Every backend and lowering follows it.
    ///
    /// It matters only where the accumulator is wider than the element: in sums and products of the
    /// 16-bit and 8-bit floats, and in means.
    #[non_exhaustive]
    pub enum Rounding {
        /// After every ⊕, as in version 1 of the plan format. A mean is rounded as by `Links`.
        Operations = "operations",
        /// Where a partial result crosses a link. Those of 8-bit floats and integer means cross it wide.
        Links = "links",
        /// Only at the end, so all partial results travel wide.
        Results = "results",
    }
}

/// How a value is held in memory and on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// In the element type. A mean holds its sum divided by `divisor`, which other operators ignore.
    Element {
        /// The number of ranks once the mean is finished, and until then a power of two.
        divisor: u16,
    },
    /// As accumulators, each cut into limbs of an element's size. Each limb has a chunk of its own,
    /// least significant first, so an element's limbs lie where the element would.
    Wide {
        /// 2 or 4.
        limbs: u8,
    },
}

impl Encoding {
    /// That of an input, and of everything in a plan with no wide accumulator.
    pub const PLAIN: Self = Self::Element { divisor: 1 };

    /// How many chunks one chunk of such values takes.
    #[inline]
    pub fn limbs(self) -> usize {
        match self {
            Self::Element { .. } => 1,
            Self::Wide { limbs } => limbs.into(),
        }
    }

    /// 0 if it is wide, which is how kernels are told.
    #[inline]
    pub fn divisor(self) -> u16 {
        match self {
            Self::Element { divisor } => divisor,
            Self::Wide { .. } => 0,
        }
    }

    /// Whether it holds accumulators.
    #[inline]
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Wide { .. })
    }
}

/// What a plan's [`Rounding`] comes to for some element type and operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Every ⊕ gives an element.
    Element,
    /// Accumulators have two limbs, and are rounded where they cross a link.
    DoubleAtRanks,
    /// They have two limbs, and only results are rounded.
    Double,
    /// They have four, and only results are rounded.
    Quadruple,
}

impl Precision {
    pub(crate) const COUNT: usize = 4;

    /// How many elements an accumulator is as large as.
    pub fn limbs(self) -> usize {
        self.unrounded().limbs()
    }

    /// The encoding of a partial result that is not rounded.
    pub fn unrounded(self) -> Encoding {
        match self {
            Self::Element => Encoding::PLAIN,
            Self::DoubleAtRanks | Self::Double => Encoding::Wide { limbs: 2 },
            Self::Quadruple => Encoding::Wide { limbs: 4 },
        }
    }

    pub(crate) fn rounding(self) -> Rounding {
        match self {
            Self::Element => Rounding::Operations,
            Self::DoubleAtRanks => Rounding::Links,
            Self::Double | Self::Quadruple => Rounding::Results,
        }
    }
}
