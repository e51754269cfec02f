//! An instruction's operands.

use super::Parsed;
use super::names::Symbol;
use super::parser::Parser;
use super::program::{Op, Operand, Reg};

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
