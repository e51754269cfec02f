//! Runs a plan on symbols, and compares every output chunk with what the collective requires.

use std::collections::{BTreeMap, HashMap};

use super::finding::{Blame, Fault, Findings, Origin};
use super::graph::{Graph, NodeId};
use crate::Collective;
use crate::error::Site;
use crate::ir::{Buffer, Rank};
use crate::shape::Shape;

/// Consecutive chunks of one step that are alike in where scaling may be fused into it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    /// The step's number.
    pub(crate) node: usize,
    pub(crate) count: u32,
    /// Bit `k`: the step's `k`th read is of the rank's own input, which nothing has written yet.
    pub(crate) raw_reads: u32,
    /// The step's last reduction brings the number of contributions to the number of ranks. Every
    /// correct result passes through exactly one such step.
    pub(crate) completes: bool,
}

/// What a chunk holds: an input chunk or, numbered after all of those, a sum of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Value(u32);

impl Value {
    const UNWRITTEN: Self = Self(u32::MAX);
    /// Made from an unwritten chunk. That has been reported, so its effects are not.
    const SPOILED: Self = Self(u32::MAX - 1);
}

struct Sum {
    parts: [Value; 2],
    contributions: u32,
    /// The input chunk of which it is known to be all ranks' sum.
    full_sum_of: Option<u32>,
}

struct Values {
    shape: Shape,
    inputs: u32,
    sums: Vec<Sum>,
}

#[derive(Clone, Copy)]
struct Cell {
    value: Value,
    writer: Option<NodeId>,
}

pub(super) fn check(graph: &Graph<'_>, order: &[NodeId], findings: &mut Findings) -> Vec<Stretch> {
    let shape = graph.draft.shape;
    let inputs = (shape.ranks() * shape.input_chunks()) as u32;
    let mut values = Values { shape, inputs, sums: Vec::new() };
    let initial = |(rank, plan): (Rank, &crate::ir::RankPlan)| values.initial(rank, plan.scratch);
    let mut cells: Vec<_> = shape.all_ranks().zip(&graph.draft.ranks).map(initial).collect();

    let mut in_flight = HashMap::<NodeId, Vec<Value>>::new();
    let mut stretches: Vec<Stretch> = Vec::with_capacity(order.len());
    for &node in order {
        let (step, rank) = (graph[node].step, graph[node].rank);
        let cells = &mut cells[rank.index()];
        let received = graph[node].sender.and_then(|sender| in_flight.remove(&sender));
        let receives = received.is_some();
        let mut run = received.unwrap_or_else(|| vec![Value::UNWRITTEN; step.count as usize]);
        for (position, result) in (0..).zip(&mut run) {
            let (mut raw_reads, mut completes) = (0, false);
            for (read, slot) in step.action.reads().map(|slot| slot.plus(position)).enumerate() {
                let Cell { mut value, writer } = cells[shape.cell(rank, slot)];
                if value == Value::UNWRITTEN {
                    findings.add(Fault::Uninit { at: graph.locate(node), slot });
                    value = Value::SPOILED;
                }
                raw_reads |= u32::from(writer.is_none()) << read;
                if receives || read > 0 {
                    value = values.add(*result, value);
                    completes = values.contributions(value) as usize == shape.ranks();
                }
                *result = value;
            }
            if let Some(slot) = step.action.writes() {
                let cell = Cell { value: *result, writer: Some(node) };
                cells[shape.cell(rank, slot.plus(position))] = cell;
            }
            extend(
                &mut stretches,
                Stretch { node: node.index(), count: 1, raw_reads, completes },
                shape,
            );
        }
        if step.action.sends() {
            in_flight.insert(node, run);
        }
    }

    for rank in shape.all_ranks() {
        for chunk in 0..shape.output_chunks() as u32 {
            let value = output(shape, &cells, rank, chunk).value;
            let required = Required::of(shape, rank, chunk);
            if value != Value::SPOILED && !values.meets(value, required) {
                findings.add_with(|| {
                    let blame = blame(graph, &cells, rank, chunk);
                    values.describe(value, required, rank, chunk, blame)
                });
            }
        }
    }
    stretches.sort_by_key(|stretch| stretch.node);
    stretches
}

fn output(shape: Shape, cells: &[Vec<Cell>], rank: Rank, chunk: u32) -> Cell {
    cells[rank.index()][shape.cell(rank, Buffer::Output.at(chunk))]
}

/// The line that last wrote an output chunk. If none did, the one that delivers that chunk to other
/// ranks has most likely left this one out.
fn blame(graph: &Graph<'_>, cells: &[Vec<Cell>], rank: Rank, chunk: u32) -> Blame {
    let shape = graph.draft.shape;
    let last_write = |rank| output(shape, cells, rank, chunk).writer.map(|node| graph[node].step);
    if let Some(step) = last_write(rank) {
        return Blame { site: step.site, writes_other: None };
    }
    let others = shape.all_ranks().filter_map(|other| Some((other, last_write(other)?)));
    let located = others.filter(|(_, step)| step.site != Site::Unknown);
    let delivery = located.min_by_key(|(_, step)| step.action.reads().count());
    delivery.map_or_else(Blame::default, |(other, step)| Blame {
        site: step.site,
        writes_other: Some(other),
    })
}

fn extend(stretches: &mut Vec<Stretch>, mut next: Stretch, shape: Shape) {
    if !shape.collective().reduces() {
        (next.raw_reads, next.completes) = (0, false);
    }
    let traits = |stretch: &Stretch| (stretch.node, stretch.raw_reads, stretch.completes);
    match stretches.last_mut() {
        Some(last) if traits(last) == traits(&next) => last.count += 1,
        _ => stretches.push(next),
    }
}

#[derive(Clone, Copy)]
enum Required {
    Copy(Origin),
    /// This input chunk of every rank, once each.
    SumOf(u32),
}

impl Required {
    fn of(shape: Shape, rank: Rank, output_chunk: u32) -> Self {
        let chunks = shape.chunks() as u32;
        let (share, chunk) = (Rank(output_chunk / chunks), output_chunk % chunks);
        let own_share = rank.0 * chunks + chunk;
        match shape.collective() {
            Collective::AllReduce => Self::SumOf(chunk),
            Collective::ReduceScatter => Self::SumOf(own_share),
            Collective::AllGather => Self::Copy(Origin { rank: share, chunk }),
            Collective::AllToAll => Self::Copy(Origin { rank: share, chunk: own_share }),
        }
    }
}

impl Values {
    fn initial(&self, rank: Rank, scratch: u32) -> Vec<Cell> {
        let unwritten = Cell { value: Value::UNWRITTEN, writer: None };
        let mut cells = vec![unwritten; self.shape.cell_count(scratch)];
        for chunk in 0..self.shape.input_chunks() as u32 {
            let cell = self.shape.cell(rank, Buffer::Input.at(chunk));
            cells[cell].value = self.input(Origin { rank, chunk });
        }
        cells
    }

    fn input(&self, origin: Origin) -> Value {
        Value(origin.rank.0 * self.shape.input_chunks() as u32 + origin.chunk)
    }

    fn origin(&self, input: Value) -> Origin {
        let chunks = self.shape.input_chunks() as u32;
        Origin { rank: Rank(input.0 / chunks), chunk: input.0 % chunks }
    }

    fn sum(&self, value: Value) -> Option<&Sum> {
        self.sums.get(value.0.checked_sub(self.inputs)? as usize)
    }

    fn contributions(&self, value: Value) -> u32 {
        self.sum(value).map_or(1, |sum| sum.contributions)
    }

    fn add(&mut self, a: Value, b: Value) -> Value {
        if a == Value::SPOILED || b == Value::SPOILED {
            return Value::SPOILED;
        }
        let contributions = self.contributions(a).saturating_add(self.contributions(b));
        self.sums.push(Sum { parts: [a, b], contributions, full_sum_of: None });
        Value(self.inputs + self.sums.len() as u32 - 1)
    }

    fn meets(&mut self, value: Value, required: Required) -> bool {
        let ranks = self.shape.ranks();
        let chunk = match required {
            Required::Copy(origin) => return value == self.input(origin),
            Required::SumOf(chunk) if ranks == 1 => return value == Value(chunk),
            Required::SumOf(chunk) => chunk,
        };
        match self.sum(value) {
            Some(Sum { full_sum_of: Some(known), .. }) => return *known == chunk,
            Some(sum) if sum.contributions as usize == ranks => {}
            _ => return false,
        }
        // With as many contributions as ranks, it is enough that no rank appears twice.
        let mut seen = vec![false; ranks];
        let mut pending = vec![value];
        while let Some(part) = pending.pop() {
            if let Some(sum) = self.sum(part) {
                pending.extend(sum.parts);
                continue;
            }
            let origin = self.origin(part);
            if origin.chunk != chunk || std::mem::replace(&mut seen[origin.rank.index()], true) {
                return false;
            }
        }
        self.sums[(value.0 - self.inputs) as usize].full_sum_of = Some(chunk);
        true
    }

    /// How often each input chunk is in `value`. Sums are opened newest first, so once each.
    fn multiset(&self, value: Value) -> BTreeMap<Origin, u64> {
        let mut parts = BTreeMap::from([(value, 1_u64)]);
        while let Some((&newest, &times)) = parts.last_key_value()
            && let Some(sum) = self.sum(newest)
        {
            parts.remove(&newest);
            for part in sum.parts {
                let total = parts.entry(part).or_insert(0);
                *total = total.saturating_add(times);
            }
        }
        parts.into_iter().map(|(input, times)| (self.origin(input), times)).collect()
    }

    fn describe(
        &self,
        value: Value,
        required: Required,
        rank: Rank,
        chunk: u32,
        blame: Blame,
    ) -> Fault {
        let required = match required {
            Required::Copy(origin) => vec![origin],
            Required::SumOf(chunk) => {
                self.shape.all_ranks().map(|rank| Origin { rank, chunk }).collect()
            }
        };
        if value == Value::UNWRITTEN {
            return Fault::NeverWritten { rank, chunk, missing: required, blame };
        }
        let mut held = self.multiset(value);
        let (mut missing, mut repeated) = (Vec::new(), Vec::new());
        for origin in required {
            match held.remove(&origin) {
                None => missing.push(origin),
                Some(1) => {}
                Some(times) => repeated.push((origin, times)),
            }
        }
        let foreign = held.into_keys().collect();
        Fault::WrongValue { rank, chunk, missing, repeated, foreign, blame }
    }
}
