//! Plans written for each loader.

use anyhow::Result;
use ringsmith::algorithms::{self, allreduce_allpairs, allreduce_ring, alltoall_direct};
use ringsmith::prelude::*;
use ringsmith::{ErrorKind, Import, Target};
use ringsmith_suite::{plans, random};

use crate::checks::{DIALECTS, export, export_or_refusal, objections};
use crate::machine::Machine;
use crate::xml::Element;
use crate::{loader_for, rooted, sample, sample_with};

fn refusal(plan: &Plan, target: Target) -> String {
    let error = plan.export(target).fixed_root().text().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    error.to_string()
}

#[test]
fn every_built_in_exports_or_is_refused_for_a_stated_limit() -> Result<()> {
    for algorithm in algorithms::ALL {
        let must_fit = ["allreduce_ring", "allreduce_allpairs"].contains(&algorithm.name());
        let mut plans = vec![algorithm.with(8).compile()?];
        plans
            .extend(algorithm.with(8).in_place(true).protocol(Protocol::LL).instances(2).compile());
        for (plan, target) in plans.iter().flat_map(|plan| DIALECTS.map(|target| (plan, target))) {
            assert!(export_or_refusal(plan, target)? || !must_fit, "{}", refusal(plan, target));
        }
    }
    Ok(())
}

#[test]
fn random_programs_export_to_every_loader() -> Result<()> {
    for seed in 0..90 {
        let plan = random::plan(seed, [Protocol::Simple, Protocol::LL][seed as usize % 2])?;
        let is_written = export_or_refusal(&plan, loader_for(&plan, DIALECTS[seed as usize % 3]))?;
        let is_uneven = plan.input_shares() != plan.output_shares();
        assert_eq!(is_written, !(plan.collective() == Collective::Custom && is_uneven), "{plan}");
    }
    Ok(())
}

#[test]
fn each_loader_gets_its_own_spelling() -> Result<()> {
    let plan = algorithms::reducescatter_ring::compile(2)?;
    let header = |target| -> Result<[String; 3]> {
        let algo = export(&plan, target)?;
        Ok(["coll", "outofplace", "maxBytes"].map(|name| algo.text(name).to_owned()))
    };
    assert_eq!(header(Target::Azure)?, ["reducescatter", "1", "0"]);
    // To MSCCL, 0 would match no size.
    assert_eq!(header(Target::Msccl)?, ["reduce_scatter", "", "1125899906842624"]);

    let json = alltoall_direct::compile(2)?.to_json().replace("alltoall_direct", "2D");
    assert_eq!(export(&Plan::from_json(&json)?, Target::Msccl)?.text("name"), "2D_");
    Ok(())
}

#[test]
fn max_bytes_is_the_last_size_before_a_hang() -> Result<()> {
    for protocol in [Protocol::Simple, Protocol::LL, Protocol::LL128] {
        let text = sample_with("4096", "0").replace(r#"="3""#, r#"="21""#);
        let plan = Plan::from_msccl_xml(&text)?.with_protocol(protocol)?;
        for target in DIALECTS {
            let algo = export(&plan, target)?;
            let above = algo.number("maxBytes") as u64 + u64::from(target != Target::Msccl);
            let run = Machine::loader(&algo, target == Target::Rccl, above).check(&algo, 1);
            assert!(format!("{:#}", run.unwrap_err()).contains("it hangs"), "{plan} for {target}");
        }
    }
    Ok(())
}

#[test]
fn the_size_range_of_a_plan_is_kept() -> Result<()> {
    let with_range = |plan: Plan, range: &str| {
        Plan::from_json(&plan.to_json().replace(r#""ranks":"#, &format!(r#"{range},"ranks":"#)))
    };
    let range = |plan: &Plan, target| -> Result<[i64; 2]> {
        let algo = export(plan, target)?;
        Ok([algo.number("minBytes"), algo.number("maxBytes")])
    };
    let both = r#""min_bytes":1024,"max_bytes":8192"#;
    let ring = with_range(allreduce_ring::compile(4)?, both)?;
    assert_eq!(range(&ring, Target::Rccl)?, [1024, 8192]);
    assert_eq!(range(&ring, Target::Msccl)?, [1024, 8193]);
    // A loader measures a gather by one rank's share.
    let gather = with_range(rooted(Collective::Gather, 4, 0, false)?, both)?;
    assert_eq!(range(&gather, Target::Rccl)?, [256, 2048]);
    for (plan, target) in [(&ring, Target::Azure), (&ring, Target::Msccl), (&gather, Target::Rccl)]
    {
        let text = plan.export(target).fixed_root().text()?;
        assert_eq!(Plan::from_msccl_xml(&text)?.byte_range(), 1024..=8192);
    }

    // As written it hangs above 3 MiB, so a range that starts there needs another form.
    let swap = Plan::from_msccl_xml(&sample_with(r#" maxBytes="4096""#, ""))?
        .with_protocol(Protocol::Simple)?;
    assert_eq!(range(&swap, Target::Azure)?, [0, 3 << 20]);
    assert_eq!(range(&with_range(swap, r#""min_bytes":4194304"#)?, Target::Azure)?, [4 << 20, 0]);
    Ok(())
}

#[test]
fn a_rooted_plan_needs_its_root_confirmed() -> Result<()> {
    use Collective::{Broadcast, Gather, Reduce, Scatter};
    for (collective, in_place) in
        [Broadcast, Reduce, Gather, Scatter].into_iter().flat_map(|c| [(c, false), (c, true)])
    {
        let plan = rooted(collective, 4, 2, in_place)?;
        for target in DIALECTS {
            let error = plan.export(target).text().unwrap_err().to_string();
            assert!(error.contains("would get root 2") && error.contains("fixed_root"), "{error}");
            let is_run = target == Target::Rccl || matches!(collective, Broadcast | Reduce);
            assert_eq!(export_or_refusal(&plan, target)?, is_run, "{plan} for {target}");
        }
        assert!(plan.export(Target::Azure).ignore_limits().text().is_err());
    }
    Ok(())
}

#[test]
fn only_msccl_takes_a_custom_collective() -> Result<()> {
    let builder = Plan::builder("rotate", Collective::Custom, 3).shares(2, 2).chunks(2);
    let plan = builder.compile(|p| {
        for rank in 0..3 {
            p.require(p.output(p.next(rank), ..), [p.input(rank, ..)]);
            p.input(rank, ..).copy_to(p.output(p.next(rank), ..));
        }
    })?;
    assert_eq!(export(&plan.with_instances(2)?, Target::Msccl)?.text("coll"), "custom");
    assert!(refusal(&plan, Target::Rccl).contains("RCCL does not run custom plans"));
    Ok(())
}

/// A ring allreduce whose every rank starts `rounds` chunks on their way.
fn ring(ranks: usize, rounds: usize) -> Result<Plan> {
    let builder = Plan::builder("ring", Collective::AllReduce, ranks).chunks(rounds * ranks);
    Ok(builder.in_place(true).compile(|p| {
        for chunk in 0..p.chunks() {
            let at = |hops| p.input(p.ahead(chunk, hops), chunk);
            let sum = (2..=ranks).fold(at(1), |sum, hops| at(hops).reduce(sum));
            (1..ranks).fold(sum, |sum, hops| sum.copy_to(at(hops)));
        }
    })?)
}

#[test]
fn a_plan_that_would_always_hang_is_spread_over_blocks() -> Result<()> {
    let doubling = plans::doubling::with(8).instances(2).compile()?;
    for plan in [ring(4, 2)?, ring(4, 5)?, doubling] {
        for target in DIALECTS {
            export(&plan, target)?;
        }
        // Without a dialect too, and without giving up fused steps.
        let algo = Element::parse(&plan.export(Target::Azure).ignore_limits().text()?);
        assert_eq!(algo.number("maxBytes"), 0, "{plan}");
        assert!(algo.children.iter().all(|gpu| gpu.number("s_chunks") == 0), "{plan}");
    }
    Ok(())
}

#[test]
fn when_there_are_no_channels_to_spare_receives_land_in_scratch() -> Result<()> {
    let algo = export(&ring(3, 2)?.with_instances(20)?, Target::Azure)?;
    assert_eq!(algo.number("nchannels"), 20);
    assert!(
        algo.steps().filter(|step| step.text("type") == "r").all(|step| step.text("dstbuf") == "s")
    );
    Ok(())
}

#[test]
fn only_runs_that_cross_shares_are_cut_for_instances() -> Result<()> {
    let plan =
        Plan::builder("pairs", Collective::AllGather, 3).chunks(2).in_place(true).compile(|p| {
            p.input(0, ..).copy_to(p.output(1, 0..2));
            p.input(1, ..).copy_to(p.output(0, 2..4));
            p.output(1, 0..4).copy_to(p.output(2, 0..4));
            p.input(2, ..).copy_to(p.output(0, 4..6)).copy_to(p.output(1, 4..6));
        })?;
    let algo = export(&plan.with_instances(2)?.with_protocol(Protocol::LL)?, Target::Azure)?;
    assert!(algo.steps().all(|step| step.text("type") == "nop" || step.number("cnt") == 2));
    Ok(())
}

#[test]
fn a_plan_is_reshaped_to_meet_a_limit() -> Result<()> {
    let long_counts = Plan::builder("swap", Collective::AllToAll, 2).chunks(150).compile(|p| {
        for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            p.input(from, to * 150..to * 150 + 150)
                .copy_to(p.output(to, from * 150..from * 150 + 150));
        }
    })?;
    export(&long_counts, Target::Rccl)?;
    // Too many steps in a block, and then too many peers on a channel.
    export(&allreduce_ring::compile(33)?, Target::Azure)?;
    let rings = export(&ring(16, 1)?.with_instances(2)?, Target::Rccl)?;
    assert_eq!(rings.number("nchannels"), 4);
    export(&alltoall_direct::compile(34)?, Target::Rccl)?;
    export(&allreduce_allpairs::compile(35)?, Target::Azure)?;
    // Too many channels, and awaited blocks with high ids.
    let far_channel = sample().replace(r#"chan="0""#, r#"chan="500""#);
    assert_eq!(export(&Plan::from_msccl_xml(&far_channel)?, Target::Azure)?.number("nchannels"), 1);
    let idle = (1..200).map(|id| format!(r#"<tb id="{id}" send="-1" recv="-1" chan="0"/>"#));
    let late =
        sample().replace(r#"<tb id="0""#, &format!(r#"{}<tb id="200""#, String::from_iter(idle)));
    let late = late
        .replace(r#"</tb><tb id="1""#, r#"</tb><tb id="0""#)
        .replace(r#"depid="0""#, r#"depid="200""#);
    export(&Plan::from_msccl_xml(&late)?, Target::Msccl)?;
    Ok(())
}

#[test]
fn a_limit_that_cannot_be_met_is_named_with_its_line() -> Result<()> {
    let line = line!() + 3;
    let plan = Plan::builder("wide", Collective::AllGather, 2).in_place(true).compile(|p| {
        for rank in 0..2 {
            p.input(rank, 0).copy_to(p.output(1 - rank, rank));
        }
    })?;
    let error = refusal(&plan.with_instances(65)?, Target::Rccl);
    assert!(error.starts_with(&format!("{}:{line}:", file!())), "{error}");
    assert!(error.ends_with("65 blocks on a rank: RCCL's limit is 64"), "{error}");
    let error = refusal(&plan.with_instances(33)?, Target::Msccl);
    assert!(error.ends_with("33 channels: MSCCL's limit is 32"), "{error}");
    let error = refusal(&allreduce_ring::with(33).instances(17).compile()?, Target::Azure);
    assert!(error.contains("65 steps in a block") && error.contains("34 channels"), "{error}");
    Ok(())
}

#[test]
fn neighbouring_reduces_of_different_lengths_stay_apart() -> Result<()> {
    let second = r#"<step s="2" type="re" srcbuf="s" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>"#;
    let text =
        sample().replace(r#"deps="1" hasdep="0"/>"#, &format!(r#"deps="1" hasdep="0"/>{second}"#));
    let text = text.replace("allreduce", "custom");
    assert!(objections(&text, Target::Msccl)[0].contains("joins this `re` to the last"));
    let algo = export(&Import::new(&text).plan()?, Target::Msccl)?;
    assert!(
        algo.steps()
            .filter(|step| step.text("type") == "re")
            .all(|step| step.number("hasdep") == 1)
    );
    Ok(())
}

#[test]
fn under_ll_rccl_sends_a_copy_of_what_a_waiter_overwrites() -> Result<()> {
    // In place, the reduce overwrites what the send reads, and waits for the send's own signal.
    let send = r#"<tb id="2" send="PEER" recv="-1" chan="0"><step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="1"/></tb>"#;
    let receive = r#"<tb id="0" send="-1" recv="PEER" chan="0"><step s="0" type="rrc" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="2" deps="0" hasdep="0"/></tb>"#;
    let gpu = |id: usize| {
        let blocks = format!(r#"{receive}<tb id="1" send="-1" recv="-1" chan="0"/>{send}"#);
        let blocks = blocks.replace("PEER", &(1 - id).to_string());
        format!(r#"<gpu id="{id}" i_chunks="1" o_chunks="0" s_chunks="0">{blocks}</gpu>"#)
    };
    let algo = r#"<algo proto="LL" nchannels="1" nchunksperloop="1" ngpus="2" coll="allreduce" inplace="1">"#;
    let text = format!("{algo}{}{}</algo>", gpu(0), gpu(1));
    let is_exposed =
        |target| objections(&text, target).iter().any(|found| found.contains("signal before"));
    assert!(is_exposed(Target::Rccl) && !is_exposed(Target::Azure));

    let plan = Plan::from_msccl_xml(&text)?;
    let sources = |algo: Element| {
        let mut sends = algo.steps().filter(|step| step.text("type") == "s");
        sends.next().unwrap().text("srcbuf").to_owned()
    };
    assert_eq!(sources(export(&plan, Target::Rccl)?), "s");
    assert_eq!(sources(export(&plan.with_protocol(Protocol::Simple)?, Target::Rccl)?), "i");
    Ok(())
}
