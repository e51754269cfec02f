//! Writes the entry kernel: find this rank's routine, then make its calls for each of the block's
//! tiles.

use std::fmt::{self, Formatter};
use std::mem::offset_of;

use ringsmith_kernels::direct_abi::{BlockState, Launch, MAX_THREADS, RankMemory, Resolved};

use super::calls::{Call, Calls, Function, Routine};
use crate::ptx::frame::{Frame, write_table};

const TILE_ITEMS: usize = offset_of!(Launch, tile_items);
const BLOCKS: usize = offset_of!(Launch, blocks);
const ITEMS: usize = offset_of!(Launch, items);

pub(super) fn write(out: &mut Formatter<'_>, calls: &Calls) -> fmt::Result {
    let length = calls.row_words();
    let word = |row: usize, at: usize| calls.rows[row].get(at).map_or(0, |word| word.0);
    let table = (0..calls.rows.len() * length).map(|at| word(at / length, at % length));
    let table = Vec::from_iter(table.map(|word| format!("{word:#x}")));
    write_table(out, ".global .align 8 .u64 direct_table", &table)?;

    let memories_size = calls.rows.len() * size_of::<RankMemory>();
    let frame = Frame {
        state: ("direct_state", size_of::<BlockState>() + length * size_of::<Resolved>()),
        launch_size: size_of::<Launch>(),
        by_rank: ("memories", memories_size),
        max_threads: MAX_THREADS,
        resident_blocks: 2,
    };
    frame.open(out)?;
    let ranks = offset_of!(Launch, ranks);
    // The rank's row is on its way while thread 0 copies the parameters.
    write!(
        out,
        "\
.reg .pred %p;
.reg .b32 %id, %rank, %bit, %first, %items;
.reg .b64 %word;
mov.u32 %id, %ctaid.z;
mov.u64 %word, launch;
mad.wide.u32 %word, %id, 1, %word;
ld.param.u8 %rank, [%word+{ranks}];
mov.u32 %id, %tid.x;
setp.lt.u32 %p, %id, {length};
mad.lo.u32 %first, %rank, {length}, %id;
mov.u64 %word, direct_table;
mad.wide.u32 %word, %first, 8, %word;
@%p prefetch.global.L1 [%word];
setp.ne.u32 %p, %id, 0;
@%p bra begin;
cvt.u64.u32 %word, %rank;
st.shared.u64 [direct_state+{}], %word;
",
        offset_of!(BlockState, rank),
    )?;
    frame.copy_parameter(out, "launch", ranks, offset_of!(BlockState, launch))?;
    frame.copy_parameter(out, "memories", memories_size, offset_of!(BlockState, memories))?;
    writeln!(out, "begin:")?;
    if calls.has_extra_block {
        write!(
            out,
            "\
mov.u32 %id, %ctaid.x;
ld.param.u32 %items, [launch+{BLOCKS}];
setp.lt.u32 %p, %id, %items;
@%p bra.uni moves_data;
call.uni {}, ();
ret;
moves_data:
",
            Function::Compare,
        )?;
    }
    write!(
        out,
        "\
call.uni {}, ();
mov.u32 %id, %ctaid.x;
ld.param.u32 %items, [launch+{TILE_ITEMS}];
mul.lo.u32 %first, %id, %items;
shl.b32 %bit, 1, %rank;
",
        Function::Begin,
    )?;
    for (number, ranks) in calls.routines.values().enumerate().skip(1) {
        writeln!(out, "and.b32 %id, %bit, {ranks:#x};\nsetp.ne.u32 %p, %id, 0;")?;
        writeln!(out, "@%p bra.uni routine_{number};")?;
    }
    for (number, routine) in calls.routines.keys().enumerate() {
        write_routine(out, number, routine)?;
    }
    writeln!(out, "end:")?;
    if calls.has_offers {
        writeln!(out, "call.uni {}, ();", Function::End)?;
    }
    writeln!(out, "ret;\n}}")
}

/// No block is launched without a tile.
fn write_routine(out: &mut Formatter<'_>, number: usize, routine: &Routine) -> fmt::Result {
    writeln!(out, "routine_{number}:")?;
    writeln!(out, "tile_{number}:")?;
    write_calls(out, &routine.tile)?;
    write!(
        out,
        "\
ld.param.u32 %id, [launch+{BLOCKS}];
ld.param.u32 %items, [launch+{TILE_ITEMS}];
mad.lo.u32 %first, %id, %items, %first;
ld.param.u32 %items, [launch+{ITEMS}];
setp.lt.u32 %p, %first, %items;
@%p bra.uni tile_{number};
"
    )?;
    write_calls(out, &routine.exit)?;
    writeln!(out, "bra.uni end;")
}

fn write_calls(out: &mut Formatter<'_>, calls: &[Call]) -> fmt::Result {
    calls.iter().try_for_each(|(function, at)| match function {
        Function::Pass(_) => writeln!(out, "call.uni {function}, ({at}, %first);"),
        _ => writeln!(out, "call.uni {function}, ({at});"),
    })
}
