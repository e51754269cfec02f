//! Writes the entry kernel: find this block's routine, then make its calls once for each tile.

use std::fmt::{self, Formatter};
use std::mem::offset_of;

use ringsmith_kernels::abi::{BlockState, Launch, MAX_RANKS_PER_DEVICE, MAX_THREADS, RankBuffers};
use ringsmith_kernels::call_abi::Role;

use super::calls::{Argument, Calls, Function, Routine};
use crate::ptx::Scope;
use crate::ptx::frame::{Frame, write_table};

const ROW: usize = offset_of!(BlockState, row);

pub(super) fn write(
    out: &mut Formatter<'_>,
    ranks: usize,
    calls: &Calls,
    scope: Scope,
) -> fmt::Result {
    let space = calls.table_space();
    write_table(out, &format!(".{space} .align 4 .u32 plan_table"), &calls.table)?;

    let (launch_size, rank_size) = (size_of::<Launch>(), size_of::<RankBuffers>());
    let frame = Frame {
        state: ("block_state", size_of::<BlockState>()),
        launch_size,
        by_rank: ("ranks", rank_size * ranks.min(MAX_RANKS_PER_DEVICE)),
        max_threads: MAX_THREADS,
        resident_blocks: if calls.needs_more_registers() { 1 } else { 2 },
    };
    frame.open(out)?;
    let rank = offset_of!(RankBuffers, rank);
    let blocks_per_rank = calls.blocks_per_rank;
    write!(
        out,
        "\
.reg .pred %p;
.reg .b32 %id, %index, %routine, %more, %argument<7>;
.reg .b64 %buffers, %word, %table, %row;
mov.u32 %id, %ctaid.z;
mov.u64 %buffers, ranks;
mad.wide.u32 %buffers, %id, {rank_size}, %buffers;
ld.param.u32 %index, [%buffers+{rank}];
mov.u32 %id, %ctaid.x;
mad.lo.u32 %index, %index, {blocks_per_rank}, %id;
mov.u64 %table, plan_table;
mad.wide.u32 %row, %index, 8, %table;
ld.{space}.u32 %routine, [%row];
ld.{space}.u32 %index, [%row+4];
mad.wide.u32 %row, %index, 4, %table;
mov.u32 %id, %tid.x;
setp.ne.u32 %p, %id, 0;
@%p bra dispatch;
"
    )?;
    frame.copy_parameter(out, "launch", launch_size, offset_of!(BlockState, launch))?;
    frame.copy_parameter(out, "%buffers", rank_size, offset_of!(BlockState, buffers))?;
    writeln!(out, "st.shared.u64 [block_state+{ROW}], %row;\ndispatch:")?;
    if scope == Scope::System {
        write_comparison(out)?;
    }
    for number in 1..=calls.routines.len() {
        writeln!(out, "setp.eq.u32 %p, %routine, {number};\n@%p bra.uni routine_{number};")?;
    }
    writeln!(out, "ret;")?;
    for (number, routine) in (1..).zip(&calls.routines) {
        write_routine(out, number, routine, space)?;
    }
    writeln!(out, "}}")
}

/// The first block of each rank compares calls, even if it has no routine.
fn write_comparison(out: &mut Formatter<'_>) -> fmt::Result {
    let (role, compares) = (offset_of!(Launch, agreement.role), Role::Compares as u64);
    write!(
        out,
        "\
ld.param.u32 %more, [launch+{role}];
xor.b32 %more, %more, {compares};
mov.u32 %id, %ctaid.x;
or.b32 %more, %more, %id;
mov.u32 %id, %ctaid.y;
or.b32 %more, %more, %id;
setp.ne.u32 %p, %more, 0;
@%p bra.uni compared;
call.uni {}, ();
compared:
",
        Function::CompareCalls,
    )
}

fn write_routine(
    out: &mut Formatter<'_>,
    number: usize,
    routine: &Routine,
    space: &str,
) -> fmt::Result {
    writeln!(out, "routine_{number}:")?;
    for (function, arguments) in routine {
        if *function == Function::NextTile {
            writeln!(out, "call.uni (%more), {function}, ();\nsetp.ne.u32 %p, %more, 0;")?;
            writeln!(out, "@%p bra.uni tile_{number};\nret;")?;
            continue;
        }
        let has_columns = arguments.iter().any(|argument| matches!(argument, Argument::Column(_)));
        if has_columns && *function != Function::Begin {
            writeln!(out, "ld.shared.u64 %row, [block_state+{ROW}];")?;
        }
        let mut operands = Vec::new();
        for (at, argument) in arguments.iter().enumerate() {
            operands.push(match argument {
                Argument::Fixed(value) => value.to_string(),
                Argument::Column(column) => {
                    writeln!(out, "ld.{space}.u32 %argument{at}, [%row+{}];", 4 * column)?;
                    format!("%argument{at}")
                }
            });
        }
        writeln!(out, "call.uni {function}, ({});", operands.join(", "))?;
        if *function == Function::Begin {
            writeln!(out, "tile_{number}:")?;
        }
    }
    Ok(())
}
