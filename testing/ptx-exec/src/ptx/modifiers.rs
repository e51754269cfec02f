//! The dotted words of opcodes and declarations.

use smallvec::SmallVec;

use super::Parsed;
use crate::arithmetic::{FloatType, Int};

pub(super) fn bits_of(ty: &str) -> Parsed<u8> {
    Int::parse(ty)
        .map(|int| int.bits)
        .or_else(|| FloatType::parse(ty).map(FloatType::bits))
        .ok_or_else(|| format!("unknown type `.{ty}`"))
}

/// The dotted suffixes of an opcode. A decoder takes those it understands, and any that is left
/// over refuses the instruction.
pub(super) struct Modifiers<'a>(SmallVec<[&'a str; 8]>);

impl<'a> Modifiers<'a> {
    pub(super) fn split(opcode: &'a str) -> (&'a str, Self) {
        let mut parts = opcode.split('.');
        (parts.next().unwrap_or(opcode), Self(parts.collect()))
    }

    pub(super) fn take(&mut self, name: &str) -> bool {
        self.take_with(|modifier| (modifier == name).then_some(())).is_some()
    }

    /// Takes the first modifier that `meaning` knows.
    pub(super) fn take_with<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) =
            self.0.iter().enumerate().find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.0.remove(index);
        Some(value)
    }

    pub(super) fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|modifier| {
            choices.iter().find(|(name, _)| *name == modifier).map(|&(_, value)| value)
        })
    }

    pub(super) fn integer(&mut self) -> Parsed<Int> {
        self.take_with(Int::parse).ok_or_else(|| "expected an integer type".into())
    }

    /// The type of an instruction that only moves bits.
    pub(super) fn any_type(&mut self) -> Parsed<Int> {
        self.take_with(|name| {
            Int::parse(name).or_else(|| Some(Int::unsigned(FloatType::parse(name)?.bits())))
        })
        .ok_or_else(|| "expected a type".into())
    }

    pub(super) fn finish(self) -> Parsed<()> {
        self.0.first().map_or(Ok(()), |name| Err(format!("unknown modifier `.{name}`")))
    }
}
