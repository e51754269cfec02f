//! Nested `{ }` scopes, with their registers, variables and labels.

use rustc_hash::FxHashMap;

use super::Parsed;
use super::program::{Instruction, Op, Operand, Reg, Space};

/// A parameter of a function or a call, held in consecutive registers of 8 bytes each.
#[derive(Clone, Copy, Debug)]
pub(super) struct Param {
    pub first: Reg,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Symbol {
    Register(Reg),
    Variable { space: Space, address: Operand },
    Param(Param),
}

#[derive(Default)]
struct Level<'a> {
    symbols: FxHashMap<&'a str, Symbol>,
    /// Declarations like `%r<10>`: the first register and the count, by prefix.
    numbered: FxHashMap<&'a str, (Reg, u32)>,
    labels: FxHashMap<&'a str, u32>,
    /// Branches wait for the end of the scope, since a label may come after its use.
    branches: Vec<(&'a str, usize)>,
}

#[derive(Default)]
pub(super) struct Names<'a> {
    innermost: Level<'a>,
    outer: Vec<Level<'a>>,
}

impl<'a> Names<'a> {
    pub(super) fn open(&mut self) {
        self.outer.push(std::mem::take(&mut self.innermost));
    }

    /// Ends a scope, and aims the branches to its labels.
    pub(super) fn close(&mut self, code: &mut [Instruction]) -> Parsed<()> {
        let enclosing = self.outer.pop().ok_or("unmatched `}`")?;
        let closed = std::mem::replace(&mut self.innermost, enclosing);
        for (label, branch) in closed.branches {
            match closed.labels.get(label) {
                Some(&target) => code[branch].op = Op::Branch(target),
                None if self.outer.is_empty() => {
                    return Err(format!(
                        "line {} branches to unknown label `{label}`",
                        code[branch].line
                    ));
                }
                None => self.innermost.branches.push((label, branch)),
            }
        }
        Ok(())
    }

    pub(super) fn declare(&mut self, name: &'a str, symbol: Symbol) -> Parsed<()> {
        only_once(name, self.innermost.symbols.insert(name, symbol))
    }

    pub(super) fn declare_numbered(
        &mut self,
        prefix: &'a str,
        first: Reg,
        count: u32,
    ) -> Parsed<()> {
        only_once(prefix, self.innermost.numbered.insert(prefix, (first, count)))
    }

    pub(super) fn declare_label(&mut self, name: &'a str, target: u32) -> Parsed<()> {
        only_once(name, self.innermost.labels.insert(name, target))
    }

    pub(super) fn branch_to(&mut self, label: &'a str, branch: usize) {
        self.innermost.branches.push((label, branch));
    }

    pub(super) fn find(&self, name: &str) -> Parsed<Symbol> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[prefix.len()..].parse::<u32>().ok();
        let in_level = |level: &Level<'_>| {
            level.symbols.get(name).copied().or_else(|| {
                let &(first, count) = level.numbered.get(prefix)?;
                number
                    .filter(|&number| number < count)
                    .map(|number| Symbol::Register(first.plus(number)))
            })
        };
        in_level(&self.innermost)
            .or_else(|| self.outer.iter().rev().find_map(in_level))
            .or_else(|| special_register(name).map(Symbol::Register))
            .ok_or_else(|| format!("unknown name `{name}`"))
    }
}

fn only_once<T>(name: &str, earlier: Option<T>) -> Parsed<()> {
    earlier.map_or(Ok(()), |_| Err(format!("`{name}` is declared twice")))
}

fn special_register(name: &str) -> Option<Reg> {
    if name == "%laneid" {
        return Some(Reg::LANE);
    }
    let (vector, axis) = name.split_once('.')?;
    let first = match vector {
        "%tid" => Reg::THREAD,
        "%ntid" => Reg::BLOCK_SIZE,
        "%ctaid" => Reg::BLOCK,
        "%nctaid" => Reg::GRID_SIZE,
        _ => return None,
    };
    Some(first.plus(["x", "y", "z"].iter().position(|&known| known == axis)? as u32))
}
