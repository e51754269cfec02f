//! Runs a plan on symbols, and compares every output chunk with what the collective requires.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::findings::Findings;
use super::graph::{Graph, Node, NodeId};
use super::symbols::{Symbols, Value};
use crate::finding::{Fault, Origin, WrongOutput};
use crate::ir::postcondition::{Required, promised_outputs};
use crate::ir::shape::Shape;
use crate::ir::{Buffer, Draft, Rank};

/// Consecutive chunks of one step that are alike in where scaling may be fused into it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    /// The step's number.
    pub(crate) node: usize,
    pub(crate) count: u32,
    /// Bit `k`: the step's `k`th read is of the rank's own input, which nothing has written yet.
    pub(crate) raw_reads: u32,
}

/// Two output chunks, by rank and index, that reduce the same inputs in different orders.
pub(crate) type Disagreement = [(Rank, u32); 2];

#[derive(Clone, Copy)]
struct Cell {
    value: Value,
    writer: Option<NodeId>,
}

/// What a step does with one of its chunks.
pub(super) struct Fold<'a> {
    pub(super) node: NodeId,
    /// The chunk's place in the step's run.
    pub(super) position: u32,
    /// What it receives, and then what it reads.
    pub(super) terms: &'a [Value],
    /// What each ⊕ gives.
    pub(super) sums: &'a [Value],
    /// As in a [`Stretch`].
    raw_reads: u32,
}

/// A run of a sound plan.
pub(super) struct Outcome {
    pub(super) symbols: Symbols,
    /// Each promised output chunk, by rank and index, and what it holds.
    pub(super) results: Vec<(Rank, u32, Value)>,
    /// Every sum that crosses a link.
    pub(super) sent: Vec<Value>,
}

/// `plan` must be sound. `watch` sees each chunk of each step.
pub(super) fn outcome(plan: &Draft, watch: impl FnMut(Fold<'_>)) -> Outcome {
    let graph = Graph::new(plan, &mut Findings::default());
    let order = graph.running_order(&mut Findings::default());
    let (symbols, cells, mut sent) = run(&graph, &order, &mut Findings::default(), watch);
    sent.retain(|&value| symbols.parts(value).is_some());
    let results = promised_outputs(plan.shape, &plan.postcondition).map(|(rank, chunk)| {
        (rank, chunk, cells[rank.index()][plan.shape.cell(rank, Buffer::Output.at(chunk))].value)
    });
    Outcome { symbols, results: results.collect(), sent }
}

/// Returns what each cell of each rank holds in the end, and what was sent.
fn run(
    graph: &Graph<'_>,
    order: &[NodeId],
    findings: &mut Findings,
    mut watch: impl FnMut(Fold<'_>),
) -> (Symbols, Vec<Vec<Cell>>, Vec<Value>) {
    let Draft { shape, ref ranks, .. } = *graph.draft;
    let mut values = Symbols::new(shape);
    let start = |rank: Rank| initial(shape, &values, rank, ranks[rank.index()].scratch);
    let mut cells: Vec<_> = shape.all_ranks().map(start).collect();

    // What every step has sent, and by node where that starts.
    let (mut sent, mut sent_at) = (Vec::new(), vec![0; order.len()]);
    let (mut terms, mut sums) = (Vec::new(), Vec::new());
    for &node in order {
        let Node { step, rank, sender, sends, .. } = graph[node];
        let (cells, writes) = (&mut cells[rank.index()], step.action.writes());
        sent_at[node.index()] = sent.len() as u32;
        for position in 0..step.count {
            let mut result =
                sender.map(|sender| sent[(sent_at[sender.index()] + position) as usize]);
            let mut raw_reads = 0;
            terms.clear();
            sums.clear();
            terms.extend(result);
            for (read, slot) in step.action.reads().enumerate() {
                let slot = slot.plus(position);
                let Cell { mut value, writer } = cells[shape.cell(rank, slot)];
                if value == Value::UNWRITTEN {
                    findings.add(Fault::Uninit { at: graph.locate(node), slot });
                    value = Value::SPOILED;
                }
                raw_reads |= u32::from(writer.is_none()) << read;
                terms.push(value);
                if let Some(so_far) = result {
                    value = values.add(so_far, value);
                    sums.push(value);
                }
                result = Some(value);
            }
            let value = result.unwrap_or(Value::SPOILED);
            if let Some(slot) = writes {
                cells[shape.cell(rank, slot.plus(position))] = Cell { value, writer: Some(node) };
            }
            if sends {
                sent.push(value);
            }
            watch(Fold { node, position, terms: &terms, sums: &sums, raw_reads });
        }
    }
    (values, cells, sent)
}

pub(super) fn check(
    graph: &Graph<'_>,
    order: &[NodeId],
    findings: &mut Findings,
) -> (Vec<Stretch>, Option<Disagreement>) {
    let Draft { shape, ref postcondition, .. } = *graph.draft;
    let mut stretches = Stretches::new(shape, order.len());
    let (mut values, cells, _) =
        run(graph, order, findings, |Fold { node, position, raw_reads, .. }| {
            stretches.add(position, Stretch { node: node.index(), count: 1, raw_reads });
        });
    let output =
        |rank: Rank, chunk| cells[rank.index()][shape.cell(rank, Buffer::Output.at(chunk))];
    for (rank, chunk, required) in Required::all(shape, postcondition) {
        let Cell { value, writer } = output(rank, chunk);
        if value != Value::SPOILED && !values.meets(value, required, chunk) {
            findings.add_with(|| Fault::Result {
                wrong: compare(shape, &values, value, required, rank, chunk),
                last_write: writer.map(|node| graph.locate(node)),
            });
        }
    }
    let disagreement = findings
        .is_empty()
        .then(|| disagreement(graph.draft, &values, |rank, chunk| output(rank, chunk).value));
    (stretches.finish(), disagreement.flatten())
}

fn initial(shape: Shape, values: &Symbols, rank: Rank, scratch: u32) -> Vec<Cell> {
    let unwritten = Cell { value: Value::UNWRITTEN, writer: None };
    let mut cells = vec![unwritten; shape.cell_count(scratch)];
    for chunk in (0..shape.input_chunks() as u32).filter(|_| shape.has_input(rank)) {
        let cell = shape.cell(rank, Buffer::Input.at(chunk));
        cells[cell].value = values.input(Origin { rank, chunk });
    }
    cells
}

fn disagreement(
    draft: &Draft,
    values: &Symbols,
    output: impl Fn(Rank, u32) -> Value,
) -> Option<Disagreement> {
    // Most plans reduce once and then copy, so that the values themselves are equal.
    let same_bits = LazyCell::new(|| values.same_bits());
    let mut firsts = FxHashMap::default();
    let sums = Required::all(draft.shape, &draft.postcondition)
        .filter(|(.., required)| !matches!(required, Required::Copy(_)));
    sums.map(|(rank, chunk, required)| {
        let place = chunk % draft.shape.chunks() as u32;
        [*firsts.entry((required, place)).or_insert((rank, chunk)), (rank, chunk)]
    })
    .find(|pair| {
        let [a, b] = pair.map(|(rank, chunk)| output(rank, chunk));
        a != b && same_bits(a) != same_bits(b)
    })
}

/// Each step's first stretch, by node, and then any further ones.
struct Stretches {
    list: Vec<Stretch>,
    latest: usize,
    scales: bool,
}

impl Stretches {
    fn new(shape: Shape, nodes: usize) -> Self {
        let empty = Stretch { node: 0, count: 0, raw_reads: 0 };
        Self { list: vec![empty; nodes], latest: 0, scales: shape.collective().reduces() }
    }

    /// `next` is the one chunk at `position` in its step.
    fn add(&mut self, position: u32, mut next: Stretch) {
        if !self.scales {
            next.raw_reads = 0;
        }
        let latest = &mut self.list[self.latest];
        if position == 0 {
            (self.latest, self.list[next.node]) = (next.node, next);
        } else if latest.raw_reads == next.raw_reads {
            latest.count += 1;
        } else {
            self.latest = self.list.len();
            self.list.push(next);
        }
    }

    fn finish(mut self) -> Vec<Stretch> {
        self.list.sort_by_key(|stretch| stretch.node);
        self.list
    }
}

fn compare(
    shape: Shape,
    values: &Symbols,
    value: Value,
    required: Required<'_>,
    rank: Rank,
    chunk: u32,
) -> WrongOutput {
    let mut held =
        if value == Value::UNWRITTEN { Default::default() } else { values.multiset(value) };
    let (mut missing, mut repeated) = (Vec::new(), Vec::new());
    let sources = required.sources(shape).into_iter();
    let expected: Vec<_> = sources.map(|share| values.source(share, chunk)).collect();
    for &origin in &expected {
        match held.remove(&origin) {
            None => missing.push(origin),
            Some(1) => {}
            Some(times) => repeated.push((origin, times)),
        }
    }
    WrongOutput { rank, chunk, expected, missing, repeated, foreign: held.into_keys().collect() }
}
