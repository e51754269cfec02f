//! The state of a parse, and the steps that every part of the grammar takes.

use rustc_hash::FxHashMap;

use super::Parsed;
use super::lexer::Tokens;
use super::names::{Names, Param};
use super::program::{Instruction, Op, Operand, Program, Reg};

const MAX_REGISTERS: u32 = 1 << 24;

#[derive(Clone)]
pub(super) struct Function {
    pub results: Vec<Param>,
    pub params: Vec<Param>,
    pub start: Option<u32>,
}

pub(super) struct CallSite<'a> {
    pub caller: &'a str,
    pub callee: &'a str,
    pub instruction: usize,
}

pub(super) struct Parser<'a> {
    pub tokens: Tokens<'a>,
    pub names: Names<'a>,
    pub program: Program,
    pub functions: FxHashMap<&'a str, Function>,
    pub calls: Vec<CallSite<'a>>,
    pub current_function: &'a str,
    pub next_register: Reg,
    /// Where the instruction being decoded starts.
    pub line: u32,
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            tokens: Tokens::new(text),
            names: Names::default(),
            program: Program::default(),
            functions: FxHashMap::default(),
            calls: Vec::new(),
            current_function: "",
            next_register: Reg::FIRST_ORDINARY,
            line: 0,
        }
    }

    pub(super) fn new_registers(&mut self, count: u32) -> Parsed<Reg> {
        let first = self.next_register;
        self.next_register = first.plus(count);
        if self.next_register.0 > MAX_REGISTERS {
            return Err("too many registers".into());
        }
        Ok(first)
    }

    pub(super) fn emit(&mut self, op: Op, data: &[Reg], sources: &[Operand]) {
        let mut instruction = Instruction {
            op,
            line: self.line,
            data: [Reg::SINK; 4],
            sources: [Operand::constant(0); 3],
        };
        instruction.data[..data.len()].copy_from_slice(data);
        instruction.sources[..sources.len()].copy_from_slice(sources);
        self.program.code.push(instruction);
    }

    /// Emits a step of an instruction that takes several, and returns the step's result.
    pub(super) fn compute(&mut self, op: Op, sources: &[Operand]) -> Parsed<Operand> {
        let result = self.new_registers(1)?;
        self.emit(op, &[result], sources);
        Ok(result.into())
    }

    /// Items with commas between them, up to and including `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens.eat(close) {
            if !items.is_empty() {
                self.tokens.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn here(&self) -> u32 {
        self.program.code.len() as u32
    }
}
