//! Runs a program in program order on symbols. It shares nothing with the compiler or verifier.

use std::collections::HashMap;

use ringsmith::Collective::{AllGather, Broadcast, Gather, Reduce, ReduceScatter, Scatter};

use super::{Operation, Place, RandomProgram, Space};

/// What a program turns out to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It computes its collective.
    Correct {
        /// Whether equal results are also reduced in the same order.
        bit_identical: bool,
    },
    /// An operation is not allowed.
    BreaksARule,
    /// An output is not what it must be.
    WrongResult,
}

#[derive(Clone)]
struct Value {
    /// As (rank, input chunk), sorted.
    contributions: Vec<(usize, usize)>,
    /// The reductions that made it, written so that swapping two operands changes nothing.
    formula: String,
}

type Address = (usize, Space, usize);

pub(super) fn run(program: &RandomProgram) -> Verdict {
    let shape = program.setup.shape;
    let mut memory = HashMap::new();
    for rank in (0..shape.ranks()).filter(|&rank| has(program, rank, Space::Input)) {
        for chunk in 0..shape.input_chunks() {
            let value =
                Value { contributions: vec![(rank, chunk)], formula: format!("{rank}.{chunk}") };
            memory.insert(address(program, (rank, Space::Input, chunk)), value);
        }
    }
    if program
        .operations
        .iter()
        .try_for_each(|operation| step(program, operation, &mut memory))
        .is_none()
    {
        return Verdict::BreaksARule;
    }
    let (chunks, mut formulas, mut bit_identical) = (shape.chunks(), HashMap::new(), true);
    for ((rank, share), inputs) in program.promises() {
        for chunk in 0..chunks {
            let expected =
                Vec::from_iter(inputs.iter().map(|&(rank, share)| (rank, share * chunks + chunk)));
            let held = memory.get(&address(program, (rank, Space::Output, share * chunks + chunk)));
            let Some(value) = held.filter(|value| value.contributions == expected) else {
                return Verdict::WrongResult;
            };
            bit_identical &= *formulas.entry(expected).or_insert(&value.formula) == &value.formula;
        }
    }
    Verdict::Correct { bit_identical }
}

fn step(
    program: &RandomProgram,
    operation: &Operation,
    memory: &mut HashMap<Address, Value>,
) -> Option<()> {
    let Operation { src, dst, count, reduces, .. } = *operation;
    let (from, to) = (addresses(program, src, count)?, addresses(program, dst, count)?);
    let values =
        from.iter().map(|address| memory.get(address).cloned()).collect::<Option<Vec<_>>>()?;
    if from == to && !reduces {
        return Some(());
    }
    let overlap_partly = from != to && from.iter().any(|address| to.contains(address));
    if overlap_partly || (dst.space == Space::Input && !program.setup.shape.in_place()) {
        return None;
    }
    for (address, mut value) in to.into_iter().zip(values) {
        if reduces {
            let Value { contributions, formula } = memory.get(&address)?;
            value.contributions.extend(contributions);
            value.contributions.sort_unstable();
            value.formula =
                format!("({}+{})", formula.min(&value.formula), formula.max(&value.formula));
        }
        memory.insert(address, value);
    }
    Some(())
}

fn has(program: &RandomProgram, rank: usize, space: Space) -> bool {
    let shape = program.setup.shape;
    let root_only = matches!(
        (shape.collective(), space),
        (Broadcast | Scatter, Space::Input) | (Reduce | Gather, Space::Output)
    );
    !root_only || rank == shape.root().index()
}

/// `None` if there are no such chunks.
fn addresses(program: &RandomProgram, place: Place, count: usize) -> Option<Vec<Address>> {
    let (Place { rank, space, start }, shape) = (place, program.setup.shape);
    let length = match space {
        Space::Input => shape.input_chunks(),
        Space::Output => shape.output_chunks(),
        Space::Scratch | Space::NamedScratch => usize::MAX,
    };
    let exists = rank < shape.ranks() && (shape.in_place() || has(program, rank, space));
    (exists && count > 0 && start + count <= length).then(|| {
        (start..start + count).map(|chunk| address(program, (rank, space, chunk))).collect()
    })
}

/// In place, everything is named as a chunk of one buffer.
fn address(program: &RandomProgram, (rank, space, chunk): Address) -> Address {
    let shape = program.setup.shape;
    match (shape.collective(), space) {
        _ if !shape.in_place() => (rank, space, chunk),
        (AllGather | Gather, Space::Input) | (ReduceScatter | Scatter, Space::Output) => {
            (rank, Space::Output, rank * shape.chunks() + chunk)
        }
        (_, Space::Input) => (rank, Space::Output, chunk),
        _ => (rank, space, chunk),
    }
}
