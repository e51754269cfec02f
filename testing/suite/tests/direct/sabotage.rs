//! Each fault that a derivation could make, made by hand.

use ringsmith::algorithms::*;
use ringsmith::internal::{
    Cell, DirectDraft, DirectRank, Encoding, Handshake, Memory, Pass, Rank, StageEnd,
};
use ringsmith::prelude::*;
use ringsmith::{DataType, Lowering, Operator};

use crate::{built_ins, direct, plan};

/// The kind of fault that the verifier finds after `damage`.
fn verdict(plan: &Plan, lowering: Lowering, damage: impl FnOnce(&mut DirectDraft)) -> String {
    let mut form = DirectDraft::clone(direct(plan, lowering));
    damage(&mut form);
    plan.verify_direct(form).map_or_else(
        |error| error.to_string().split(['(', ')']).nth(1).unwrap().to_owned(),
        |_| "sound".to_owned(),
    )
}

fn pass(form: &mut DirectDraft, stage: usize) -> &mut Pass {
    &mut form.ranks[0].stages[stage].passes[0]
}

fn without(ranks: &mut Vec<Rank>, gone: Rank) {
    ranks.retain(|&rank| rank != gone);
}

#[test]
fn no_signal_or_credit_of_a_built_in_can_be_left_out() {
    type End = fn(&mut DirectRank) -> &mut Handshake;
    let mut tried = 0;
    for (plan, lowering) in
        built_ins(6).flat_map(|plan| crate::DIRECT_LOWERINGS.map(|at| (plan.clone(), at)))
    {
        for (rank, mut part) in (0..).map(Rank).zip(direct(&plan, lowering).ranks.clone()) {
            let mut assert_needed = |remove: &dyn Fn(&mut DirectDraft)| {
                let found = verdict(&plan, lowering, remove);
                assert!(
                    ["race", "uninit", "result"].contains(&&*found),
                    "{plan}, {lowering:?}: {found}"
                );
                tried += 1;
            };
            for end in [(|part| &mut part.entry) as End, |part| &mut part.exit] {
                for &peer in &end(&mut part).waits {
                    assert_needed(&|form| {
                        without(&mut end(&mut form.ranks[rank.index()]).waits, peer);
                        without(&mut end(&mut form.ranks[peer.index()]).signals, rank);
                    });
                }
            }
            for (at, stage) in part.stages.iter().enumerate() {
                for end in &stage.waits {
                    assert_needed(&|form| {
                        form.ranks[rank.index()].stages[at].waits.retain(|other| other != end);
                        let signaller = &mut form.ranks[end.rank.index()];
                        without(&mut signaller.stages[end.stage as usize].signals, rank);
                    });
                }
            }
        }
    }
    assert!(tried > 1000, "{tried}");
}

#[test]
fn faulty_passes_on_buffers_are_refused() {
    let plan = plan(allreduce_allpairs::algorithm(), 4, false);
    let found = |damage: fn(&mut DirectDraft)| verdict(&plan, Lowering::Direct, damage);
    assert_eq!(found(|form| pass(form, 0).sources.swap(0, 1)), "sound", "a ⊕ b is b ⊕ a");
    assert_eq!(found(|form| pass(form, 0).sources.swap(1, 2)), "result", "the order of the sum");
    assert_eq!(found(|form| pass(form, 0).sources[1].cell.rank = Rank(2)), "result");
    assert_eq!(found(|form| pass(form, 0).destinations.truncate(3)), "result");
    assert_eq!(found(|form| pass(form, 0).sources[2].raw = false), "result");
    assert_eq!(found(|form| pass(form, 0).result = Encoding::Element { divisor: 4 }), "result");
    assert_eq!(found(|form| pass(form, 0).sources[0].cell.index = 4), "bounds");
    assert_eq!(found(|form| pass(form, 0).place = 1), "bounds");
    assert_eq!(found(|form| pass(form, 0).destinations[0].memory = Memory::Scratch), "bounds");
    assert_eq!(found(|form| pass(form, 0).destinations[0].memory = Memory::Input), "clobber");
    assert_eq!(found(|form| pass(form, 0).sources[0].cell.memory = Memory::Output), "uninit");
    assert_eq!(found(|form| pass(form, 0).sources.clear()), "structure");
    assert_eq!(found(|form| form.ranks[0].exit.signals.truncate(2)), "mismatch");
    assert_eq!(found(|form| form.ranks[0].entry.waits.truncate(2)), "mismatch");
    let twice = |form: &mut DirectDraft| {
        let again = pass(form, 0).clone();
        form.ranks[1].stages[0].passes.push(again);
    };
    assert_eq!(found(twice), "race");
    let each_waits_for_the_other = |form: &mut DirectDraft| {
        for (rank, peer) in [(0, Rank(1)), (1, Rank(0))] {
            form.ranks[rank].stages[0].waits.push(StageEnd { rank: peer, stage: 0 });
            form.ranks[rank].stages[0].signals.push(peer);
        }
    };
    assert_eq!(found(each_waits_for_the_other), "deadlock");
}

#[test]
fn faulty_packets_are_refused() {
    let plan = plan(allreduce_oneshot::algorithm(), 4, true);
    let found = |damage: fn(&mut DirectDraft)| verdict(&plan, Lowering::Packets, damage);
    assert_eq!(found(|form| pass(form, 0).destinations.truncate(2)), "deadlock");
    assert_eq!(found(|form| pass(form, 0).destinations[0].index ^= 1), "race");
    let unread = |form: &mut DirectDraft| {
        form.packet_slots += 1;
        let stray = Cell { rank: Rank(1), memory: Memory::Packets, index: 3 };
        pass(form, 0).destinations.push(stray);
    };
    assert_eq!(found(unread), "race");
    assert_eq!(found(|form| pass(form, 0).sources[0].cell.rank = Rank(1)), "structure");
    assert_eq!(found(|form| pass(form, 0).destinations[0].memory = Memory::Input), "structure");
    assert_eq!(found(|form| form.ranks.iter_mut().for_each(|at| at.stages.reverse())), "deadlock");
}

#[test]
fn a_ring_may_not_take_a_short_cut() {
    let plan = plan(allgather_ring::algorithm(), 6, false);
    let far = |form: &mut DirectDraft| pass(form, 0).sources[0].cell.rank = Rank(3);
    assert_eq!(verdict(&plan, Lowering::Direct, far), "structure");
    assert_eq!(
        verdict(&plan, Lowering::Direct, |form| form.lowering = Lowering::Fifo),
        "structure"
    );
}

#[test]
fn a_lone_rank_must_still_scale_its_input() {
    let plan = plan(allreduce_ring::algorithm(), 1, true);
    assert_eq!(verdict(&plan, Lowering::Direct, |form| form.ranks[0].stages.clear()), "result");
}

#[test]
fn a_form_that_rounds_otherwise_than_its_plan_is_refused() {
    // Rank 0 sums 16 inputs into two limbs of scratch, and then adds the others to those.
    let star = reduce_star::compile(20).unwrap();
    let mean = star.specialised(DataType::F16, Operator::Avg, None);
    let found = |damage: fn(&mut Vec<Pass>)| {
        verdict(mean, Lowering::Direct, |form| damage(&mut form.ranks[0].stages[0].passes))
    };
    assert_eq!(found(|passes| assert_eq!(passes[0].result, Encoding::Wide { limbs: 2 })), "sound");
    assert_eq!(found(|passes| passes[1].result = Encoding::PLAIN), "result", "no division");
    assert_eq!(found(|passes| passes[1].sources.swap(0, 1)), "result", "the order of limbs");
    assert_eq!(found(|passes| _ = passes[1].sources.remove(1)), "result", "a lost limb");
    assert_eq!(found(|passes| passes[0].destinations.truncate(1)), "structure");
    assert_eq!(
        found(|passes| passes[1].sources[2].encoding = Encoding::Element { divisor: 2 }),
        "result"
    );
    let rounded_on_the_way = |passes: &mut Vec<Pass>| {
        let encoding = Encoding::Element { divisor: 16 };
        (passes[0].result, passes[1].sources[0].encoding) = (encoding, encoding);
        passes[0].destinations.truncate(1);
        passes[1].sources.remove(1);
    };
    assert_eq!(found(rounded_on_the_way), "result");

    // Without a wide accumulator, a ring of three is one pass. With one, that would skip a rounding.
    let ring = allreduce_ring::compile(3).unwrap();
    let fused = DirectDraft::clone(direct(&ring, Lowering::Direct));
    assert!(ring.specialised(DataType::Bf16, Operator::Sum, None).verify_direct(fused).is_err());
}
