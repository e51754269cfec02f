//! Predicts how long a plan takes on a [`Topology`].
//!
//! [`fifo`] and [`direct`] turn a plan into the same [`work`]: lanes that repeat a list of pieces
//! for each tile. The [`engine`] runs that, event by event. When there are too many tiles to run,
//! two shorter runs give the time that each further tile adds.

mod bounds;
mod cores;
mod costs;
mod direct;
mod engine;
mod fifo;
mod report;
mod work;

use ringsmith_compiler::internal::Layout;
use ringsmith_compiler::{Error, Lowering, Plan};

pub use bounds::Bounds;
pub(crate) use bounds::cuts_us_per_byte;
pub use report::{CriticalPath, LinkUse, Place, Simulation, Span};

use crate::topology::Topology;
use costs::Costs;
use engine::{Moment, Run};
use work::{PieceId, Tiles, Work};

/// Of a rank's larger buffer.
const MAX_BYTES: usize = 1 << 50;
/// How many pieces the longer run of a simulation may take.
const THOROUGH_PIECES: usize = 1 << 21;
/// The same for a prediction, for each rank.
const QUICK_PIECES_PER_RANK: usize = 128;
/// With more pieces than this in a tile, a prediction runs only the first.
const QUICK_PIECES_OF_ONE_TILE: usize = 1 << 14;

/// The time in µs of one call with `bytes` in each rank's larger buffer.
///
/// It extrapolates sooner than [`simulate`], and is cheap enough to ask of many plans. It fails if
/// the plan has no such lowering, or uses ranks or links that the topology lacks.
pub fn predict(
    plan: &Plan,
    lowering: Lowering,
    bytes: usize,
    topology: &Topology,
) -> Result<f64, Error> {
    let work = lower(plan, lowering, bytes, topology)?;
    if work.pieces.len() > QUICK_PIECES_OF_ONE_TILE && work.tiles.full > 0 {
        return time_from_one_tile(&work);
    }
    Ok(time(&work, QUICK_PIECES_PER_RANK * plan.ranks())?.0)
}

/// The time of such a call, and the reasons for it.
pub fn simulate(
    plan: &Plan,
    lowering: Lowering,
    bytes: usize,
    topology: &Topology,
) -> Result<Simulation, Error> {
    let work = lower(plan, lowering, bytes, topology)?;
    let (time_us, run) = time(&work, THOROUGH_PIECES)?;
    Ok(Simulation::new(work, run, time_us, plan, bytes, topology))
}

/// The time through FIFOs, from a few tiles however large each is. Plans whose blocks overlap their tiles
/// need that, and [`predict`] does not promise it.
pub(crate) fn quick_time_us(plan: &Plan, bytes: usize, topology: &Topology) -> Result<f64, Error> {
    let work = lower(plan, Lowering::Fifo, bytes, topology)?;
    Ok(time(&work, (16 * work.pieces.len()).clamp(THOROUGH_PIECES / 16, THOROUGH_PIECES))?.0)
}

/// The time through FIFOs, as [`simulate`] gives it.
pub(crate) fn thorough_time_us(
    plan: &Plan,
    bytes: usize,
    topology: &Topology,
) -> Result<f64, Error> {
    Ok(time(&lower(plan, Lowering::Fifo, bytes, topology)?, THOROUGH_PIECES)?.0)
}

fn share_bytes(plan: &Plan, bytes: usize) -> usize {
    bytes.div_ceil(plan.input_shares().max(plan.output_shares()))
}

fn lower(
    plan: &Plan,
    lowering: Lowering,
    bytes: usize,
    topology: &Topology,
) -> Result<Work, Error> {
    topology.check_ranks(plan.ranks())?;
    if bytes > MAX_BYTES {
        return Err(Error::invalid(format!(
            "{bytes} bytes are too many to simulate; the limit is 2⁵⁰"
        )));
    }
    let layout = Layout::new(plan, share_bytes(plan, bytes));
    match lowering == Lowering::Fifo {
        true => {
            let costs = Costs::new(plan, layout, plan.executable().scratch_chunks, topology);
            fifo::lower(plan, layout, &costs)
        }
        false => {
            let form = plan.direct(lowering)?;
            direct::lower(form, layout, &Costs::new(plan, layout, form.scratch_chunks, topology))
        }
    }
}

/// The time of the whole call, and the longest run that was made to find it.
fn time(work: &Work, most_pieces: usize) -> Result<(f64, Run), Error> {
    // A sender runs ahead in bursts of a FIFO's few tiles, so the runs differ by a power of two.
    let shorter = 1 << (most_pieces / work.pieces.len().max(1) / 2).max(1).ilog2();
    let (longer, full) = (2 * shorter, work.tiles.full);
    if full <= shorter + longer {
        let run = Run::new(work, work.tiles)?;
        return Ok((run.time_us, run));
    }
    let shorter_us = Run::new(work, Tiles { full: shorter, ..work.tiles })?.time_us;
    let run = Run::new(work, Tiles { full: longer, ..work.tiles })?;
    // While a deep pipeline fills, tiles can seem cheaper than they will be once it is full.
    let tile_us = ((run.time_us - shorter_us) / shorter as f64).max(work.least_tile_us());
    Ok((run.time_us + (full - longer) as f64 * tile_us, run))
}

/// A lane takes its tiles in order, so each further one adds about as much as the first kept it.
fn time_from_one_tile(work: &Work) -> Result<f64, Error> {
    let run = Run::new(work, Tiles { full: 1, rest_bytes: 0, ..work.tiles })?;
    let timing = |piece| run.timing(Moment { tile: 0, piece: PieceId(piece) });
    let kept = work.lanes.iter().filter(|lane| !lane.repeated.is_empty()).filter_map(|lane| {
        Some(timing(lane.repeated.end - 1)?.end_us - timing(lane.repeated.start)?.start_us)
    });
    let tile_us = kept.fold(work.least_tile_us(), f64::max);
    Ok(run.time_us + (work.tiles.total_bytes() as f64 / work.tiles.bytes as f64 - 1.0) * tile_us)
}
