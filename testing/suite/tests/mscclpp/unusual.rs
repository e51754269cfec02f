//! Plans that must be reshaped or refused.

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use ringsmith::Lowering::Fifo;
use ringsmith::Target;
use ringsmith::algorithms::{
    allgather_ring, allreduce_allpairs, allreduce_owner_first, allreduce_ring,
};
use ringsmith::prelude::*;
use ringsmith_suite::plans;
use serde_json::{Value, json};

use crate::{check, export, refusal, trial};

pub(crate) fn trials() -> Vec<Trial> {
    vec![
        trial("long_blocks_are_split", long_blocks_are_split),
        trial("wide_reductions_and_waits_are_split", wide_reductions_and_waits_are_split),
        trial("many_blocks_get_fewer_threads", many_blocks_get_fewer_threads),
        trial("too_many_blocks_are_refused_at_a_line", too_many_blocks_are_refused_at_a_line),
        trial("ports_join_nodes", ports_join_nodes),
        trial("irregular_plans_run", irregular_plans_run),
        trial("sizes_are_those_of_the_measured_buffer", sizes_are_those_of_the_measured_buffer),
        trial("variants_have_different_names", variants_have_different_names),
    ]
}

pub(crate) fn with(plan: &Plan, key: &str, value: Value) -> Result<Plan> {
    let mut document: Value = serde_json::from_str(&plan.to_json())?;
    document[key] = value;
    Ok(Plan::from_json(&document.to_string())?)
}

pub(crate) fn one_rank_on_each_node(plan: &Plan) -> Result<Plan> {
    with(plan, "ranks_per_node", json!(1))
}

fn long_blocks_are_split() -> Result<()> {
    for ranks in [7, 8, 13, 14, 20, 32] {
        let plan = allreduce_ring::compile(ranks)?;
        let blocks = export(&plan, Fifo)?["gpus"][0]["threadblocks"].as_array().map_or(0, Vec::len);
        ensure!(blocks > plan.blocks_per_rank() || ranks < 8, "{plan} is in {blocks} blocks");
        check(&plan, 4)?;
    }
    Ok(())
}

fn wide_reductions_and_waits_are_split() -> Result<()> {
    check(&allreduce_allpairs::compile(20)?, 3)
}

fn many_blocks_get_fewer_threads() -> Result<()> {
    for (instances, threads) in [(80, 1024), (81, 512), (256, 256)] {
        let plan = allgather_ring::with(2).in_place(true).instances(instances).compile()?;
        ensure!(export(&plan, Fifo)?["num_threads_per_block"] == threads, "{plan}");
        check(&plan, 1)?;
    }
    Ok(())
}

fn too_many_blocks_are_refused_at_a_line() -> Result<()> {
    let beyond_both = allreduce_ring::compile(16)?.with_instances(256)?;
    ensure!(refusal(beyond_both.export(Target::Mscclpp))?.contains("allreduce.rs:"));
    // The second fits until its blocks are split.
    for plan in [allreduce_owner_first::compile(8)?, allreduce_ring::compile(16)?] {
        let message = refusal(plan.with_instances(200)?.export(Target::Mscclpp).lowering(Fifo))?;
        ensure!(message.contains("320 thread blocks"), "{message}");
        ensure!(message.contains("allreduce.rs:"), "{message}");
    }
    Ok(())
}

fn ports_join_nodes() -> Result<()> {
    for plan in [allreduce_ring::compile(8)?, allreduce_allpairs::compile(8)?] {
        let plan = with(&plan, "ranks_per_node", json!(4))?;
        let text = export(&plan, Fifo)?.to_string();
        ensure!(text.contains("\"pwsf\"") && text.contains("\"memory\""), "{plan}");
        check(&plan, 20)?;
    }
    Ok(())
}

fn irregular_plans_run() -> Result<()> {
    for plan in [
        plans::ordered_through_peer(Protocol::LL)?,
        plans::halving_doubling::compile(8)?,
        plans::doubling::with(8).instances(3).compile()?,
        plans::swap::compile(2)?,
        allreduce_ring::with(1).in_place(true).compile()?,
    ] {
        check(&plan, 50)?;
        check(&one_rank_on_each_node(&plan)?, 50)?;
    }
    Ok(())
}

fn sizes_are_those_of_the_measured_buffer() -> Result<()> {
    let sized = |plan: &Plan, least: u64, most: u64| {
        with(&with(plan, "min_bytes", json!(least))?, "max_bytes", json!(most))
    };
    let gathering = allgather_ring::compile(4)?;
    let document = export(&sized(&gathering, 1000, 5000)?, Fifo)?;
    ensure!(document["min_message_size"] == 1024 && document["max_message_size"] == 4992);

    ensure!(
        refusal(sized(&gathering, 65, 127)?.export(Target::Mscclpp))?
            .contains("a multiple of 64 bytes")
    );
    ensure!(
        refusal(sized(&gathering, 1 << 31, 1 << 40)?.export(Target::Mscclpp))?
            .contains("2147483647")
    );
    ensure!(
        refusal(sized(&gathering, 1 << 33, 1 << 40)?.export(Target::Mscclpp))?.contains("32 bits")
    );
    Ok(())
}

fn variants_have_different_names() -> Result<()> {
    let name = |instances| -> Result<Value> {
        Ok(export(&allreduce_ring::with(4).instances(instances).compile()?, Fifo)?["name"].take())
    };
    let (first, again, other) = (name(1)?, name(1)?, name(2)?);
    ensure!(first == again && first != other, "{first}, {again}, {other}");
    Ok(())
}
