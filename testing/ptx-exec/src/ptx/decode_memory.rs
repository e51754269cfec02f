//! Decodes memory accesses, fences and barriers.

use super::Parsed;
use super::modifiers::Modifiers;
use super::names::{Param, Symbol};
use super::parser::Parser;
use super::program::{Barrier, MemoryOp, Op, Operand, Reduction, Reg, Space};
use crate::arithmetic::{AtomicOp, Int};
use crate::order::{Scope, Semantics};

const SPACES: [(&str, Space); 5] = [
    ("global", Space::Global),
    ("shared", Space::Shared),
    ("local", Space::Local),
    ("const", Space::Const),
    ("param", Space::Param),
];
const SCOPES: [(&str, Scope); 3] =
    [("cta", Scope::Block), ("gpu", Scope::Device), ("sys", Scope::System)];
const RELAXED: (&str, Semantics) = ("relaxed", Semantics::Relaxed);
const ACQUIRE: (&str, Semantics) = ("acquire", Semantics::Acquire);
const RELEASE: (&str, Semantics) = ("release", Semantics::Release);
const ATOMICS: [(&str, AtomicOp); 8] = [
    ("cas", AtomicOp::CompareAndSwap),
    ("exch", AtomicOp::Exchange),
    ("add", AtomicOp::Add),
    ("and", AtomicOp::And),
    ("or", AtomicOp::Or),
    ("xor", AtomicOp::Xor),
    ("min", AtomicOp::Min),
    ("max", AtomicOp::Max),
];

enum Address {
    Memory(Operand),
    /// An offset into a parameter that lives in registers.
    Param(Param, u64),
}

impl Parser<'_> {
    pub(super) fn load(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let access = load_or_store(modifiers, ACQUIRE)?;
        if access.scope.is_none() && access.space == Space::Global {
            modifiers.take("nc");
        }
        let lanes = self.vector(access.lanes, Self::destination)?;
        self.tokens.expect(",")?;
        match self.address(access.space)? {
            Address::Memory(address) => self.emit(Op::Load(access), &lanes, &[address]),
            Address::Param(param, offset) => {
                for (lane, destination) in (0..).zip(lanes) {
                    let (word, shift) = locate(param, offset, lane, access.element)?;
                    self.emit(
                        Op::Extract { shift, field: access.element },
                        &[destination],
                        &[word.into()],
                    );
                }
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let access = load_or_store(modifiers, RELEASE)?;
        let address = self.address(access.space)?;
        self.tokens.expect(",")?;
        let values = self.vector(access.lanes, Self::source)?;
        match address {
            Address::Memory(_) if matches!(access.space, Space::Const | Space::Param) => {
                return Err("this memory is read-only".into());
            }
            Address::Memory(address) => {
                let lanes = values
                    .into_iter()
                    .map(|value| self.in_register(value))
                    .collect::<Parsed<Vec<_>>>()?;
                self.emit(Op::Store(access), &lanes, &[address]);
            }
            Address::Param(param, offset) => {
                for (lane, value) in (0..).zip(values) {
                    let (word, shift) = locate(param, offset, lane, access.element)?;
                    if u32::from(access.element.bytes()) == param.bytes.min(8) {
                        self.emit(Op::Move, &[word], &[value]);
                    } else {
                        self.emit(
                            Op::Insert { shift, field: access.element },
                            &[word],
                            &[word.into(), value],
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Only a hint, so it does nothing.
    pub(super) fn prefetch(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        modifiers.take("global");
        modifiers.choose(&[("L1", ()), ("L2", ())]).ok_or("expected a cache level")?;
        self.address(Space::Global).map(drop)
    }

    pub(super) fn atomic(&mut self, returns: bool, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let op = modifiers.choose(&ATOMICS).ok_or("unknown atomic operation")?;
        let with_result = [RELAXED, RELEASE, ACQUIRE, ("acq_rel", Semantics::AcquireRelease)];
        let semantics = modifiers
            .choose(&with_result[..if returns { 4 } else { 2 }])
            .unwrap_or(Semantics::Relaxed);
        let access = MemoryOp {
            space: modifiers.choose(&SPACES[..2]).unwrap_or(Space::Generic),
            element: modifiers.integer()?,
            lanes: 1,
            semantics: if returns { semantics } else { semantics.without_result() },
            scope: modifiers.choose(&SCOPES).or(Some(Scope::Device)),
        };
        let mut destination = Reg::SINK;
        if returns {
            destination = self.destination()?;
            self.tokens.expect(",")?;
        }
        let Address::Memory(address) = self.address(access.space)? else {
            return Err("a parameter cannot be accessed atomically".into());
        };
        let value = self.next_source()?;
        let replacement = if op == AtomicOp::CompareAndSwap { self.next_source()? } else { value };
        self.emit(Op::Atomic(op, access), &[destination], &[address, value, replacement]);
        Ok(())
    }

    pub(super) fn fence(&mut self, membar: bool, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let (scope, sequential) = if membar {
            (modifiers.choose(&[SCOPES[0], ("gl", Scope::Device), SCOPES[2]]), true)
        } else {
            (
                modifiers.choose(&SCOPES),
                modifiers.choose(&[("sc", true), ("acq_rel", false)]).unwrap_or(false),
            )
        };
        self.emit(Op::Fence { scope: scope.ok_or("expected a scope")?, sequential }, &[], &[]);
        Ok(())
    }

    pub(super) fn barrier(
        &mut self,
        always_aligned: bool,
        modifiers: &mut Modifiers<'_>,
    ) -> Parsed<()> {
        modifiers.take("cta");
        let aligned = always_aligned || modifiers.take("aligned");
        if modifiers.take("sync") {
            let number = self.source()?;
            self.emit(Op::Barrier(Barrier { aligned, reduction: None }), &[], &[number]);
        } else {
            let reductions =
                [("and", Reduction::And), ("or", Reduction::Or), ("popc", Reduction::Count)];
            let reduction = modifiers.choose(&reductions);
            let result_type = if reduction == Some(Reduction::Count) { "u32" } else { "pred" };
            if reduction.is_none() || !modifiers.take("red") || !modifiers.take(result_type) {
                return Err("only `.sync` and `.red` barriers are modelled".into());
            }
            self.plain(Op::Barrier(Barrier { aligned, reduction }), 2)?;
        }
        if self.tokens.peek() == "," {
            return Err("a barrier for part of a block is not modelled".into());
        }
        Ok(())
    }

    pub(super) fn convert_address(&mut self, modifiers: &mut Modifiers<'_>) -> Parsed<()> {
        let window = modifiers.choose(&SPACES).ok_or("expected a state space")?.window();
        if !modifiers.take("u64") {
            return Err("addresses have 64 bits".into());
        }
        let shift = if modifiers.take("to") { window.wrapping_neg() } else { window };
        let (destination, [address, ..]) = self.operands(1)?;
        self.emit(Op::Move, &[destination], &[address.plus(shift)]);
        Ok(())
    }

    fn in_register(&mut self, value: Operand) -> Parsed<Reg> {
        Ok(if value.constant == 0 { value.reg } else { self.compute(Op::Move, &[value])?.reg })
    }

    fn address(&mut self, accessed: Space) -> Parsed<Address> {
        self.tokens.expect("[")?;
        let address = if self.tokens.at_number() {
            Address::Memory(Operand::constant(self.tokens.number()?))
        } else {
            let name = self.tokens.name()?;
            let offset = self.offset()?;
            match self.names.find(name)? {
                Symbol::Register(reg) => Address::Memory(Operand::from(reg).plus(offset)),
                Symbol::Param(param) if accessed == Space::Param => Address::Param(param, offset),
                Symbol::Variable { space, address } if accessed == space => {
                    Address::Memory(address.plus(offset))
                }
                Symbol::Variable { space, address } if accessed == Space::Generic => {
                    Address::Memory(address.plus(space.window()).plus(offset))
                }
                _ => return Err(format!("`{name}` is in another state space")),
            }
        };
        self.tokens.expect("]")?;
        Ok(address)
    }
}

/// The modifiers that `ld` and `st` share. `ordering` is the one semantics they differ in.
fn load_or_store(modifiers: &mut Modifiers<'_>, ordering: (&str, Semantics)) -> Parsed<MemoryOp> {
    let (semantics, scope) = match modifiers.choose(&[RELAXED, ordering]) {
        Some(semantics) => (semantics, Some(modifiers.choose(&SCOPES).ok_or("expected a scope")?)),
        None => (
            Semantics::Relaxed,
            modifiers.choose(&[("volatile", Some(Scope::System)), ("weak", None)]).flatten(),
        ),
    };
    let access = MemoryOp {
        space: modifiers.choose(&SPACES).unwrap_or(Space::Generic),
        element: modifiers.any_type()?,
        lanes: modifiers.choose(&[("v2", 2), ("v4", 4)]).unwrap_or(1),
        semantics,
        scope,
    };
    if access.element.bytes() * access.lanes > 16 {
        return Err("an access has at most 16 bytes".into());
    }
    Ok(access)
}

/// The register, and the bit in it, where a lane of an access to a parameter starts.
fn locate(param: Param, offset: u64, lane: u64, element: Int) -> Parsed<(Reg, u8)> {
    let size = u64::from(element.bytes());
    let start = offset.saturating_add(lane * size);
    if !start.is_multiple_of(size) || start.saturating_add(size) > param.bytes.into() {
        return Err("the access is misaligned or outside the parameter".into());
    }
    Ok((param.first.plus((start / 8) as u32), (start % 8 * 8) as u8))
}
