//! Decodes integer, predicate, move and control instructions, and hands the others on.

use super::Parsed;
use super::modifiers::Modifiers;
use super::names::{Param, Symbol};
use super::parser::{CallSite, Parser};
use super::program::{Op, Operand, Reg};
use crate::arithmetic::{Comparison, FloatOp, FloatType, Int, IntOp};

const ALL_ONES: Operand = Operand::constant(u64::MAX);

impl Parser<'_> {
    pub(super) fn instruction(&mut self, opcode: &str) -> Parsed<()> {
        let (name, mut modifiers) = Modifiers::split(opcode);
        self.dispatch(name, &mut modifiers)
            .and_then(|()| modifiers.finish())
            .and_then(|()| self.tokens.expect(";"))
            .map_err(|reason| format!("`{opcode}`: {reason}"))
    }

    fn dispatch(&mut self, name: &str, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        match name {
            "ld" => self.load(modifiers),
            "st" => self.store(modifiers),
            "atom" | "red" => self.atomic(name == "atom", modifiers),
            "fence" | "membar" => self.fence(name == "membar", modifiers),
            "bar" | "barrier" => self.barrier(name == "bar", modifiers),
            "prefetch" => self.prefetch(modifiers),
            "cvta" => self.convert_address(modifiers),
            "cvt" => self.convert(modifiers),
            "mov" => self.mov(modifiers),
            "setp" => self.set_predicate(modifiers),
            "selp" => modifiers.any_type().and_then(|_| self.plain(Op::Select, 3)),
            "and" | "or" | "xor" | "not" => self.logic(name, modifiers),
            "bra" | "call" | "ret" | "exit" | "trap" | "nanosleep" => self.control(name, modifiers),
            _ => match modifiers.take_with(FloatType::parse) {
                Some(ty) => self.float(name, ty, modifiers),
                None => self.integer(name, modifiers),
            },
        }
    }

    fn integer(&mut self, name: &str, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let ty = modifiers.integer().map_err(|_| "unknown instruction")?;
        let rare = |op| Op::Integer(op, ty);
        let (op, sources) = match name {
            "add" => (Op::Add, 2),
            "sub" => (Op::Subtract, 2),
            "mul" | "mad" => {
                let halves = [
                    ("lo", Op::MultiplyAdd),
                    ("hi", rare(IntOp::MultiplyHigh)),
                    ("wide", rare(IntOp::MultiplyWide)),
                ];
                let op = modifiers.choose(&halves).ok_or("expected `.lo`, `.hi` or `.wide`")?;
                (op, if name == "mad" { 3 } else { 2 })
            }
            "div" => (rare(IntOp::Divide), 2),
            "rem" => (rare(IntOp::Remainder), 2),
            "min" => (rare(IntOp::Min), 2),
            "max" => (rare(IntOp::Max), 2),
            "abs" => (rare(IntOp::Abs), 1),
            "shl" => (Op::ShiftLeft, 2),
            "shr" => (Op::ShiftRight(ty), 2),
            "popc" => (rare(IntOp::CountOnes), 1),
            "clz" => (rare(IntOp::LeadingZeros), 1),
            "brev" => (rare(IntOp::Reverse), 1),
            "bfe" => (rare(IntOp::ExtractField), 3),
            "prmt" => (rare(IntOp::PermuteBytes), 3),
            "shf" => {
                let left = modifiers
                    .choose(&[("l", true), ("r", false)])
                    .ok_or("expected `.l` or `.r`")?;
                let clamp = modifiers
                    .choose(&[("clamp", true), ("wrap", false)])
                    .ok_or("expected `.clamp` or `.wrap`")?;
                (rare(IntOp::Funnel { left, clamp }), 3)
            }
            "neg" => {
                let (destination, [value, ..]) = self.operands(1)?;
                self.emit(Op::Subtract, &[destination], &[Operand::constant(0), value]);
                return Ok(());
            }
            "bfi" => {
                let (destination, [field, base, position]) = self.operands(3)?;
                let length = self.next_source()?;
                let both = self.compute(
                    Op::Insert { shift: 8, field: Int::unsigned(8) },
                    &[position, length],
                )?;
                self.emit(rare(IntOp::InsertField), &[destination], &[field, base, both]);
                return Ok(());
            }
            "lop3" => {
                let (destination, sources) = self.operands(3)?;
                self.tokens.expect(",")?;
                let table =
                    u8::try_from(self.tokens.number()?).map_err(|_| "the table must fit 8 bits")?;
                self.emit(rare(IntOp::Lookup(table)), &[destination], &sources);
                return Ok(());
            }
            _ => return Err("unknown instruction".into()),
        };
        self.plain(op, sources)
    }

    fn logic(&mut self, name: &str, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        if !modifiers.take("pred") {
            modifiers.integer()?;
        }
        if let Some(op) = boolean_op(name) {
            return self.plain(op, 2);
        }
        let (destination, [value, ..]) = self.operands(1)?;
        self.emit(Op::Xor, &[destination], &[value, ALL_ONES]);
        Ok(())
    }

    fn mov(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        if modifiers.take("pred") {
            return self.plain(Op::Move, 1);
        }
        let whole = modifiers.any_type()?;
        if self.tokens.eat("{") {
            let parts = self.list("}", Self::destination)?;
            let (field, value) = (part_of(whole, parts.len())?, self.next_source()?);
            for (index, part) in (0..).zip(parts) {
                self.emit(Op::Extract { shift: index * field.bits, field }, &[part], &[value]);
            }
            return Ok(());
        }
        let destination = self.destination()?;
        self.tokens.expect(",")?;
        if self.tokens.eat("%globaltimer") {
            self.emit(Op::ReadTimer, &[destination], &[]);
        } else if self.tokens.eat("{") {
            let parts = self.list("}", Self::source)?;
            let field = part_of(whole, parts.len())?;
            self.emit(Op::Insert { shift: field.bits, field }, &[destination], &parts[..2]);
            for (index, &part) in (2..).zip(&parts[2..]) {
                self.emit(
                    Op::Insert { shift: index * field.bits, field },
                    &[destination],
                    &[destination.into(), part],
                );
            }
        } else {
            let value = self.source()?;
            self.emit(Op::Move, &[destination], &[value]);
        }
        Ok(())
    }

    fn set_predicate(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let float = modifiers.take_with(FloatType::parse);
        let compare = match float {
            Some(ty) => modifiers
                .take_with(Comparison::of_floats)
                .map(|how| Op::Float(FloatOp::Compare(how), ty)),
            None => {
                let ty = modifiers.integer()?;
                modifiers.take_with(Comparison::of_integers).map(|how| Op::Compare(how, ty))
            }
        };
        let compare = compare.ok_or("unknown comparison")?;
        let combine = modifiers.take_with(boolean_op);
        let first = self.destination()?;
        let second = if self.tokens.eat("|") { Some(self.destination()?) } else { None };
        let compared = [self.next_source()?, self.next_source()?];
        if combine.is_none() && second.is_none() {
            self.emit(compare, &[first], &compared);
            return Ok(());
        }
        // Copied, because the first result may overwrite it.
        let other = if combine.is_some() { self.next_source()? } else { Operand::constant(1) };
        let other = self.compute(Op::Move, &[other])?;
        let combine = combine.unwrap_or(Op::And);
        let outcome = self.compute(compare, &compared)?;
        self.emit(combine, &[first], &[outcome, other]);
        if let Some(second) = second {
            let outcome = if float.is_some_and(|ty| ty.paired) {
                self.compute(Op::Extract { shift: 16, field: Int::unsigned(16) }, &[outcome])?
            } else {
                outcome.negated()
            };
            self.emit(combine, &[second], &[outcome, other]);
        }
        Ok(())
    }

    fn control(&mut self, name: &str, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        modifiers.take("uni");
        match name {
            "call" => return self.call(),
            "bra" => {
                let label = self.tokens.name()?;
                self.names.branch_to(label, self.program.code.len());
                self.emit(Op::Branch(0), &[], &[ALL_ONES]);
            }
            "nanosleep" => {
                modifiers.integer()?;
                self.source()?;
                self.emit(Op::Sleep, &[], &[]);
            }
            "ret" => self.emit(Op::Return, &[], &[]),
            "exit" => self.emit(Op::Exit, &[], &[]),
            _ => self.emit(Op::Trap, &[], &[]),
        }
        Ok(())
    }

    fn call(&mut self) -> Parsed<()> {
        let mut results = Vec::new();
        if self.tokens.eat("(") {
            results = self.list(")", |parser| {
                parser.call_operand(|parser| parser.destination().map(Operand::from))
            })?;
            self.tokens.expect(",")?;
        }
        let callee = self.tokens.name()?;
        let mut arguments = Vec::new();
        if self.tokens.eat(",") {
            self.tokens.expect("(")?;
            arguments = self.list(")", |parser| parser.call_operand(Self::source))?;
        }
        let function = self
            .functions
            .get(callee)
            .ok_or_else(|| format!("unknown function `{callee}`"))?
            .clone();
        for (argument, param) in pair_words(&arguments, &function.params)? {
            self.emit(Op::Move, &[param], &[argument]);
        }
        self.calls.push(CallSite {
            caller: self.current_function,
            callee,
            instruction: self.program.code.len(),
        });
        self.emit(Op::Call(0), &[], &[]);
        for (result, param) in pair_words(&results, &function.results)? {
            self.emit(Op::Move, &[result.reg], &[param.into()]);
        }
        Ok(())
    }

    fn call_operand(&mut self, scalar: fn(&mut Self) -> Parsed<Operand>) -> Parsed<CallOperand> {
        match self.names.find(self.tokens.peek()) {
            Ok(Symbol::Param(param)) => {
                self.tokens.take();
                Ok(CallOperand::Param(param))
            }
            _ => scalar(self).map(CallOperand::Scalar),
        }
    }
}

enum CallOperand {
    Param(Param),
    /// A register or a number.
    Scalar(Operand),
}

/// Each word of a call's operands, with the register that holds it in the callee.
fn pair_words(operands: &[CallOperand], params: &[Param]) -> Parsed<Vec<(Operand, Reg)>> {
    let mismatch = || Err("the call does not match the function's parameters".into());
    if operands.len() != params.len() {
        return mismatch();
    }
    let mut pairs = Vec::new();
    for (operand, param) in operands.iter().zip(params) {
        match *operand {
            CallOperand::Scalar(value) if param.bytes <= 8 => pairs.push((value, param.first)),
            CallOperand::Param(own) if own.bytes == param.bytes => {
                pairs.extend(
                    (0..own.bytes.div_ceil(8))
                        .map(|word| (own.first.plus(word).into(), param.first.plus(word))),
                );
            }
            _ => return mismatch(),
        }
    }
    Ok(pairs)
}

fn boolean_op(name: &str) -> Option<Op> {
    match name {
        "and" => Some(Op::And),
        "or" => Some(Op::Or),
        "xor" => Some(Op::Xor),
        _ => None,
    }
}

/// The type of each part that a `mov` packs or unpacks.
fn part_of(whole: Int, parts: usize) -> Parsed<Int> {
    match parts {
        2 | 4 if usize::from(whole.bytes()) >= parts => Ok(Int::unsigned(whole.bits / parts as u8)),
        _ => Err(format!("{} bits do not split into {parts} parts", whole.bits)),
    }
}
