//! Compares what each output holds with what the collective requires.

use rustc_hash::FxHashMap;

use super::document::BufferType;
use super::memory::{Memory, UNKNOWN, Value, ValueId};
use super::program::Layout;
use super::report::{MAX_FINDINGS, Report};
use super::run::Trace;
use crate::ir::Rank;
use crate::ir::postcondition::{Postcondition, Share};
use crate::text::quoted;
use crate::{Collective, Error, FindingKind};

const MAX_NAMED: usize = 4;
/// MSCCL++'s own names for collectives whose files do not say what they compute.
const UNSTATED: [&str; 3] = ["custom", "test", "sendrecv"];

/// What a file does not say of its collective.
#[derive(Clone, Copy, Default)]
pub(in crate::formats) struct Expected<'a> {
    /// Otherwise it is found from the results.
    pub(in crate::formats) root: Option<u32>,
    /// Of a custom collective, with the number of shares in an output.
    pub(in crate::formats) custom: Option<(&'a Postcondition, u32)>,
}

/// Input chunks by rank and index, in order.
type Terms = Vec<(u32, u32)>;

#[derive(PartialEq, Clone)]
enum Required {
    Copy(u32, u32),
    SumOfAll(u32),
    SumOf(Terms),
}

pub(super) fn check(
    layout: &Layout,
    expected: Expected<'_>,
    trace: &mut Trace<'_>,
    report: &mut Report,
) -> Result<(), Error> {
    let Trace { memory, graph, .. } = trace;
    for access in &memory.unwritten {
        let op = graph.events[access.event].op;
        let message = format!(
            "{} reads {}, which this call has not written",
            report.name_of(op),
            access.place
        );
        report.fault(FindingKind::Uninit, &[op], message);
    }
    if layout.collective == Collective::Custom && expected.custom.is_none() {
        if UNSTATED.contains(&&*report.collective) {
            report.warn("the file does not say what it computes, so its result is unchecked");
        } else {
            report.doubt(&[], format!("{} is not a known collective", quoted(&report.collective)));
        }
        return Ok(());
    }
    let root = expected.root.unwrap_or_else(|| likely_root(layout, memory));
    report.root = layout.collective.is_rooted().then_some(root);
    let (mut proved, mut wrong) = (FxHashMap::default(), 0);
    for rank in 0..layout.ranks() {
        let output = layout.start(rank, BufferType::Output);
        for index in 0..layout.output_chunks {
            let Some(required) = required(layout, expected, root, (rank, index)) else { continue };
            for piece in 0..memory.pieces as u32 {
                let cell = memory.cell(output.plus(index), piece);
                if proved.get(&cell.value) == Some(&required) {
                    continue;
                }
                let wanted = required.terms(layout);
                let found = terms(memory, cell.value, 2 * wanted.len() + MAX_NAMED);
                graph.budget.spend(wanted.len())?;
                if found.as_ref() == Some(&wanted) {
                    proved.insert(cell.value, required.clone());
                    continue;
                }
                let ops = Vec::from_iter(cell.writer.map(|event| graph.events[event].op));
                let problem = match (&found, cell.value) {
                    (_, UNKNOWN) if ops.is_empty() => "is never written".to_owned(),
                    (_, UNKNOWN) => "is made from data that was never written".to_owned(),
                    (Some(found), _) => difference(found, &wanted),
                    (None, _) => "is the sum of far too many chunks".to_owned(),
                };
                let last = ops.iter().map(|&op| format!("; {} writes it last", report.name_of(op)));
                let message = format!(
                    "rank {rank}'s output chunk {index} {problem}{}",
                    String::from_iter(last)
                );
                let known = report.faults.len();
                report.fault(FindingKind::Result, &ops, message);
                report.faults[known..].iter_mut().for_each(|it| it.output = Some((rank, index)));
                wrong += 1;
                if wrong == MAX_FINDINGS {
                    return Ok(());
                }
                break;
            }
        }
    }
    Ok(())
}

fn required(
    layout: &Layout,
    expected: Expected<'_>,
    root: u32,
    (rank, index): (u32, u32),
) -> Option<Required> {
    let (inputs, outputs) = (layout.input_chunks, layout.output_chunks);
    Some(match layout.collective {
        Collective::Reduce | Collective::Gather if rank != root => return None,
        Collective::AllReduce | Collective::Reduce => Required::SumOfAll(index),
        Collective::ReduceScatter => Required::SumOfAll(rank * outputs + index),
        Collective::AllGather | Collective::Gather => {
            Required::Copy(index / inputs, index % inputs)
        }
        Collective::AllToAll => {
            let share = inputs / layout.ranks();
            Required::Copy(index / share, rank * share + index % share)
        }
        Collective::Broadcast => Required::Copy(root, index),
        Collective::Scatter => Required::Copy(root, rank * outputs + index),
        Collective::Custom => {
            let (postcondition, shares) = expected.custom?;
            let chunks = outputs / shares;
            let sources = postcondition.get(&Share { rank: Rank(rank), index: index / chunks })?;
            let term = |share: &Share| (share.rank.0, share.index * chunks + index % chunks);
            Required::SumOf(sources.iter().map(term).collect())
        }
    })
}

impl Required {
    fn terms(&self, layout: &Layout) -> Terms {
        match self {
            &Self::Copy(rank, index) => vec![(rank, index)],
            &Self::SumOfAll(index) => (0..layout.ranks()).map(|rank| (rank, index)).collect(),
            Self::SumOf(terms) => terms.clone(),
        }
    }
}

/// Where the data comes from, or the rank with the most outputs that are right for a root.
fn likely_root(layout: &Layout, memory: &Memory<'_>) -> u32 {
    let held =
        |rank, index| memory.cell(layout.start(rank, BufferType::Output).plus(index), 0).value;
    let origin = |value: ValueId| match memory.values[value] {
        Value::Input { rank, index } => Some((rank, index)),
        Value::Unknown | Value::Sum(_) => None,
    };
    let ranks = (0..layout.ranks()).rev();
    let right = |rank: u32, is_right: &dyn Fn(u32, ValueId) -> bool| {
        (0..layout.output_chunks).filter(|&index| is_right(index, held(rank, index))).count()
    };
    match layout.collective {
        Collective::Broadcast | Collective::Scatter => {
            (0..layout.ranks()).find_map(|rank| Some(origin(held(rank, 0))?.0))
        }
        Collective::Gather => ranks.max_by_key(|&rank| {
            let inputs = layout.input_chunks;
            right(rank, &|index, value| origin(value) == Some((index / inputs, index % inputs)))
        }),
        Collective::Reduce => {
            let mut sizes = Vec::<u64>::new();
            for value in &memory.values {
                sizes.push(match value {
                    Value::Unknown => 0,
                    Value::Input { .. } => 1,
                    Value::Sum(terms) => {
                        terms.iter().fold(0, |sum, &it| sizes[it].saturating_add(sum))
                    }
                });
            }
            ranks.max_by_key(|&rank| {
                right(rank, &|_, value| sizes[value] == u64::from(layout.ranks()))
            })
        }
        _ => None,
    }
    .unwrap_or(0)
}

/// `None` if the value is unknown, or has more than `most`.
fn terms(memory: &Memory<'_>, value: ValueId, most: usize) -> Option<Terms> {
    let (mut found, mut pending) = (Vec::new(), vec![value]);
    while let Some(value) = pending.pop() {
        match &memory.values[value] {
            Value::Unknown => return None,
            &Value::Input { rank, index } => found.push((rank, index)),
            Value::Sum(terms) => pending.extend(terms),
        }
        if found.len() + pending.len() > most {
            return None;
        }
    }
    found.sort_unstable();
    Some(found)
}

fn difference(found: &Terms, wanted: &Terms) -> String {
    let mut surplus = found.clone();
    let mut lacking = wanted.clone();
    lacking.retain(|term| surplus.binary_search(term).map(|at| surplus.remove(at)).is_err());
    let clause = |(verb, terms): (&str, Terms)| {
        let name = |&(rank, index): &(u32, u32)| format!("rank {rank}'s input chunk {index}");
        let mut names = Vec::from_iter(terms.iter().take(MAX_NAMED).map(name));
        if terms.len() > MAX_NAMED {
            names.push(format!("{} more", terms.len() - MAX_NAMED));
        }
        (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")))
    };
    let clauses = [("lacks", lacking), ("has in excess", surplus)].into_iter().filter_map(clause);
    Vec::from_iter(clauses).join(", and ")
}
