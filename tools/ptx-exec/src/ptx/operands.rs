//! The parts of an instruction: its modifiers and its operands.

use smallvec::SmallVec;

use super::Parsed;
use super::names::Symbol;
use super::parser::Parser;
use super::program::{Op, Operand, Reg};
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

impl Parser<'_> {
    pub(super) fn destination(&mut self) -> Parsed<Reg> {
        if self.tokens.eat("_") {
            return Ok(Reg::SINK);
        }
        let name = self.tokens.name()?;
        match self.names.find(name)? {
            Symbol::Register(reg) if reg.0 >= Reg::FIRST_ORDINARY.0 => Ok(reg),
            _ => Err(format!("`{name}` cannot be written")),
        }
    }

    /// A register, a number, a negated predicate or the address of a variable.
    pub(super) fn source(&mut self) -> Parsed<Operand> {
        if self.tokens.at_number() {
            return self.tokens.number().map(Operand::constant);
        }
        let negated = self.tokens.eat("!");
        let name = self.tokens.name()?;
        match self.names.find(name)? {
            Symbol::Register(reg) if negated => Ok(Operand::from(reg).negated()),
            Symbol::Register(reg) => Ok(reg.into()),
            Symbol::Variable { address, .. } if !negated => Ok(address.plus(self.offset()?)),
            _ => Err(format!("`{name}` cannot be used as a value")),
        }
    }

    /// An optional `+ number`.
    pub(super) fn offset(&mut self) -> Parsed<u64> {
        if self.tokens.eat("+") || self.tokens.peek() == "-" { self.tokens.number() } else { Ok(0) }
    }

    /// A source after a comma.
    pub(super) fn next_source(&mut self) -> Parsed<Operand> {
        self.tokens.expect(",")?;
        self.source()
    }

    /// A destination and `count` sources.
    pub(super) fn operands(&mut self, count: usize) -> Parsed<(Reg, [Operand; 3])> {
        let destination = self.destination()?;
        let mut sources = [Operand::constant(0); 3];
        for source in &mut sources[..count] {
            *source = self.next_source()?;
        }
        Ok((destination, sources))
    }

    /// Decodes an instruction that is one operation on `count` sources.
    pub(super) fn plain(&mut self, op: Op, count: usize) -> Parsed<()> {
        let (destination, sources) = self.operands(count)?;
        self.emit(op, &[destination], &sources);
        Ok(())
    }

    /// One item, or a list of `lanes` of them in braces.
    pub(super) fn vector<T>(
        &mut self,
        lanes: u8,
        item: fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let items = if self.tokens.eat("{") { self.list("}", item)? } else { vec![item(self)?] };
        if items.len() != usize::from(lanes) {
            return Err(format!("expected {lanes} elements, found {}", items.len()));
        }
        Ok(items)
    }
}
