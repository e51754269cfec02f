//! Each block as a list of calls to the primitives, with like blocks sharing one list.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use ringsmith_kernels::abi::{operand, step_flags};

use crate::executable::{ExecutableBlock, Instruction, Operand};
use crate::ir::Buffer;
use crate::ir::rounding::Encoding;
use crate::ptx::Scope;
use crate::ptx::operators::Arithmetic;
use crate::{Plan, Protocol};

/// The constants that make one copy of a step function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StepKind {
    pub(super) ll: bool,
    pub(super) fenced: bool,
    pub(super) receives: bool,
    pub(super) reads: usize,
    pub(super) writes: bool,
    pub(super) sends: bool,
    pub(super) arithmetic: Arithmetic,
    /// Whether accumulators are what it receives, among what it reads, and what it leaves.
    pub(super) receives_wide: bool,
    pub(super) reads_wide: bool,
    pub(super) has_wide_result: bool,
}

impl StepKind {
    /// Of wide accumulators, only a plain reduction of 16-bit floats fits the usual registers.
    fn needs_more_registers(self) -> bool {
        let Arithmetic { limbs, operator, .. } = self.arithmetic;
        let moves_limbs = self.receives_wide || self.reads_wide || self.has_wide_result;
        moves_limbs || limbs > 2 || limbs == 2 && operator.scales()
    }

    /// The primitive that it is a copy of.
    pub(super) fn template(self) -> String {
        format!("{}_step{}", if self.ll { "ll" } else { "simple" }, self.arithmetic.suffix())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Function {
    /// Called before a block's routine, and by no routine.
    CompareCalls,
    Begin,
    AwaitSteps,
    Step(StepKind),
    NextTile,
    /// Called by steps, like `StoreElements`.
    LoadElements,
    StoreElements,
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::CompareCalls => return f.write_str("compare_calls"),
            Self::Begin => return f.write_str("begin"),
            Self::AwaitSteps => return f.write_str("await_steps"),
            Self::NextTile => return f.write_str("next_tile"),
            Self::LoadElements => return f.write_str("load_elements"),
            Self::StoreElements => return f.write_str("store_elements"),
            Self::Step(kind) => kind,
        };
        f.write_str(if kind.ll { "ll" } else { "simple" })?;
        f.write_str(kind.arithmetic.suffix())?;
        let parts = [
            (kind.fenced, "fenced"),
            (kind.receives, "recv"),
            (kind.reads > 0, &format!("read{}", kind.reads)),
            (kind.writes, "write"),
            (kind.sends, "send"),
            (kind.receives_wide, "widerecv"),
            (kind.reads_wide, "wideread"),
            (kind.has_wide_result, "wideresult"),
        ];
        parts.iter().filter(|part| part.0).try_for_each(|part| write!(f, "_{}", part.1))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Argument {
    Fixed(u32),
    /// It differs between the blocks that share the call: this word of each one's row in the table.
    Column(u32),
}

/// The code of all blocks that make the same calls.
pub(super) type Routine = Vec<(Function, Vec<Argument>)>;

pub(super) struct Calls {
    pub(super) routines: Vec<Routine>,
    /// Starts with two words for each of `blocks_per_rank` blocks of each rank: its routine, counted
    /// from 1 (0 if it has nothing to do), and where its row is. Lists and rows follow.
    pub(super) table: Vec<u32>,
    pub(super) blocks_per_rank: usize,
}

/// The blocks of one routine: each one's place in the table's directory, and its calls' arguments.
type Members = Vec<(usize, Vec<Vec<u32>>)>;

impl Calls {
    pub(super) fn new(plan: &Plan, arithmetic: Arithmetic) -> Self {
        let executable = plan.executable();
        let blocks_per_rank = executable.blocks_per_rank();
        let directory = vec![0; 2 * blocks_per_rank * plan.ranks()];
        let mut table = Table { words: directory, lists: HashMap::new() };
        let mut alike = BTreeMap::<Vec<Function>, Members>::new();
        for (rank, blocks) in executable.ranks.iter().enumerate() {
            for (id, block) in blocks.iter().enumerate().filter(|(_, b)| !b.instructions.is_empty())
            {
                let (functions, arguments) =
                    block_calls(block, (plan.protocol(), arithmetic), &mut table)
                        .into_iter()
                        .unzip();
                alike.entry(functions).or_default().push((rank * blocks_per_rank + id, arguments));
            }
        }
        let mut table = table.words;
        let share =
            |(number, (functions, members))| share_routine(number, functions, &members, &mut table);
        let routines = (1..).zip(alike).map(share).collect();
        Self { routines, table, blocks_per_rank }
    }

    pub(super) fn functions(&self, scope: Scope) -> BTreeSet<Function> {
        let called = self.routines.iter().flatten().map(|(function, _)| *function);
        let compares = (scope == Scope::System).then_some(Function::CompareCalls);
        called.chain([Function::LoadElements, Function::StoreElements]).chain(compares).collect()
    }

    /// Whether `ptxas` would spill unless a thread has twice the usual registers.
    pub(super) fn needs_more_registers(&self) -> bool {
        let mut functions = self.routines.iter().flatten().map(|(function, _)| function);
        functions.any(|it| matches!(it, Function::Step(kind) if kind.needs_more_registers()))
    }

    /// The table's state space. Constant memory is faster, but holds only 64 KiB.
    pub(super) fn table_space(&self) -> &'static str {
        if size_of_val(&self.table[..]) <= 60 << 10 { "const" } else { "global" }
    }
}

fn share_routine(
    number: u32,
    functions: Vec<Function>,
    members: &Members,
    table: &mut Vec<u32>,
) -> Routine {
    let mut columns = Vec::new();
    let mut routine = Routine::new();
    for (call, function) in functions.into_iter().enumerate() {
        let arguments = members[0].1[call].iter().enumerate().map(|(at, &first)| {
            if members.iter().all(|(_, calls)| calls[call][at] == first) {
                return Argument::Fixed(first);
            }
            columns.push((call, at));
            Argument::Column(columns.len() as u32 - 1)
        });
        routine.push((function, arguments.collect()));
    }
    for (place, calls) in members {
        table[2 * place] = number;
        table[2 * place + 1] = table.len() as u32;
        table.extend(columns.iter().map(|&(call, at)| calls[call][at]));
    }
    routine
}

struct Table {
    words: Vec<u32>,
    lists: HashMap<Vec<u32>, u32>,
}

impl Table {
    /// Where `list` is. Equal lists share a place, so that more arguments are the same for all.
    fn intern(&mut self, list: Vec<u32>) -> u32 {
        *self.lists.entry(list).or_insert_with_key(|list| {
            self.words.extend(list);
            (self.words.len() - list.len()) as u32
        })
    }
}

fn block_calls(
    block: &ExecutableBlock,
    (protocol, arithmetic): (Protocol, Arithmetic),
    table: &mut Table,
) -> Vec<(Function, Vec<u32>)> {
    let mut calls = vec![(Function::Begin, vec![block.chunks_sent(), block.chunks_received()])];
    let (mut sent, mut received) = (0, 0);
    for (position, instruction) in (0..).zip(&block.instructions) {
        let Instruction { ref after, ref reads, writes, count, .. } = *instruction;
        if !after.is_empty() {
            let pairs = after.iter().flat_map(|other| [other.block.0, other.step]);
            let list = table.intern([after.len() as u32].into_iter().chain(pairs).collect());
            calls.push((Function::AwaitSteps, vec![position, list]));
        }
        let kind = step_kind(instruction, protocol, arithmetic);
        let divisor = |encoding: Encoding| u32::from(encoding.divisor());
        let source = match reads[..] {
            [] => 0,
            _ if kind.arithmetic.limbs > 1 => table
                .intern(reads.iter().flat_map(|&it| [encode(it), divisor(it.encoding)]).collect()),
            [only] => encode(only),
            _ => table.intern(reads.iter().copied().map(encode).collect()),
        };
        let mut flags = if instruction.awaited { step_flags::AWAITED } else { 0 };
        if kind.arithmetic.limbs > 1 {
            flags |= divisor(instruction.received) << step_flags::RECEIVED_DIVISOR_AT
                | divisor(instruction.result) << step_flags::RESULT_DIVISOR_AT;
        }
        let arguments =
            vec![position, count, flags, source, writes.map_or(0, encode), sent, received];
        calls.push((Function::Step(kind), arguments));
        sent += instruction.chunks_sent();
        received += instruction.chunks_received();
    }
    calls.push((Function::NextTile, Vec::new()));
    calls
}

fn step_kind(instruction: &Instruction, protocol: Protocol, arithmetic: Arithmetic) -> StepKind {
    let Instruction { receives, sends, fenced, .. } = *instruction;
    let ll = protocol != Protocol::Simple && (receives || sends);
    let (reads, writes) = (instruction.reads.len(), instruction.writes.is_some());
    StepKind {
        ll,
        fenced: ll && fenced,
        receives,
        reads,
        writes,
        sends,
        arithmetic: arithmetic
            .narrowest_for(&Vec::from_iter(instruction.terms()), instruction.result),
        receives_wide: instruction.received.is_wide(),
        reads_wide: instruction.reads.iter().any(|read| read.encoding.is_wide()),
        has_wide_result: instruction.result.is_wide(),
    }
}

fn encode(Operand { buffer, index, raw, .. }: Operand) -> u32 {
    let buffer = match buffer {
        Buffer::Input => 0,
        Buffer::Output => operand::OUTPUT,
        Buffer::Scratch => operand::SCRATCH,
    };
    index | buffer | if raw { operand::RAW } else { 0 }
}
