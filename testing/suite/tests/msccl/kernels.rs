//! Files that a loader would take, and its kernel then get wrong.

use anyhow::Result;
use ringsmith::Target;
use ringsmith::algorithms::{
    allreduce_allpairs, allreduce_owner_first, allreduce_ring, broadcast_chain,
};
use ringsmith::prelude::*;

use crate::checks::{DIALECTS, export};
use crate::machine::Machine;
use crate::sample_with;
use crate::xml::Element;

fn failure(algo: &Element, target: Target, bytes: u64) -> String {
    let run = Machine::loader(algo, target == Target::Rccl, bytes).check(algo, 1);
    format!("{:#}", run.unwrap_err())
}

fn last_size(algo: &Element, target: Target) -> u64 {
    algo.number("maxBytes") as u64 - u64::from(target == Target::Msccl)
}

#[test]
fn a_sum_of_sixteen_sources_keeps_its_destination() -> Result<()> {
    let plan = allreduce_owner_first::with(17).protocol(Protocol::Simple).compile()?;
    for target in [Target::Azure, Target::Msccl] {
        let mut algo = export(&plan, target)?;
        // Joined again, the sum loses a term.
        for block in algo.children.iter_mut().flat_map(|gpu| &mut gpu.children) {
            let mut reduces = block.children.iter_mut().filter(|step| step.text("type") == "re");
            reduces.nth(14).into_iter().for_each(|step| step.set("hasdep", 0));
        }
        assert!(failure(&algo, target, 1 << 20).contains("is wrong"), "{target}");
    }
    Ok(())
}

#[test]
fn a_simple_reduce_has_pieces_of_one_slot() -> Result<()> {
    // Both ranks send three chunks before either receives, and only rank 0 adds them.
    let mut algo = Element::parse(&sample_with("allreduce", "reduce").replacen("LL", "Simple", 1));
    algo.set("maxBytes", 0);
    algo.children[1].children.pop();
    let plan = Plan::from_msccl_xml(&algo.to_string())?;
    for target in DIALECTS {
        let algo = export(&plan, target)?;
        assert_eq!(last_size(&algo, target), 768 << 10, "{target}");
        assert!(failure(&algo, target, (768 << 10) + 1).contains("it hangs"), "{target}");
    }
    Ok(())
}

#[test]
fn a_simple_broadcast_is_refused_between_nodes() -> Result<()> {
    let on_nodes =
        |protocol| broadcast_chain::with(4).ranks_per_node(2).protocol(protocol).compile();
    for target in DIALECTS {
        let error = on_nodes(Protocol::Simple)?.export(target).fixed_root().text().unwrap_err();
        assert!(error.to_string().contains("rank 1 sends to rank 2 on another node"), "{error}");
        export(&on_nodes(Protocol::LL)?, target)?;
    }
    Ok(())
}

#[test]
fn a_plan_with_waits_ends_at_the_last_tile_that_a_flag_counts() -> Result<()> {
    let plan = Plan::from_msccl_xml(&sample_with("4096", "0"))?;
    for (target, last) in [(Target::Rccl, 3 << 30), (Target::Azure, 6 << 30)] {
        let algo = export(&plan, target)?;
        assert_eq!(last_size(&algo, target), last);
        assert!(failure(&algo, target, last + 1).contains("it hangs"), "{target}");
    }
    // MSCCL would allocate scratch for that size.
    assert_eq!(export(&plan, Target::Msccl)?.number("maxBytes"), 128 << 20);
    let no_waits = allreduce_ring::with(2).in_place(true).protocol(Protocol::LL).compile()?;
    assert_eq!(export(&no_waits, Target::Azure)?.number("maxBytes"), 0);
    Ok(())
}

#[test]
fn a_rank_with_nothing_to_do_still_has_a_block() -> Result<()> {
    let plan = allreduce_ring::with(1).in_place(true).compile()?;
    assert_eq!(plan.blocks_per_rank(), 0);
    DIALECTS.into_iter().try_for_each(|target| export(&plan, target).map(drop))
}

#[test]
fn what_only_some_gpus_can_run_is_noted() -> Result<()> {
    let notes = |instances| -> Result<String> {
        let plan = allreduce_allpairs::with(4).instances(instances).compile()?;
        Ok(plan.export(Target::Azure).file()?.notes().join("\n"))
    };
    let blocks = allreduce_allpairs::compile(4)?.blocks_per_rank();
    assert!(!notes(80 / blocks)?.contains("fewer multiprocessors"));
    assert!(notes(80 / blocks + 1)?.contains("fewer multiprocessors"));

    let channels = |count| -> Result<String> {
        let plan = broadcast_chain::with(2).in_place(true).instances(count).compile()?;
        Ok(plan.export(Target::Rccl).fixed_root().file()?.notes().join("\n"))
    };
    assert!(!channels(32)?.contains("MI300") && channels(33)?.contains("33 channels"));
    Ok(())
}
