//! The variants of `std`'s own structs and enums.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use crate::tree::{Derives, Variant};

/// `Option` is not among them: it is so common that it has values of its own.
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
