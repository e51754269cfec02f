//! The six versions of NCCL's tuner interface.
//!
//! A failure here would fail the user's communicator or collective, so every function reports
//! success, and abstains by changing nothing. Pointers arrive as references, which may be null:
//! NCCL gives each call its own outputs, and passes back the context that `init` gave it.

mod layout;
#[cfg(test)]
mod tests;

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::costs::{CostTable, Support};
use crate::index::Call;
use crate::log::{Log, Logger};
use crate::names::{Collective, Named, Pair};
use crate::rules::Choice;
use crate::tuner::{Communicator, Tuner};
use layout::{
    Context, GetV2, GetV3, GetV4, InitV2, InitV5, Out, Plugin, PluginV6, SUCCESS, Status,
};

#[unsafe(no_mangle)]
static ncclTunerPlugin_v2: Plugin<InitV2, GetV2> =
    Plugin::new(init_v2::<2>, get_coll_info_v2, finalize);
#[unsafe(no_mangle)]
static ncclTunerPlugin_v3: Plugin<InitV2, GetV3> =
    Plugin::new(init_v2::<3>, get_coll_info_v3, finalize);
#[unsafe(no_mangle)]
static ncclTunerPlugin_v4: Plugin<InitV2, GetV4> =
    Plugin::new(init_v2::<4>, get_coll_info_v4, finalize);
#[unsafe(no_mangle)]
static ncclTunerPlugin_v5: Plugin<InitV5, GetV4> =
    Plugin::new(init_v5::<5>, get_coll_info_v4, finalize);
#[unsafe(no_mangle)]
static ncclTunerPlugin_v6: PluginV6 =
    PluginV6 { v5: Plugin::new(init_v5::<6>, get_coll_info_v4, finalize), get_chunk_size: None };
/// It differs only in the size of the constants, which are left alone.
#[unsafe(no_mangle)]
static ncclTunerPlugin_v7: PluginV6 =
    PluginV6 { v5: Plugin::new(init_v5::<7>, get_coll_info_v4, finalize), get_chunk_size: None };

/// Runs `body`, in which `None` abstains, and keeps a panic from reaching NCCL.
fn succeed(body: impl FnOnce() -> Option<()>) -> Status {
    let _ = catch_unwind(AssertUnwindSafe(body));
    SUCCESS
}

/// # Safety
/// `logger` must be NCCL's, or behave like it.
unsafe extern "C" fn init_v2<const VERSION: u8>(
    ranks: usize,
    nodes: usize,
    logger: Option<Logger>,
    context: Out<Context>,
) -> Status {
    succeed(|| {
        // Null first, so that a panic leaves a context that abstains.
        let context = context?.write(None);
        // SAFETY: the caller's promise.
        let log = unsafe { Log::new(logger) };
        let communicator = Communicator { version: VERSION, ranks, nodes };
        *context = Some(Box::new(Tuner::new(communicator, |name| std::env::var_os(name), log)));
        Some(())
    })
}

/// # Safety
/// As for [`init_v2`].
unsafe extern "C" fn init_v5<const VERSION: u8>(
    context: Out<Context>,
    _communicator_id: u64,
    ranks: usize,
    nodes: usize,
    logger: Option<Logger>,
    _nvlink_domains: *mut c_void,
    _constants: *mut c_void,
) -> Status {
    // SAFETY: the same contract.
    unsafe { init_v2::<VERSION>(ranks, nodes, logger, context) }
}

extern "C" fn finalize(context: Context) -> Status {
    succeed(|| context.map(drop))
}

/// `None` for sends, all-to-alls and whatever later libraries add.
fn call(function: c_int, bytes: usize, pipe_ops: c_int, registered: Option<bool>) -> Option<Call> {
    let collective = *Collective::ALL.get(usize::try_from(function).ok()?)?;
    let pipe_ops = pipe_ops.try_into().unwrap_or(0);
    Some(Call { collective, bytes: bytes as u64, pipe_ops, registered })
}

fn set_channels(choice: Choice, most: u8, channels: Out<c_int>) -> Option<()> {
    channels?.write(choice.channels?.get().min(most).into());
    Some(())
}

extern "C" fn get_coll_info_v2(
    tuner: Option<&Tuner>,
    function: c_int,
    bytes: usize,
    collnet: c_int,
    nvls: c_int,
    pipe_ops: c_int,
    algorithm: Out<c_int>,
    protocol: Out<c_int>,
    channels: Out<c_int>,
) -> Status {
    succeed(|| {
        let (tuner, algorithm, protocol) = (tuner?, algorithm?, protocol?);
        let call = call(function, bytes, pipe_ops, None)?;
        let one_node = tuner.communicator.nodes == 1;
        let support = Support { collnet: collnet == 1, nvls: nvls == 1, one_node };
        let choice = tuner.answer(call, support.offered(call.collective))?.choice();
        let Pair(chosen_algorithm, chosen_protocol) = choice.pair;
        algorithm.write(chosen_algorithm as c_int);
        protocol.write(chosen_protocol as c_int);
        set_channels(choice, u8::MAX, channels)
    })
}

/// # Safety
/// As for [`get_coll_info_v4`], which it equals but for the one argument.
unsafe extern "C" fn get_coll_info_v3(
    tuner: Option<&Tuner>,
    function: c_int,
    bytes: usize,
    pipe_ops: c_int,
    cells: *mut f32,
    rows: c_int,
    columns: c_int,
    channels: Out<c_int>,
) -> Status {
    // SAFETY: the same contract.
    unsafe { get_coll_info_v4(tuner, function, bytes, pipe_ops, cells, rows, columns, 0, channels) }
}

/// # Safety
/// `cells` must be null, or `algorithms × protocols` floats that nothing else is using. NCCL's
/// headers say `float**`, but it passes one block.
unsafe extern "C" fn get_coll_info_v4(
    tuner: Option<&Tuner>,
    function: c_int,
    bytes: usize,
    pipe_ops: c_int,
    cells: *mut f32,
    algorithms: c_int,
    protocols: c_int,
    registered: c_int,
    channels: Out<c_int>,
) -> Status {
    succeed(|| {
        let tuner = tuner?;
        let registered = tuner.communicator.tells_registration().then_some(registered != 0);
        let call = call(function, bytes, pipe_ops, registered)?;
        let [algorithms, protocols] =
            [algorithms, protocols].map(|count| usize::try_from(count).unwrap_or(0));
        let cells = std::ptr::slice_from_raw_parts_mut(cells, algorithms * protocols);
        // SAFETY: the caller's promise.
        let mut table = CostTable::new(unsafe { cells.as_mut() }?, protocols);
        let answer = tuner.answer(call, table.offered())?;
        table.write(&answer);
        // These libraries keep the number in a signed byte.
        set_channels(answer.choice(), i8::MAX as u8, channels)
    })
}
