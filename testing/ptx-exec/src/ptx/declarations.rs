//! Declarations of variables, parameters and registers.

use super::Parsed;
use super::modifiers::bits_of;
use super::names::{Param, Symbol};
use super::parser::Parser;
use super::program::{Global, Layout, Operand, Space};

const MAX_SHARED_BYTES: u64 = 48 << 10;
const MAX_CONST_BYTES: u64 = 64 << 10;

pub(super) struct Declaration<'a> {
    pub name: &'a str,
    element_bytes: u32,
    pub bytes: u32,
    pub alignment: u32,
}

impl<'a> Parser<'a> {
    pub(super) fn declaration(&mut self) -> Parsed<Declaration<'a>> {
        let (mut alignment, mut element_bytes, mut pointer) = (None, None, false);
        while let Some(attribute) = self.tokens.peek().strip_prefix('.') {
            self.tokens.take();
            match attribute {
                // What follows `.ptr` describes the memory pointed to.
                "ptr" => pointer = true,
                "global" if pointer => {}
                "align" if pointer => drop(self.tokens.count()?),
                "align" => alignment = Some(self.tokens.count()?),
                _ => element_bytes = Some(u32::from(bits_of(attribute)? / 8)),
            }
        }
        let element_bytes = element_bytes.ok_or("a declaration needs a type")?;
        let alignment = alignment.unwrap_or(element_bytes);
        if !alignment.is_power_of_two() {
            return Err(format!("alignment {alignment} is not a power of two"));
        }
        let name = self.tokens.name()?;
        let mut bytes = element_bytes;
        if self.tokens.eat("[") {
            bytes *= self.tokens.count()?;
            self.tokens.expect("]")?;
        }
        Ok(Declaration { name, element_bytes, bytes, alignment })
    }

    pub(super) fn variable(&mut self, space: Space) -> Parsed<()> {
        let declaration = self.declaration()?;
        let place = |layout: &mut Layout| {
            layout.place(declaration.bytes.into(), declaration.alignment.into())
        };
        let address = match space {
            Space::Shared => Operand::constant(place(&mut self.program.shared)),
            Space::Local => Operand::constant(place(&mut self.program.local)),
            Space::Const => {
                let initial = self.initial_bytes(&declaration)?;
                let start = place(&mut self.program.constants);
                self.program.constant_bytes.resize(start as usize, 0);
                self.program.constant_bytes.extend(initial);
                Operand::constant(start)
            }
            _ => {
                let (address, initial) =
                    (self.new_registers(1)?, self.initial_bytes(&declaration)?);
                self.program.globals.push(Global { address, initial });
                address.into()
            }
        };
        match space {
            Space::Shared => within("shared memory", &self.program.shared, MAX_SHARED_BYTES)?,
            Space::Const => within("constant memory", &self.program.constants, MAX_CONST_BYTES)?,
            _ => {}
        }
        self.tokens.expect(";")?;
        self.names.declare(declaration.name, Symbol::Variable { space, address })
    }

    fn initial_bytes(&mut self, declaration: &Declaration<'_>) -> Parsed<Vec<u8>> {
        let values = if !self.tokens.eat("=") {
            Vec::new()
        } else if self.tokens.eat("{") {
            self.list("}", |parser| parser.tokens.number())?
        } else {
            vec![self.tokens.number()?]
        };
        let mut bytes: Vec<u8> = values
            .iter()
            .flat_map(|value| {
                value.to_le_bytes().into_iter().take(declaration.element_bytes as usize)
            })
            .collect();
        if bytes.len() > declaration.bytes as usize {
            return Err(format!("too many initial values for `{}`", declaration.name));
        }
        bytes.resize(declaration.bytes as usize, 0);
        Ok(bytes)
    }

    pub(super) fn param_declarations(&mut self) -> Parsed<Vec<Declaration<'a>>> {
        if !self.tokens.eat("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            parser.tokens.expect(".param")?;
            parser.declaration()
        })
    }

    pub(super) fn new_param(&mut self, declaration: &Declaration<'_>) -> Parsed<Param> {
        let bytes = declaration.bytes;
        Ok(Param { first: self.new_registers(bytes.div_ceil(8))?, bytes })
    }

    pub(super) fn register_declaration(&mut self) -> Parsed<()> {
        let ty = self.tokens.take();
        if ty != ".pred" {
            bits_of(ty.trim_start_matches('.'))?;
        }
        let declare = |parser: &mut Self| {
            let name = parser.tokens.name()?;
            if !parser.tokens.eat("<") {
                let register = parser.new_registers(1)?;
                return parser.names.declare(name, Symbol::Register(register));
            }
            let count = parser.tokens.count()?;
            parser.tokens.expect(">")?;
            let first = parser.new_registers(count)?;
            parser.names.declare_numbered(name, first, count)
        };
        self.list(";", declare).map(drop)
    }
}

pub(super) fn within(what: &str, layout: &Layout, limit: u64) -> Parsed<()> {
    if layout.declared_bytes() > limit {
        return Err(format!("more than {limit} bytes of {what}"));
    }
    Ok(())
}
