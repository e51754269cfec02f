//! What is asked of any plan, whether it is one of ours or from the corpus.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ringsmith::internal::Severity;
use ringsmith::{ErrorKind, Import, Plan, Target};

use crate::machine::Machine;
use crate::xml::Element;

pub(crate) const DIALECTS: [Target; 3] = [Target::Rccl, Target::Azure, Target::Msccl];

/// The loader's objections, without its cautions.
pub(crate) fn objections(text: &str, target: Target) -> Vec<String> {
    let import = Import::new(text);
    let review = import.review(target, import.plan().ok().as_ref()).unwrap();
    let faults = review.objections.into_iter().filter(|found| found.severity != Severity::Caution);
    faults.map(|found| found.message).collect()
}

/// The smallest and the largest size that the file claims, up to 128 GiB.
fn sizes(algo: &Element, target: Target) -> [u64; 2] {
    let [least, most] = ["minBytes", "maxBytes"].map(|name| algo.text(name).parse().unwrap_or(0));
    let most = if most == 0 { u64::MAX } else { most - u64::from(target == Target::Msccl) };
    [least.max(1), most.min(1 << 37)]
}

/// Exports the plan, and runs the file as that loader would at both ends of its range.
pub(crate) fn export(plan: &Plan, target: Target) -> Result<Element> {
    let text = plan.export(target).fixed_root().text()?;
    let algo = Element::parse(&text);
    let check = || {
        let objections = objections(&text, target);
        ensure!(objections.is_empty(), "{objections:?}");
        check_limits(&algo, target)?;
        sizes(&algo, target).into_iter().try_for_each(|bytes| {
            let machine = Machine::loader(&algo, target == Target::Rccl, bytes);
            machine.check(&algo, 2).with_context(|| format!("at {bytes} bytes"))
        })
    };
    check().with_context(|| format!("{plan}, for {target}"))?;
    Ok(algo)
}

/// As [`export`], but the plan may be refused for a stated reason. Returns whether it was written.
pub(crate) fn export_or_refusal(plan: &Plan, target: Target) -> Result<bool> {
    let Err(error) = export(plan, target) else { return Ok(true) };
    let is_stated = error.downcast_ref::<ringsmith::Error>().is_some_and(|error| {
        let reasons = [
            "'s limit is ",
            " does not run ",
            "agree with `nchunksperloop`",
            "that crosses a network",
        ];
        error.kind() == ErrorKind::Unsupported
            && reasons.iter().any(|reason| error.to_string().contains(reason))
    });
    if is_stated { Ok(false) } else { Err(error.context(format!("{plan}, for {target}"))) }
}

/// The loaders' limits once more, apart from the exporter's own table.
fn check_limits(algo: &Element, target: Target) -> Result<()> {
    let (steps, blocks, channels) = match target {
        Target::Rccl => (64, 64, 128),
        Target::Azure => (64, 1024, 32),
        _ => (256, 216, 32),
    };
    ensure!(algo.number("nchannels") <= channels, "too many channels");
    for gpu in &algo.children {
        ensure!((1..=blocks).contains(&gpu.children.len()), "no blocks, or too many");
        let mut peers = HashMap::<_, [usize; 2]>::new();
        for block in &gpu.children {
            let [sends, receives] = peers.entry(block.number("chan")).or_default();
            ensure!(*sends < 32 && *receives < 32, "a block follows a full channel");
            *sends += usize::from(block.number("send") >= 0);
            *receives += usize::from(block.number("recv") >= 0);
        }
    }
    for block in algo.blocks() {
        ensure!(block.children.len() <= steps, "too many steps");
        ensure!(block.number("chan") < algo.number("nchannels"), "a channel is not connected");
    }
    for step in algo.steps() {
        let is_plain = ["s", "r", "cpy", "re", "nop"].contains(&step.text("type"));
        ensure!(is_plain || target != Target::Rccl, "RCCL has no kernel for {step}");
        ensure!(step.number("cnt") <= 71 && step.number("depid") <= 127, "out of range: {step}");
    }
    Ok(())
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) accepted: usize,
    pub(crate) refused: usize,
    /// Of those refused, how many also go wrong when they are run.
    pub(crate) seen_to_fail: usize,
}

/// Each mutant of a sound file is refused, or else is correct under many schedules: as it is
/// written, and as a loader reads it unless that loader is reported to object.
pub(crate) fn mutants(text: &str, count: u64, tally: &mut Tally) -> Result<()> {
    let original = Element::parse(text);
    for seed in 0..count {
        let (mut algo, mut rng) = (original.clone(), Rng::with_seed(seed));
        while algo == original {
            mutate(&mut algo, seed, &mut rng);
        }
        let text = algo.to_string();
        let import = Import::new(&text);
        let import = if algo.number("inplace") == 1 { import.in_place(true) } else { import };
        let Ok(plan) = import.plan() else {
            tally.refused += 1;
            let machine = Machine::as_written(&algo, usize::MAX);
            tally.seen_to_fail += usize::from(machine.check(&algo, 8).is_err());
            continue;
        };
        tally.accepted += 1;
        let mut machines = vec![Machine::as_written(&algo, plan.fifo_chunks())];
        if objections(&text, Target::Msccl).is_empty() {
            machines.push(Machine::loader(
                &algo,
                false,
                sizes(&algo, Target::Msccl)[1].min(1 << 26),
            ));
        }
        for machine in machines {
            machine
                .check(&algo, 16)
                .with_context(|| format!("mutant {seed} of {plan}:\n{text}"))?;
        }
    }
    Ok(())
}

/// The seed picks the kind of change, unless the file has no place for it.
fn mutate(algo: &mut Element, seed: u64, rng: &mut Rng) {
    let kind = if rng.u8(..50) == 0 { rng.u64(..) } else { seed } % 9;
    let gpu = rng.choice(&mut algo.children).unwrap();
    let Some(block) = rng.choice(&mut gpu.children).filter(|block| !block.children.is_empty())
    else {
        return;
    };
    let (at, last) = (rng.usize(..block.children.len()), block.children.len() - 1);
    let shift = |element: &mut Element, name: &str, rng: &mut Rng| {
        let shifted = element.number(name) + if rng.bool() { 1 } else { -1 };
        element.set(name, shifted.max(0));
    };
    let step = &mut block.children[at];
    match kind {
        0 => step.set("depid", -1),
        1 => shift(step, if rng.bool() { "srcoff" } else { "dstoff" }, rng),
        2 => {
            let next = (at + 1).min(last);
            let numbers = [at, next].map(|at| block.children[at].number("s"));
            block.children.swap(at, next);
            block.children[at].set("s", numbers[0]);
            block.children[next].set("s", numbers[1]);
        }
        3 => step
            .set("type", rng.choice(["s", "r", "rcs", "rrs", "rrc", "rrcs", "cpy", "re"]).unwrap()),
        4 => shift(block, "chan", rng),
        5 => step.set("hasdep", 1 - step.number("hasdep")),
        6 if step.number("depid") >= 0 => shift(step, "deps", rng),
        7 => shift(step, "cnt", rng),
        8 => drop(block.children.remove(at)),
        _ => {}
    }
}
