//! What a value of a struct or enum knows of its type. A struct is a type with one variant.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use crate::tree::TypeId;

pub(crate) struct Variant {
    pub(crate) name: String,
    /// Tells it from the type's other variants, and orders them.
    pub(crate) discriminant: i128,
    /// Those of a tuple are `0`, `1`….
    pub(crate) fields: Vec<String>,
    /// By field. Empty for the generic types of `std`.
    pub(crate) types: Vec<TypeId>,
    pub(crate) derives: Derives,
}

/// Which comparisons are known to go field by field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Derives {
    Neither,
    Equality,
    Order,
    /// `cmp::Reverse`
    ReversedOrder,
}

/// The variants that `std` defines, apart from `Option`'s.
#[derive(Clone, Copy)]
pub(crate) enum Standard {
    Less,
    Equal,
    Greater,
    Reverse,
    Ok,
    Err,
}

impl Standard {
    pub(crate) fn of(order: Ordering) -> Self {
        match order {
            Ordering::Less => Self::Less,
            Ordering::Equal => Self::Equal,
            Ordering::Greater => Self::Greater,
        }
    }

    pub(crate) fn variant(self) -> Arc<Variant> {
        static VARIANTS: LazyLock<[Arc<Variant>; 6]> = LazyLock::new(|| {
            [
                ("Less", -1, 0, Derives::Order),
                ("Equal", 0, 0, Derives::Order),
                ("Greater", 1, 0, Derives::Order),
                ("Reverse", 0, 1, Derives::ReversedOrder),
                ("Ok", 0, 1, Derives::Order),
                ("Err", 1, 1, Derives::Order),
            ]
            .map(|(name, discriminant, fields, derives)| {
                let (name, fields) = (name.to_owned(), vec!["0".to_owned(); fields]);
                Arc::new(Variant { name, discriminant, fields, types: Vec::new(), derives })
            })
        });
        VARIANTS[self as usize].clone()
    }
}
