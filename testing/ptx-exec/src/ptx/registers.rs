//! Shrinks the register file.
//!
//! A compiler declares thousands of registers and uses most for a few instructions. Thousands of
//! threads each have a copy of them, so the short-lived ones share slots here, to stay in cache.

use super::program::{Instruction, Op, Program, Reg};

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unused,
    /// Written before it is read, and used in only one stretch of code that is entered at its top.
    Short {
        stretch: u32,
        last_use: usize,
    },
    Long,
}

pub(super) fn compact(program: &mut Program, end: Reg) {
    let lives = lives(program, end);
    let mut slots: Vec<Option<Reg>> =
        (0..end.0).map(|reg| (reg < Reg::FIRST_ORDINARY.0).then_some(Reg(reg))).collect();
    let mut next = Reg::FIRST_ORDINARY;
    let mut fresh = || {
        next = next.plus(1);
        Reg(next.0 - 1)
    };
    for global in &mut program.globals {
        global.address = *slots[global.address.index()].insert(fresh());
    }
    let (mut free, mut ended) = (Vec::new(), Vec::new());
    for (index, instruction) in program.code.iter_mut().enumerate() {
        visit(instruction, |reg, _| {
            let life = lives[reg.index()];
            let slot = *slots[reg.index()].get_or_insert_with(|| match life {
                Life::Short { .. } => free.pop().unwrap_or_else(&mut fresh),
                _ => fresh(),
            });
            if matches!(life, Life::Short { last_use, .. } if last_use == index)
                && !ended.contains(&slot)
            {
                ended.push(slot);
            }
            *reg = slot;
        });
        free.append(&mut ended);
    }
    program.register_count = next.index();
}

fn lives(program: &mut Program, end: Reg) -> Vec<Life> {
    let mut starts_stretch = vec![false; program.code.len() + 1];
    for (index, instruction) in program.code.iter().enumerate() {
        match instruction.op {
            Op::Branch(target) => starts_stretch[target as usize] = true,
            // A callee uses the shared slots too, and every function follows a return.
            Op::Call(_) | Op::Return => starts_stretch[index + 1] = true,
            _ => {}
        }
    }
    let mut lives = vec![Life::Unused; end.index()];
    lives[..Reg::FIRST_ORDINARY.index()].fill(Life::Long);
    let mut current = 0;
    for (index, instruction) in program.code.iter_mut().enumerate() {
        current += u32::from(starts_stretch[index]);
        visit(instruction, |reg, written| {
            let life = &mut lives[reg.index()];
            let short = match *life {
                Life::Unused => written,
                Life::Short { stretch, .. } => stretch == current,
                Life::Long => false,
            };
            *life =
                if short { Life::Short { stretch: current, last_use: index } } else { Life::Long };
        });
    }
    lives
}

/// Visits the registers an instruction reads, then with `true` those it writes.
fn visit(instruction: &mut Instruction, mut visitor: impl FnMut(&mut Reg, bool)) {
    for source in &mut instruction.sources {
        visitor(&mut source.reg, false);
    }
    let written = !matches!(instruction.op, Op::Store(_));
    for reg in &mut instruction.data {
        visitor(reg, written);
    }
}
