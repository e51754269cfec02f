//! Turns PTX text into a [`Program`], refusing whatever it does not know.

mod declarations;
mod decode;
mod decode_float;
mod decode_memory;
mod lexer;
mod modifiers;
mod module;
mod mutation;
mod names;
mod operands;
mod parser;
mod program;
mod registers;

use std::fmt;

pub(crate) use module::parse;
pub(crate) use mutation::Mutation;
pub(crate) use program::{
    Barrier, Instruction, Kernel, Layout, MemoryOp, Op, Program, Reduction, Reg, Space,
};

/// Why a module was refused.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub line: u32,
    pub reason: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PTX line {}: {}", self.line, self.reason)
    }
}

/// The error is a reason; [`parse`] adds the line.
type Parsed<T> = Result<T, String>;
