//! The verifier of MSCCL++ plans, on small ones that are right or that have one mistake each.

mod files;
mod notation;

use notation::{plan, with};
use ringsmith_compiler::internal::mscclpp::{Report, verify};
use serde_json::{Value, json};

const ENTER: &str = "rlxsignal 0; rlxwait 0; nop";
const LEAVE: &str = "nop; signal 0; wait 0";
const OWN: &str = "copy i0 > oME";

fn judged(plan: &Value) -> Report {
    verify(&plan.to_string(), None).unwrap()
}

#[track_caller]
fn sound(plan: &Value) -> Report {
    let report = judged(plan);
    assert!(
        report.faults.is_empty() && report.doubts.is_empty(),
        "{:#?}",
        (report.faults, report.doubts)
    );
    assert_eq!(report.order.len(), report.operations.len());
    report
}

#[track_caller]
fn faulty(plan: &Value, kind: &str, words: &str) {
    let faults = judged(plan).faults;
    let found = faults.iter().any(|it| it.kind.name() == kind && it.remark.message.contains(words));
    assert!(found, "{faults:#?}");
}

#[track_caller]
fn unjudged(plan: &Value, words: &str) {
    let Report { faults, doubts, .. } = judged(plan);
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(doubts.iter().any(|doubt| doubt.message.contains(words)), "{doubts:#?}");
}

fn allgather(blocks: &[&str]) -> Value {
    plan("allgather", [1, 2], blocks)
}

/// A block that does this between a handshake at entry and one at exit.
fn guarded(middle: &str) -> String {
    format!("{ENTER}; {middle}; {LEAVE}")
}

fn by_packets() -> Value {
    allgather(&["ppkt i0 > Rs0", "upkt s0 > oPEER", OWN])
}

fn by_port() -> Value {
    allgather(&["signal port 0; wait port 0; pwsf port 0 i0 > RoME; wait port 0", OWN])
}

fn by_pipeline() -> Value {
    let send = format!("{ENTER}; [put i0 > Rs0, nop, signal 1]");
    allgather(&[&send, "[wait 1, nop, copy s0 > oPEER]", OWN])
}

fn by_group() -> Value {
    let first = format!("{ENTER}; barrier 0 2; put i0 > RoME 0/2; barrier 0 2; {LEAVE}");
    allgather(&[&first, "barrier 0 2; put i0 > RoME 1/2; barrier 0 2", OWN])
}

#[test]
fn each_way_of_moving_data_verifies() {
    for plan in [by_packets(), by_port(), by_pipeline(), by_group()] {
        sound(&plan);
    }
    let report = sound(&allgather(&[&guarded("put i0 > RoME"), OWN]));
    assert!(report.warnings[0].contains("same offset"));
    sound(&plan("allreduce", [2, 2], &[&guarded("rres iME RiME > oME RoME")]));
    sound(&plan("reducescatter", [2, 1], &[&guarded("rre iME RiME > o0")]));
    sound(&plan("alltoall", [2, 2], &[&guarded("put iPEER > RoME; copy iME > oME")]));
    sound(&with(allgather(&[&guarded("get RoPEER > oPEER")]), "inplace", true));
    sound(&allgather(&["cpkt i0 > s1; rppkt port 0 s1 > Rs0; upkt s0 > oPEER", OWN]));
    sound(&allgather(&["cpkt i0 > s1; nop; ppkt port 0 s1 > Rs0; upkt s0 > oPEER", OWN]));
}

#[test]
fn a_race_names_both_operations() {
    let staged = |gap| allgather(&[&format!("{ENTER}; put i0 > Rs0; {gap}; copy s0 > oPEER"), OWN]);
    sound(&staged("nop; signal 0; wait 0; nop"));
    let both = "rank 1 block 0 operation 3 (`put`) writes rank 0's scratch chunk 0, rank 0 block 0 \
                operation 7 (`copy`) reads it";
    faulty(&staged("signal 0; wait 0; nop"), "race", both);
    faulty(&staged("nop; signal 0; wait 0"), "race", "nothing orders them");
    faulty(&staged("nop; rlxsignal 0; wait 0; nop"), "race", "only relaxed signals");
    faulty(&staged("nop; signal 0; rlxwait 0; nop"), "race", "only relaxed signals");
}

#[test]
fn only_the_same_thread_needs_no_barrier() {
    let local = |block| plan("custom", [2, 2], &[block]);
    sound(&local("copy i0 > s0; copy s0 > o0"));
    faulty(&local("copy i0+2 > s0+2; copy s1 > o0"), "race", "scratch chunk 1");
    faulty(&local("copy i0 > s0; copy s0 > o0 1/2"), "race", "scratch chunk 0");
    faulty(&local("cpkt i0 > s0; upkt s0 > o0; copy o0 > o1"), "race", "output chunk 0");
    faulty(&local("copy i0+2 > s0+2; nop; copy s0+2 > s1+2"), "race", "scratch chunk 1");

    // A thread passes on what it has waited for, but another does not.
    let relay = |signal| {
        let relay = format!("sem_acquire 0; {signal}");
        plan(
            "custom",
            [1, 1],
            &[
                "copy i0 > s0; nop; sem_release 0",
                &relay,
                "wait 1; nop; get Rs0 > s0; nop",
                "wait 0",
            ],
        )
    };
    let reads_early = |plan: &Value| {
        let mut messages = judged(plan).faults.into_iter().map(|fault| fault.remark.message);
        messages.any(|it| it.contains("(`copy`) writes") && it.contains("(`get`) reads it,"))
    };
    assert!(!reads_early(&relay("signal 1 0")));
    assert!(reads_early(&relay("signal 0 1")));
}

#[test]
fn peers_stay_within_a_ranks_call() {
    faulty(
        &allgather(&[&format!("put i0 > RoME; {LEAVE}"), OWN]),
        "race",
        "before that rank's call",
    );
    faulty(
        &allgather(&[&format!("{ENTER}; put i0 > RoME"), OWN]),
        "race",
        "after that rank's call",
    );
    let relaxed = |middle| format!("{ENTER}; {middle}; nop; {ENTER}");
    faulty(&allgather(&[&relaxed("put i0 > RoME"), OWN]), "race", "publish no write");
    sound(&plan("reducescatter", [2, 1], &[&relaxed("rre iME RiME > o0")]));
}

#[test]
fn calls_in_a_row_keep_off_each_others_scratch() {
    let exchange = "put i0 > Rs0; nop; signal 0; wait 0; nop; copy s0 > oPEER";
    faulty(&allgather(&[exchange, OWN]), "race", "in the next call");
    sound(&allgather(&[&format!("{exchange}; {LEAVE}"), OWN]));
    faulty(&with(by_packets(), "use_double_scratch_buffer", false), "race", "in the next call");

    // Nothing holds back a rank that only sends.
    let mut one_way = plan("custom", [1, 1], &["ppkt i0 > Rs0"]);
    one_way["gpus"][1] = plan("custom", [1, 1], &["upkt s0 > o0"])["gpus"][1].take();
    faulty(&one_way, "race", "in the call after next");
}

#[test]
fn a_change_of_size_moves_scratch() {
    let sum = "ppkt iPEER > Rs0; respkt iME s0 > iME Rs1; upkt s1 > iPEER";
    let in_place = with(plan("allreduce", [2, 2], &[sum]), "inplace", true);
    sound(&in_place);
    let single = with(in_place, "use_double_scratch_buffer", false);
    faulty(&single, "race", "if the sizes differ");
    sound(&with(with(single, "min_message_size", 1024), "max_message_size", 1024));
}

#[test]
fn a_port_reads_its_source_later() {
    let sent = |put| allgather(&[&format!("signal port 0; wait port 0; {put}; wait port 0"), OWN]);
    faulty(
        &sent("pws port 0 i0 > RoME"),
        "race",
        "reads rank 0's input chunk 0, and may do so after",
    );
    let idle = sent("pws port 0 i0 > RoME; flush port 0");
    faulty(&idle, "race", "after that rank's call");
    assert!(judged(&idle).warnings.iter().any(|it| it.contains("`flush` does nothing")));
    sound(&sent("put port 0 i0 > RoME; signal port 0; flush port 0 > RoME"));
    faulty(
        &sent("put port 1 i0 > RoME; signal port 0; flush port 1 > RoME"),
        "race",
        "output chunk",
    );
}

#[test]
fn the_executors_quirks_are_followed() {
    faulty(&allgather(&[&guarded("get Ri0 > oPEER"), OWN]), "bounds", "rank 1's input chunk 1");
    let silent = format!("{ENTER}; pws 0 i0 > RoME; wait 0");
    faulty(&allgather(&[&silent, OWN]), "deadlock", "a signal that nothing sends");
    faulty(&with(by_pipeline(), "use_double_scratch_buffer", true), "structure", "first half");
    let mut uneven = by_packets();
    uneven["gpus"][1]["scratch_chunks"] = json!(5);
    faulty(&uneven, "structure", "second half");
    faulty(&with(by_port(), "inplace", true), "race", "(`pwsf`) reads it");
}

#[test]
fn deadlocks_show_their_cause() {
    let cycle = "rank 0 block 0 operation 0 (`wait`), rank 1 block 0 operation 0 (`wait`)";
    faulty(&allgather(&["wait 0; signal 0"]), "deadlock", cycle);
    faulty(&allgather(&["upkt s0 > oPEER; ppkt i0 > Rs0"]), "deadlock", "(`upkt`), rank 1");
    faulty(&allgather(&["upkt s0 > oPEER"]), "deadlock", "packets that nothing writes");
    faulty(&allgather(&["barrier 0 2", OWN]), "deadlock", "a block that never comes");
    faulty(&allgather(&["sem_acquire 0; sem_release 0"]), "deadlock", "its own block");
    faulty(&allgather(&["signal 0; signal 0; wait 0"]), "mismatch", "for the next call");
    faulty(&allgather(&["sem_acquire 2"]), "mismatch", "runs out of signals");
}

#[test]
fn wrong_data_is_found() {
    faulty(&allgather(&[OWN]), "result", "rank 0's output chunk 1 is never written");
    faulty(&allgather(&["copy s0 > o0"]), "uninit", "scratch chunk 0");
    faulty(&allgather(&["copy i0 > o0; copy o0 > i0"]), "clobber", "input chunk 0");
    let twice = plan("reducescatter", [2, 1], &[&guarded("rre iME RiME RiME > o0")]);
    faulty(&twice, "result", "has in excess rank 1's input chunk 0");
    faulty(&allgather(&[&guarded("put i0 > RoME 0/2"), OWN]), "result", "never written");
    let refilled = plan("custom", [2, 2], &["cpkt i0 > s0; upkt s0 > o0; nop; cpkt i1 > s0"]);
    faulty(&refilled, "race", "both fill");
}

#[test]
fn a_root_is_found_or_given() {
    let mut broadcast = plan("broadcast", [1, 1], &[&guarded("nop")]);
    let root = plan("broadcast", [1, 1], &[&guarded("put i0 > Ro0; copy i0 > o0")]);
    broadcast["gpus"][1] = root["gpus"][1].clone();
    assert_eq!(sound(&broadcast).root, Some(1));
    let text = broadcast.to_string();
    assert!(!verify(&text, Some(0)).unwrap().faults.is_empty());
    assert!(verify(&text, Some(2)).is_err());
    assert!(verify(&by_port().to_string(), Some(0)).is_err());
}

#[test]
fn slices_are_checked_at_every_size() {
    let halves_then_quarters = |sync: &str| {
        let block = |half: u32| {
            let (first, second) = (2 * half, 2 * half + 1);
            format!(
                "copy i0 > s0 {half}/2; {sync}; copy s0 > o0 {first}/4; copy s0 > o0 {second}/4"
            )
        };
        plan("custom", [1, 1], &[&block(0), &block(1)])
    };
    sound(&halves_then_quarters("barrier 0 2"));
    // Two quarters are a half, unless two words are left over.
    let unfenced = halves_then_quarters("nop");
    faulty(&unfenced, "race", "with chunks of 32 bytes");
    faulty(&with(unfenced.clone(), "min_message_size", 1 << 20), "race", "of 1048608 bytes");
    sound(&with(with(unfenced, "min_message_size", 48), "max_message_size", 80));

    // A slice may be empty, and then its packets say nothing of their sender.
    let told = "ppkt i0 > Rs0 1/2; upkt s0 > o0 1/2; nop; put i0 > Ro1; nop; signal 0; wait 0";
    let told = plan("custom", [2, 2], &[told]);
    faulty(&told, "race", "before that rank's call");
    sound(&with(told, "min_message_size", 64));
}

#[test]
fn pipelines_are_proved_for_any_number_of_passes() {
    let send = format!("{ENTER}; [put i0 > Rs0, signal 1]");
    faulty(
        &allgather(&[&send, "[wait 1, nop, copy s0 > oPEER]", OWN]),
        "race",
        "operation 3.0 (`put`)",
    );
    let local = |blocks: &[&str]| plan("custom", [1, 1], blocks);
    let (fill, drain) = ("copy i0 > s0, nop, sem_release 0", "sem_acquire 0, nop, copy s0 > o0");
    sound(&local(&[&format!("[{fill}]; [{drain}]")]));
    let [ahead, behind] = [format!("[sem_acquire 2, {fill}]"), format!("[{drain}, sem_release 2]")];
    sound(&local(&[&ahead, &behind]));
    sound(&local(&["[copy i0 > s0, barrier 0 2]", "[barrier 0 2, copy s0 > o0]"]));

    // Each of these is right for one pass, and not for more.
    unjudged(&local(&[&format!("{ahead}; {behind}")]), "more than one pass");
    unjudged(&local(&[&format!("[{fill}]"), &drain.replace(',', ";")]), "not repeated in step");
    unjudged(&local(&["[barrier 0 2]", "barrier 0 2"]), "not repeated in step");
    let detour = ["[sem_release 0, sem_acquire 1]", "[sem_acquire 0]; [sem_release 1]"];
    unjudged(&local(&detour), "more than one pass");
    unjudged(&local(&["[copy i0 > o0 0/2]"]), "unsliced");
    let shared = with(by_pipeline(), "reuse_resources", true);
    unjudged(&shared, "wraps around");
    sound(&with(shared, "max_message_size", 1 << 20));
}

#[test]
fn what_cannot_be_judged_is_named() {
    let named = "rank 0 block 1 operation 1 (`glres`) cannot be judged";
    unjudged(&allgather(&[OWN, "nop; glres i0 > i0"]), named);
    unjudged(&allgather(&["teleport"]), "\"teleport\" is not a known operation");
    unjudged(&allgather(&["copy i0 > o0+2"]), "its operands");
    unjudged(&allgather(&["signal 0", "signal 0", "wait 0; wait 0"]), "either may be first");
    unjudged(&allgather(&["signal 0; signal 0", "wait 0", "wait 0"]), "either may be first");
    unjudged(&allgather(&["barrier 0 2"; 4]), "different sets of blocks");
    unjudged(&allgather(&["wait 0; signal 1 0; wait 1"]), "overtakes");
    unjudged(&with(by_port(), "collective", "allgathre"), "not a known collective");
    unjudged(&with(by_port(), "buffer_alignment", 4), "multiple of 16");
    unjudged(&plan("custom", [1, 1], &["cpkt i0 > s0; copy i0 > s3"]), "may pass for a flag");
    assert!(sound(&plan("custom", [1, 1], &["nop"])).warnings[0].contains("unchecked"));
}

#[test]
fn what_the_loader_cannot_take_is_a_fault() {
    for (place, value, words) in [
        ("/gpus/1/id", json!(0), "has the id 0"),
        ("/gpus/1/output_chunks", json!(0), "divides by"),
        ("/gpus/1/threadblocks", json!([]), "no blocks"),
        ("/gpus/0/channels/0/connected_to/0", json!(2), "rank 2, which the plan lacks"),
        ("/gpus/0/threadblocks/1/id", json!(0), "not its position"),
        ("/gpus/0/threadblocks/0/ops", json!(vec![json!({"name": "nop"}); 65]), "takes 64"),
        ("/gpus/0/threadblocks/0/channels/0/channel_ids", json!(vec![0; 17]), "over 16"),
        ("/gpus/0/threadblocks/0/channels/0/channel_ids/0", json!(4), "lists channel 4"),
        ("/gpus/0/threadblocks/0/ops/0/channel_ids", json!(vec![0; 9]), "overruns"),
        ("/gpus/0/threadblocks/0/ops/0/channel_ids/0", json!(4), "uses channel 4"),
        ("/gpus/0/threadblocks/0/ops/2/dst_buff/0/buffer_id", json!(3), "remote buffer 3"),
        ("/gpus/0/remote_buffers/1/rank", json!(0), "through a channel to rank 1"),
        ("/collective", json!("allreduce"), "no allreduce on 2 ranks"),
        ("/max_message_size", json!(16), "no size"),
    ] {
        let mut plan = by_port();
        *plan.pointer_mut(place).unwrap() = value;
        faulty(&plan, "structure", words);
    }
}

#[test]
fn shared_scratch_is_placed_by_the_senders_own_chunks() {
    let sender = plan("custom", [1, 1], &[&guarded("put i0 > Rs1")]);
    let mut shared = with(with(sender, "reuse_resources", true), "max_message_size", 1 << 20);
    shared["gpus"][1] = plan("custom", [1, 1], &[&guarded("nop")])["gpus"][1].take();
    sound(&shared);
    shared["gpus"][0]["scratch_chunks"] = json!(0);
    faulty(&shared, "structure", "by its own `scratch_chunks`");
    shared["gpus"][0]["scratch_chunks"] = json!(1024);
    unjudged(&shared, "wraps around");
}

#[test]
fn what_a_proof_rests_on_is_warned_of() {
    let warns =
        |plan: &Value, words: &str| sound(plan).warnings.iter().any(|it| it.contains(words));
    assert!(warns(&by_packets(), "allocation must be the same size"));
    // Four chunks of scratch must fit 32 bits, and a message has two.
    assert!(warns(&by_port(), "proved only up to 2147483616 bytes"));
    assert!(!warns(&with(by_port(), "max_message_size", 2_147_483_616_u64), "proved only"));
}

#[test]
fn operations_that_the_kernel_reads_otherwise_are_not_judged() {
    let mut untyped = allgather(&["ppkt i0 > Rs0", "rppkt s0 >; upkt s0 > oPEER", OWN]);
    untyped["gpus"][0]["threadblocks"][1]["ops"][0]["channel_type"] = json!("none");
    unjudged(&untyped, "operands");
    let mut own = by_pipeline();
    own["gpus"][0]["remote_buffers"][2]["rank"] = json!(0);
    unjudged(&own, "its own rank's");
}
