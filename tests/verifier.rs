//! Plans with one fault each, and what the verifier must say of them.

use ringsmith::algorithms::{
    allgather_allpairs, allgather_ring, allreduce_allpairs, allreduce_oneshot, allreduce_ring,
    reducescatter_allpairs, reducescatter_ring,
};
use ringsmith::{DslAlgorithm, Error, Lowering, Plan, Protocol};
use serde_json::{Value, json};

/// A step from a line such as `recv-reduce-copy i0 > o0 x2 after 1.0`.
fn step(line: &str) -> Value {
    let mut words = line.split(' ');
    let mut step = json!({"op": words.next(), "src": [], "count": 1, "after": []});
    let mut field = "src";
    for word in words {
        let number = || word[1..].parse::<u32>().unwrap();
        let buffer = ["input", "output", "scratch"].into_iter().find(|name| name[..1] == word[..1]);
        match (word, buffer, word.split_once('.')) {
            (">", ..) => field = "dst",
            ("after", ..) => {}
            (_, Some(buffer), _) if field == "dst" => step["dst"] = json!([buffer, number()]),
            (_, Some(buffer), _) => {
                step["src"].as_array_mut().unwrap().push(json!([buffer, number()]))
            }
            (.., Some((block, at))) => {
                let awaited = [block, at].map(|number| number.parse::<u32>().unwrap());
                step["after"].as_array_mut().unwrap().push(json!(awaited));
            }
            _ => step["count"] = json!(number()),
        }
    }
    step
}

/// Each block is a channel and its steps, on which it talks to the other of two ranks.
type Blocks<'a> = &'a [(u32, &'a [&'a str])];

fn allreduce(chunks: u32, in_place: bool, ranks: [Blocks<'_>; 2]) -> Result<Plan, Error> {
    let rank = |(rank, blocks): (usize, Blocks<'_>)| {
        let block = |&(channel, lines): &(u32, &[&str])| {
            let peer = |verb| lines.iter().any(|line| line.contains(verb)).then_some(1 - rank);
            let steps = Vec::from_iter(lines.iter().copied().map(step));
            json!({"recv_from": peer("recv"), "send_to": peer("send"), "channel": channel, "steps": steps})
        };
        json!({"scratch": 4, "blocks": Vec::from_iter(blocks.iter().map(block))})
    };
    let plan = json!({
        "format": "ringsmith-plan", "version": 1, "name": "test", "collective": "allreduce",
        "chunks": chunks, "in_place": in_place, "instances": 1, "protocol": "Simple",
        "ranks": Vec::from_iter(ranks.into_iter().enumerate().map(rank)),
    });
    Plan::from_json(&plan.to_string())
}

const SOUND: Blocks<'_> = &[(0, &["send i0", "recv-reduce-copy i0 > o0"])];

/// The first finding when rank 0 does this, out of place, and rank 1 is sound.
fn fault(blocks: Blocks<'_>) -> String {
    first_finding(allreduce(1, false, [blocks, SOUND]))
}

fn first_finding(verdict: Result<Plan, Error>) -> String {
    let error = verdict.unwrap_err();
    format!("{}: {}", error.findings()[0].kind(), error.findings()[0])
}

#[test]
fn a_sound_plan_is_accepted() {
    assert_eq!(allreduce(1, false, [SOUND, SOUND]).unwrap().fifo_chunks(), 1);
}

#[test]
fn bounds() {
    assert_eq!(
        fault(&[(0, &["send i0", "recv-reduce-copy i0 > o0", "copy s3 > s0 x2"])]),
        "bounds: rank 0 block 0 step 2 uses 2 from scratch chunk 3 on, but that buffer has 4 chunks"
    );
    assert!(fault(&[(0, &["send i4294967295 x4294967295"])]).starts_with("bounds"));
}

#[test]
fn uninit() {
    assert_eq!(
        fault(&[(0, &["send i0", "recv-reduce-copy o0 > o0"])]),
        "uninit: rank 0 block 0 step 1 reads output chunk 0 before anything writes it"
    );
}

#[test]
fn clobber() {
    assert_eq!(
        fault(&[(0, &["send i0", "recv-reduce-copy i0 > i0", "copy i0 > o0"])]),
        "clobber: rank 0 block 0 step 1 writes to input chunk 0, but the plan is out of place"
    );
}

#[test]
fn a_race_needs_only_a_missing_dependence() {
    let with = |copy| {
        allreduce(1, false, [&[(0, &["send i0", "recv-reduce-copy i0 > s0"]), (0, &[copy])], SOUND])
    };
    assert!(with("copy s0 > o0 after 0.1").is_ok());
    assert!(first_finding(with("copy s0 > o0")).starts_with("race"));
    assert_eq!(
        first_finding(with("copy s0 > o0 after 0.0")),
        "race: rank 0 block 0 step 1 and rank 0 block 1 step 0 race on scratch chunk 0: \
         one writes it, and nothing orders them"
    );
}

#[test]
fn aliasing_in_place_can_race() {
    let split: Blocks<'_> = &[(0, &["send i0"]), (0, &["recv-reduce-copy i0 > o0"])];
    assert!(allreduce(1, false, [split, SOUND]).is_ok());
    assert!(first_finding(allreduce(1, true, [split, SOUND])).starts_with("race"));
}

#[test]
fn a_round_trip_orders_only_the_same_position_of_a_run() {
    // Rank 0 sends two scratch chunks, and what comes back lands on or beside them.
    let peer: Blocks<'_> = &[(0, &["recv-reduce-copy-send i0 > o0 x2"])];
    let with = |receive, copy| {
        allreduce(
            2,
            false,
            [&[(0, &["copy i0 > s0 x2", "send s0 x2"]), (0, &[receive, copy])], peer],
        )
    };
    assert!(with("recv > s0 x2", "copy s0 > o0 x2").is_ok());
    // Chunk 0 may come back and overwrite scratch 1 before that has been sent.
    assert!(first_finding(with("recv > s1 x2", "copy s1 > o0 x2")).starts_with("race"));
}

#[test]
fn a_step_that_overlaps_itself_races() {
    let shifted: Blocks<'_> = &[(
        0,
        &["send i0 x2", "recv-reduce-copy i0 > s1 x2", "copy s1 > s0 x2", "copy s0 > o0 x2"],
    )];
    assert!(first_finding(allreduce(2, false, [shifted, shifted])).starts_with("race"));
}

#[test]
fn a_deadlock_shows_its_cycle() {
    let receives_first: Blocks<'_> = &[(0, &["recv-reduce-copy i0 > o0", "send i0"])];
    assert_eq!(
        first_finding(allreduce(1, false, [receives_first, receives_first])),
        "deadlock: a wait never ends: rank 0 block 0 step 0 waits for rank 1 block 0 step 1 \
         waits for rank 1 block 0 step 0 waits for rank 0 block 0 step 1 waits for rank 0 block 0 step 0"
    );
    assert!(
        fault(&[(0, &["send i0 after 0.0", "recv-reduce-copy i0 > o0"])]).starts_with("deadlock")
    );
}

#[test]
fn mismatch() {
    assert_eq!(
        fault(&[(0, &["send i0", "send i0", "recv-reduce-copy i0 > o0"])]),
        "mismatch: rank 0 block 0 step 1 sends to rank 1 on channel 0, where no step matches it"
    );
    assert_eq!(
        fault(&[(0, &["send i0", "recv > s0 x2"])]),
        "mismatch: rank 1 block 0 step 0 sends 1 chunks, but rank 0 block 0 step 1 receives 2"
    );
}

#[test]
fn shared_connection() {
    assert_eq!(
        fault(&[(0, &["send i0", "recv-reduce-copy i0 > o0"]), (0, &["send i0"])]),
        "shared-connection: rank 0 sends to rank 1 on channel 0 in both block 0 and block 1"
    );
}

#[test]
fn results_say_what_is_missing_repeated_or_foreign() {
    assert_eq!(
        fault(&[(0, &["send i0", "recv > o0"])]),
        "result: rank 0's output chunk 0 is missing rank 0's contribution (input chunk 0)"
    );
    assert_eq!(
        fault(&[(0, &["send i0", "recv > o0", "reduce o0 > o0"])]),
        "result: rank 0's output chunk 0 is missing rank 0's contribution (input chunk 0), \
         and counts rank 1's contribution (input chunk 0) twice"
    );
    assert_eq!(
        fault(&[(0, &["send i0", "recv > s0"])]),
        "result: rank 0's output chunk 0 is never written, \
         so it is missing the contributions of ranks 0, 1 (input chunk 0)"
    );
    let crossed: Blocks<'_> =
        &[(0, &["send i1", "send i0", "recv-reduce-copy i0 > o0", "recv-reduce-copy i1 > o1"])];
    assert!(
        first_finding(allreduce(2, false, [crossed, crossed]))
            .ends_with("wrongly holds rank 1's contribution (input chunk 1)")
    );
}

#[test]
fn a_sum_that_doubles_again_and_again_is_refused_quickly() {
    let steps = [&["send i0", "recv-reduce-copy i0 > o0"][..], &["reduce o0 > o0"; 200]].concat();
    assert!(fault(&[(0, &steps)]).starts_with("result"));
}

#[test]
fn structure() {
    assert_eq!(
        fault(&[(0, &["send i0 after 3.0"])]),
        "structure: rank 0 block 0 step 0 waits for block 3 step 0, which does not exist"
    );
    assert!(fault(&[(0, &["send i0 x0"])]).starts_with("structure"));
    let sound = allreduce(1, false, [SOUND, SOUND]).unwrap().to_json();
    for peer in [r#""send_to":0,"#, r#""send_to":2,"#, ""] {
        assert!(
            first_finding(Plan::from_json(&sound.replace(r#""send_to":1,"#, peer)))
                .starts_with("structure")
        );
    }
}

#[test]
fn the_fifo_figure_is_the_least_that_finishes() {
    let both_send_first: Blocks<'_> = &[(0, &["send i0 x3", "recv-reduce-copy i0 > o0 x3"])];
    let separate_blocks: Blocks<'_> =
        &[(0, &["send i0 x3"]), (0, &["recv-reduce-copy i0 > o0 x3"])];
    assert_eq!(allreduce(3, false, [both_send_first, both_send_first]).unwrap().fifo_chunks(), 3);
    assert_eq!(allreduce(3, false, [both_send_first, separate_blocks]).unwrap().fifo_chunks(), 1);
}

/// Whether it tolerates in-place buffers under Simple, under LL, on buffers and with packets.
fn tolerance(plan: &Plan) -> [bool; 4] {
    let under = |protocol| plan.with_protocol(protocol).unwrap().tolerates_in_place(Lowering::Fifo);
    let [direct, packets] =
        [Lowering::Direct, Lowering::Packets].map(|lowering| plan.tolerates_in_place(lowering));
    [under(Protocol::Simple), under(Protocol::LL), direct, packets]
}

#[test]
fn the_built_ins_that_frameworks_call_in_place_tolerate_it() {
    for ranks in [3, 4, 8] {
        let of = |algorithm: DslAlgorithm| tolerance(&algorithm.with(ranks).compile().unwrap());
        for algorithm in [
            allreduce_ring::algorithm(),
            allreduce_allpairs::algorithm(),
            allgather_ring::algorithm(),
            reducescatter_ring::algorithm(),
            reducescatter_allpairs::algorithm(),
        ] {
            assert_eq!(of(algorithm), [true; 4], "{}", algorithm.name());
            let in_place = algorithm.with(ranks).in_place(true).compile().unwrap();
            assert_eq!(tolerance(&in_place), [false; 4]);
        }
        // On buffers, each rank would overwrite what its peers are reading.
        assert_eq!(of(allreduce_oneshot::algorithm()), [true, true, false, true]);
        // One block copies the input onto itself while others send it.
        assert_eq!(of(allgather_allpairs::algorithm()), [false, false, true, true]);
    }
}

#[test]
fn in_place_an_input_must_be_read_before_its_output_is_written() {
    let through_fifos = |ranks: [Blocks<'_>; 2]| {
        let [simple, ll, ..] = tolerance(&allreduce(1, false, ranks).unwrap());
        [simple, ll]
    };
    assert_eq!(through_fifos([SOUND, SOUND]), [true; 2]);
    let with_sum = |sum| through_fifos([SOUND, &[(0, &["send i0"]), (0, &[sum])]]);
    assert_eq!(with_sum("recv-reduce-copy i0 > o0"), [false; 2]);
    assert_eq!(with_sum("recv-reduce-copy i0 > o0 after 0.0"), [true; 2]);

    let overwrites: Blocks<'_> = &[(0, &["send i0", "recv > o0", "reduce i0 > o0"])];
    assert_eq!(through_fifos([overwrites, SOUND]), [false; 2]);
    // A pre-multiplied sum would scale the input, and then again as it sends it.
    let copies_first: Blocks<'_> = &[(0, &["copy i0 > o0", "send i0", "recv-reduce-copy o0 > o0"])];
    assert_eq!(through_fifos([copies_first, SOUND]), [false; 2]);

    // Only the way through the peer orders these two, and LL does not fence it.
    let asks: Blocks<'_> = &[(0, &["send i0"]), (0, &["recv > o0"])];
    assert_eq!(through_fifos([asks, &[(0, &["recv-reduce-copy-send i0 > o0"])]]), [true, false]);
}

#[test]
fn a_copy_onto_itself_may_come_before_a_read_if_nothing_is_scaled() {
    let gather = |blocks: [&[&str]; 2]| {
        let rank = |rank: usize| {
            let named = |line: &&str| {
                step(
                    &line
                        .replace("own", &format!("o{rank}"))
                        .replace("peer", &format!("o{}", 1 - rank)),
                )
            };
            let [copies, swaps] = blocks.map(|lines| Vec::from_iter(lines.iter().map(named)));
            json!({"scratch": 0, "blocks": [
                {"recv_from": null, "send_to": null, "channel": 0, "steps": copies},
                {"recv_from": 1 - rank, "send_to": 1 - rank, "channel": 0, "steps": swaps},
            ]})
        };
        let plan = json!({
            "format": "ringsmith-plan", "version": 1, "name": "test", "collective": "allgather",
            "chunks": 1, "in_place": false, "instances": 1, "protocol": "Simple",
            "ranks": [rank(0), rank(1)],
        });
        Plan::from_json(&plan.to_string()).unwrap().tolerates_in_place(Lowering::Fifo)
    };
    assert!(gather([&["copy i0 > own"], &["send i0 after 0.0", "recv > peer"]]));
    assert!(gather([&["copy i0 > own after 1.0"], &["send i0", "recv > peer"]]));
    assert!(!gather([&["copy i0 > own"], &["send i0", "recv > peer"]]));
}

#[test]
fn plans_have_the_same_steps_if_only_their_instances_and_protocol_differ() {
    let plan = allreduce_ring::compile(4).unwrap();
    let varied = plan.with_instances(3).unwrap().with_protocol(Protocol::LL).unwrap();
    assert!(plan.has_steps_of(&varied));
    assert!(plan.has_steps_of(&Plan::from_json(&varied.to_json()).unwrap()));
    assert!(!plan.has_steps_of(&allreduce_ring::compile(3).unwrap()));
    assert!(!plan.has_steps_of(&allreduce_ring::with(4).in_place(true).compile().unwrap()));

    let through = |scratch: u32| {
        let (sum, copy) =
            (format!("recv-reduce-copy i0 > s{scratch}"), format!("copy s{scratch} > o0"));
        allreduce(1, false, [SOUND, &[(0, &["send i0", &sum, &copy])]]).unwrap()
    };
    assert!(through(0).has_steps_of(&through(0)));
    assert!(!through(0).has_steps_of(&through(1)));
}
