//! Reads the enums that users spell out.

use crate::finding::FindingKind;
use crate::ir::rounding::Rounding;
use crate::ir::shape::{Collective, Protocol};
use crate::reduction::{DataType, Operator};

/// Gives a `named_enum!` a case-blind `FromStr`, whose error calls it `$what`.
macro_rules! parse_by_name {
    ($name:ident, $what:literal) => {
        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let known = Self::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(text));
                known.copied().ok_or_else(|| {
                    let names = Vec::from_iter(Self::ALL.iter().map(|it| it.name())).join(", ");
                    let message = format!("unknown {} {text:?}: use one of {names}", $what);
                    $crate::Error::invalid(message)
                })
            }
        }
    };
}

pub(crate) use parse_by_name;

parse_by_name!(Collective, "collective");
parse_by_name!(Protocol, "protocol");
parse_by_name!(Rounding, "rounding");
parse_by_name!(DataType, "element type");
parse_by_name!(Operator, "operator");
parse_by_name!(FindingKind, "kind of finding");
