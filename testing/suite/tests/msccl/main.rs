//! MSCCL XML in and out, judged by an interpreter of the format.

mod checks;
mod export;
mod fuzz;
mod import;
mod kernels;
mod machine;
mod review;
mod xml;

use anyhow::Result;
use ringsmith::prelude::*;
use ringsmith::{Target, algorithms};
use ringsmith_suite::{plans, random};

use checks::Tally;

/// Two ranks that each add the other's three chunks to their own. Its steps are on lines 4 to 7
/// and 12 to 15, and its second block waits for its first.
fn sample() -> String {
    let gpu = |id: usize| {
        let peer = 1 - id;
        format!(
            r#"  <gpu id="{id}" i_chunks="3" o_chunks="3" s_chunks="3">
    <tb id="0" send="{peer}" recv="{peer}" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="r" srcbuf="s" srcoff="0" dstbuf="s" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="1"/>
    </tb><tb id="1" send="-1" recv="-1" chan="0"><step s="0" type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="re" srcbuf="s" srcoff="0" dstbuf="o" dstoff="0" cnt="3" depid="0" deps="1" hasdep="0"/>
    </tb>
  </gpu>
"#
        )
    };
    let algo = r#"<algo name="sample" proto="LL" nchannels="1" nchunksperloop="3" ngpus="2" coll="allreduce" inplace="0" outofplace="1" minBytes="0" maxBytes="4096">"#;
    format!("{algo}\n{}{}</algo>\n", gpu(0), gpu(1))
}

/// [`sample`] with the first `old` changed.
fn sample_with(old: &str, new: &str) -> String {
    assert!(sample().contains(old), "{old}");
    sample().replacen(old, new, 1)
}

/// A rooted collective whose data goes through every rank on its way.
fn rooted(collective: Collective, ranks: usize, root: usize, in_place: bool) -> Result<Plan> {
    let builder = Plan::builder("relay", collective, ranks).chunks(2).root(root).in_place(in_place);
    Ok(builder.compile(|p| {
        let share = |rank: usize| 2 * rank..2 * rank + 2;
        let outwards = || (0..ranks).map(|hops| p.ahead(root, hops));
        match collective {
            Collective::Broadcast => {
                outwards().fold(p.input(root, ..), |data, rank| data.copy_to(p.output(rank, ..)));
            }
            Collective::Reduce => {
                let own = |rank| p.input(rank, ..).copy_to(p.scratch(rank, 0..2));
                let sum = outwards().rev().map(own).reduce(|sum, own| own.reduce(sum));
                sum.unwrap().copy_to(p.output(root, ..));
            }
            Collective::Gather => outwards().for_each(|rank| {
                p.input(rank, ..).copy_to(p.output(root, share(rank)));
            }),
            _ => outwards().for_each(|rank| {
                p.input(root, share(rank)).copy_to(p.output(rank, ..));
            }),
        }
    })?)
}

/// `target`, unless it does not run this collective.
fn loader_for(plan: &Plan, target: Target) -> Target {
    match plan.collective() {
        Collective::Gather | Collective::Scatter => Target::Rccl,
        Collective::Custom => Target::Msccl,
        _ => target,
    }
}

#[test]
fn a_mutant_of_a_sound_plan_is_refused_or_correct() -> Result<()> {
    let mut sound = vec![
        algorithms::allreduce_ring::with(4).in_place(true).compile()?,
        algorithms::allreduce_allpairs::compile(4)?,
        algorithms::alltoall_direct::with(3).in_place(true).compile()?,
        plans::halving_doubling::compile(4)?,
        plans::ordered_through_peer(Protocol::LL)?,
        rooted(Collective::Reduce, 3, 1, false)?,
    ];
    let has_witness = |plan: &Plan| plan.ranks() > 1 && plan.collective() != Collective::Custom;
    for seed in 0..24 {
        sound.extend(Some(random::plan(seed, Protocol::LL)?).filter(has_witness));
    }
    let mut tally = Tally::default();
    for (plan, target) in sound.iter().zip([Target::Azure, Target::Rccl].into_iter().cycle()) {
        let text = plan.export(loader_for(plan, target)).fixed_root().text()?;
        checks::mutants(&text, 36, &mut tally)?;
    }
    println!("{tally:?}");
    assert!(tally.accepted > 50 && tally.refused > 300, "{tally:?}");
    // The interpreter would be no witness if it let faulty plans through.
    assert!(tally.seen_to_fail * 10 > tally.refused * 9, "{tally:?}");
    Ok(())
}

#[test]
fn the_interpreter_sees_a_race() {
    let check = |text: String| {
        let algo = xml::Element::parse(&text);
        machine::Machine::as_written(&algo, 3).check(&algo, 8)
    };
    check(sample()).unwrap();
    let error = check(sample_with(r#"depid="0""#, r#"depid="-1""#)).unwrap_err();
    assert!(format!("{error:#}").contains("is wrong"), "{error:#}");
}
