//! What can be seen of a direct form without running it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fault, require};
use crate::Lowering;
use crate::finding::FindingKind::{Bounds, Clobber, Mismatch, Structure};
use crate::ir::direct::{
    Cell, DirectDraft, DirectRank, Handshake, MAX_PASS_DESTINATIONS, MAX_PASS_SOURCES, Memory, Pass,
};
use crate::ir::rounding::Encoding;
use crate::ir::{Buffer, Draft, Rank};

pub(super) fn check(
    plan: &Draft,
    form: &DirectDraft,
    outputs: &FxHashSet<Cell>,
) -> Result<(), Fault> {
    let is_for_plan = form.shape == plan.shape && form.ranks.len() == plan.shape.ranks();
    require(is_for_plan, Structure, format_args!("it is for other buffers than the plan"))?;
    let sends = plan.blocks().filter_map(|(rank, _, block)| Some((rank, block.send_to?)));
    let links = FxHashSet::from_iter(sends.flat_map(|(from, to)| [(from, to), (to, from)]));
    for (rank, part) in form.shape.all_ranks().zip(&form.ranks) {
        for pass in part.passes() {
            check_pass(form, rank, pass, outputs)?;
            let stranger =
                pass.cells().find(|at| at.rank != rank && !links.contains(&(rank, at.rank)));
            if let Some(cell) = stranger {
                let message =
                    format!("rank {rank} touches {cell}, but the plan does not connect them");
                return Err(Fault(Structure, message));
            }
        }
        let waits = part.exit != Handshake::default()
            || part.stages.iter().any(|stage| !stage.waits.is_empty());
        let is_sound = part.stages.iter().all(|stage| !stage.passes.is_empty())
            && (form.lowering == Lowering::Direct || !waits);
        require(is_sound, Structure, format_args!("rank {rank} has a stage or wait out of place"))?;
    }
    check_pairs(form)
}

fn check_pass(
    form: &DirectDraft,
    rank: Rank,
    pass: &Pass,
    outputs: &FxHashSet<Cell>,
) -> Result<(), Fault> {
    let (shape, Pass { sources, destinations, place, result }) = (form.shape, pass);
    let fits = (1..=MAX_PASS_SOURCES).contains(&sources.len())
        && (1..=MAX_PASS_DESTINATIONS).contains(&destinations.len())
        && destinations.len().is_multiple_of(result.limbs())
        && (*place as usize) < shape.chunks();
    require(fits, Structure, format_args!("a pass of rank {rank} is outside the limits"))?;
    for cell in pass.cells() {
        let in_buffer = |buffer: Buffer| {
            let slot = buffer.at(cell.index);
            (cell.index as usize) < shape.usable_chunks(cell.rank, buffer)
                && shape.unalias(cell.rank, slot) == slot
                && (cell.index % shape.chunks() as u32 == *place || !form.keeps_places)
        };
        let exists = cell.rank.index() < shape.ranks()
            && match cell.memory {
                Memory::Input => in_buffer(Buffer::Input),
                Memory::Output => in_buffer(Buffer::Output),
                Memory::Scratch => (cell.index as usize) < form.scratch_chunks,
                Memory::Packets => (cell.index as usize) < form.packet_slots,
            };
        require(exists, Bounds, format_args!("rank {rank} touches {cell} for place {place}"))?;
    }
    let read = Vec::from_iter(sources.iter().map(|source| (source.cell, source.encoding)));
    let written = Vec::from_iter(destinations.iter().map(|&cell| (cell, *result)));
    require(
        are_packets_aligned(&read, form.packet_limbs)
            && are_packets_aligned(&written, form.packet_limbs),
        Structure,
        format_args!("rank {rank} splits a packet"),
    )?;
    let is_allowed = |cell: Cell, writes: bool| match (form.lowering, cell.memory) {
        (Lowering::Direct, memory) => memory != Memory::Packets,
        (Lowering::Packets, Memory::Packets) => writes == (cell.rank != rank),
        (Lowering::Packets, _) => cell.rank == rank,
        (Lowering::Fifo, _) => false,
    };
    for &cell in destinations {
        require(is_allowed(cell, true), Structure, format_args!("rank {rank} writes {cell}"))?;
        let is_own = matches!(cell.memory, Memory::Scratch | Memory::Packets);
        let is_result = outputs.contains(&cell) && !result.is_wide();
        require(is_own || is_result, Clobber, format_args!("{cell} is no result"))?;
    }
    sources.iter().map(|source| source.cell).try_for_each(|cell| {
        require(is_allowed(cell, false), Structure, format_args!("rank {rank} reads {cell}"))
    })
}

/// Whether every value among `cells` that is a packet has the first slots of a run of `packet_limbs`.
fn are_packets_aligned(mut cells: &[(Cell, Encoding)], packet_limbs: usize) -> bool {
    while let Some(&(first, encoding)) = cells.first() {
        let (limbs, rest) = cells.split_at(encoding.limbs().clamp(1, cells.len()));
        let is_run =
            (first.index..).zip(limbs).all(|(index, limb)| limb.0 == Cell { index, ..first })
                && (first.index as usize).is_multiple_of(packet_limbs)
                && limbs.len() <= packet_limbs;
        if !is_run && limbs.iter().any(|limb| limb.0.memory == Memory::Packets) {
            return false;
        }
        cells = rest;
    }
    true
}

/// Where in a rank's call a signal is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Point {
    Entry,
    Stage(u32),
    Exit,
}

/// A signal that is left over would be taken for one of the next call's.
fn check_pairs(form: &DirectDraft) -> Result<(), Fault> {
    // By signaller and waiter: what is signalled, and what is waited for.
    let mut pairs = FxHashMap::<(Rank, Rank), [Vec<Point>; 2]>::default();
    for (rank, DirectRank { entry, stages, exit }) in form.shape.all_ranks().zip(&form.ranks) {
        let all = |peers: &[Rank], point| Vec::from_iter(peers.iter().map(|&peer| (peer, point)));
        let (mut signals, mut waits) =
            (all(&entry.signals, Point::Entry), all(&entry.waits, Point::Entry));
        for (number, stage) in (0..).zip(stages) {
            signals.extend(all(&stage.signals, Point::Stage(number)));
            waits.extend(stage.waits.iter().map(|end| (end.rank, Point::Stage(end.stage))));
        }
        signals.extend(all(&exit.signals, Point::Exit));
        waits.extend(all(&exit.waits, Point::Exit));
        for (peer, point) in signals {
            pairs.entry((rank, peer)).or_default()[0].push(point);
        }
        for (peer, point) in waits {
            pairs.entry((peer, rank)).or_default()[1].push(point);
        }
    }
    pairs.into_iter().try_for_each(|((from, to), [signals, waits])| {
        require(
            from != to && signals == waits,
            Mismatch,
            format_args!("rank {from} signals {signals:?} to rank {to}, which waits for {waits:?}"),
        )
    })
}
