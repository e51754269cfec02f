//! Each kind of finding, with the thread and the line it names.

use super::rig::{Rig, config, grid, kernel, line_of, position, run};
use crate::config::Config;
use crate::driver::{Blocking, Handle, Status};
use crate::finding::{Finding, Kind, Place};
use crate::memory::Origin;

const VARIABLES: &str = ".shared .align 4 .b8 tile[16]; .shared .u32 next; .const .u32 table[2] = {1, 2}; .global .u32 counter;";

/// Runs `code` in thread 5 of block 1 alone, and expects a finding on its last line.
#[track_caller]
fn assert_finds(kind: Kind, code: &str) -> Finding {
    let body = format!(
        "setp.ne.u32 %p0, %t, 5; setp.ne.or.u32 %p0, %c, 1, %p0; @%p0 ret;\n{code} // here"
    );
    let text = kernel(VARIABLES, &body);
    let finding = run(&text, grid(2, 32), 0).unwrap_err();
    assert_eq!(
        (finding.kind, position(&finding.place)),
        (kind, (1, 5, line_of(&text, "// here"))),
        "{finding}"
    );
    *finding
}

#[test]
fn out_of_bounds_in_every_space() {
    let past_end =
        assert_finds(Kind::OutOfBounds, "st.global.u8 [%a+255], 1;\nst.global.u8 [%a+256], 1;");
    assert_eq!(past_end.detail, "1 bytes at offset 256 of an allocation of 256 bytes");
    for code in [
        "ld.u32 %r0, [%a+-4];",
        "ld.u32 %r0, [%b];",
        "st.shared.u32 [tile+16], 1;",
        "ld.const.u32 %r0, [table+8];",
        "ld.global.u32 %r0, [counter+4];",
        "mov.u64 %d0, k_a; ld.param.u32 %r0, [%d0+8];",
        "{ .local .u32 word; st.local.u32 [word+4], 1; }",
        "cvta.const.u64 %d0, table; st.u32 [%d0], 1;",
        "cvta.shared.u64 %d0, tile; st.global.u32 [%d0], 1;",
    ] {
        assert_finds(Kind::OutOfBounds, code);
    }
}

#[test]
fn a_vector_must_be_aligned_as_a_whole() {
    assert_finds(
        Kind::Misaligned,
        "ld.v2.u32 {%r0, %r1}, [%a+8];\nld.v4.u32 {%r0, %r1, %r2, %r3}, [%a+8];",
    );
}

#[test]
fn uninitialised_reads_are_found_to_the_byte() {
    assert_finds(
        Kind::Uninitialised,
        "st.shared.u16 [tile], 1; ld.shared.u16 %h0, [tile];\nld.shared.u32 %r0, [tile];",
    );
    assert_finds(Kind::Uninitialised, "ld.relaxed.cta.shared.u32 %r0, [next];");
    assert_finds(Kind::Uninitialised, "{ .local .u32 word; ld.local.u32 %r0, [word]; }");
}

#[test]
fn copying_out_what_was_never_written() {
    let rig = Rig::new(config(1, 0));
    let mut call = rig.on(0);
    let memory = call.allocate(Origin::Device, 64).unwrap();
    call.fill(memory, 1, 37, Blocking::Yes).unwrap();
    assert_eq!(call.download(memory, 37, Blocking::Yes), Ok(vec![1; 37]));
    assert_eq!(call.download(memory, 64, Blocking::Yes), Err(Status::LaunchFailed));
    let finding = call.finding().unwrap();
    assert!(
        finding.kind == Kind::Uninitialised && finding.detail.contains("offset 37"),
        "{finding}"
    );
}

#[test]
fn trap() {
    assert_finds(Kind::Trap, "trap;");
}

#[test]
fn spinning_on_a_flag_that_nobody_sets_is_a_hang() {
    assert_finds(
        Kind::Hang,
        "again: ld.relaxed.gpu.u32 %r0, [%a]; setp.eq.u32 %p1, %r0, 0; @%p1 bra again;",
    );
}

#[test]
fn an_endless_loop_is_a_hang() {
    assert_finds(Kind::Hang, "again: bra again;");
}

#[test]
fn a_race_names_both_accesses() {
    let body = "setp.eq.u32 %p0, %t, 3; setp.eq.u32 %p1, %t, 9;
        @%p0 st.shared.u32 [next], 1;
        bar.sync 0;
        @%p1 ld.shared.u32 %r0, [next];
        @%p0 st.shared.u32 [next], 2;";
    let text = kernel(VARIABLES, body);
    for seed in 0..8 {
        let finding = run(&text, grid(1, 32), seed).unwrap_err();
        let mut parties = [position(&finding.place), position(finding.other.as_ref().unwrap())];
        parties.sort_unstable();
        assert_eq!(finding.kind, Kind::Race);
        assert_eq!(
            parties,
            [(0, 3, line_of(&text, "[next], 2")), (0, 9, line_of(&text, "ld.shared"))]
        );
    }
}

#[test]
fn a_word_that_the_whole_block_reads_needs_a_barrier_on_each_side() {
    let twice = |before: &str, after: &str, seed| {
        let round = |value| {
            format!(
                "@%p0 st.shared.u32 [next], {value}; {before} ld.shared.u32 %r0, [next]; ld.shared.u32 %r0, [next]; red.add.u32 [%a], %r0; {after}\n"
            )
        };
        let body = format!("setp.eq.u32 %p0, %t, 0; {}{}", round(1), round(2));
        run(&kernel(VARIABLES, &body), grid(1, 64), seed)
            .map(|words| words[0])
            .map_err(|finding| finding.kind)
    };
    for seed in 0..32 {
        assert_eq!(twice("bar.sync 0;", "bar.sync 0;", seed), Ok(3 * 64));
        assert_eq!(twice("bar.sync 0;", "", seed), Err(Kind::Race));
        assert!(matches!(twice("", "bar.sync 0;", seed), Err(Kind::Race | Kind::Uninitialised)));
    }
}

#[test]
fn one_unordered_block_is_found_among_many_readers() {
    let body = "ld.u32 %r0, [%a]; bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 ret;
        setp.eq.u32 %p0, %c, 0; @%p0 bra last;
        setp.eq.u32 %p0, %c, 2; @%p0 red.relaxed.gpu.add.u32 [%a+16], 1; @!%p0 red.release.gpu.add.u32 [%a+16], 1; ret;
        last: ld.acquire.gpu.u32 %r0, [%a+16]; setp.ne.u32 %p0, %r0, 7; @%p0 bra last;
        st.u32 [%a], 1;";
    for seed in 0..8 {
        let finding = run(&kernel("", body), grid(8, 128), seed).unwrap_err();
        assert_eq!((finding.kind, position(&finding.other.unwrap()).0), (Kind::Race, 2));
    }
}

#[test]
fn a_kernel_races_with_a_fill_on_another_stream() {
    let rig = Rig::new(config(1, 0));
    let memory = rig.zeros(256);
    rig.on(0).fill(memory, 1, 256, Blocking::Yes).unwrap();
    rig.launch(0, &kernel("", "ld.u32 %r0, [%a+100];"), grid(1, 1), [memory, 0]);
    let finding = rig.finish().unwrap_err();
    assert!(
        finding.kind == Kind::Race && matches!(finding.other, Some(Place::Stream(_))),
        "{finding}"
    );
}

#[test]
fn a_copy_races_with_a_finished_kernel_that_nobody_waited_for() {
    let rig = Rig::new(config(1, 0));
    let memory = rig.zeros(256);
    let text = kernel("", "st.u32 [%a+100], 1;\nst.relaxed.gpu.u32 [%a], 1;");
    rig.launch(0, &text, grid(1, 1), [memory, 0]);
    let wait = rig.load(
        0,
        &kernel(
            "",
            "again: ld.relaxed.gpu.u32 %r0, [%a]; setp.eq.u32 %p1, %r0, 0; @%p1 bra again;",
        ),
    );
    rig.launch_on(0, Handle::NULL, wait, grid(1, 1), [memory, 0]).unwrap();
    assert_eq!(rig.on(0).download(memory + 64, 64, Blocking::Yes), Err(Status::LaunchFailed));
    let finding = rig.on(0).finding().unwrap();
    assert_eq!(
        (finding.kind, position(&finding.other.unwrap())),
        (Kind::Race, (0, 0, line_of(&text, "[%a+100]")))
    );
}

#[test]
fn divergent_barriers() {
    for (others, fifth) in [
        ("bar.sync 0;", "exit;"),
        ("bar.sync 0;", "bar.sync 0;"),
        ("barrier.sync 0;", "barrier.sync 1;"),
        ("barrier.sync 0;", "barrier.red.or.pred %p1, 0, %p0;"),
    ] {
        let text = kernel("", &format!("setp.eq.u32 %p0, %t, 5;\n@!%p0 {others}\n@%p0 {fifth}"));
        for seed in 0..4 {
            let finding = run(&text, grid(1, 32), seed).unwrap_err();
            let mut parties = [position(&finding.place), position(finding.other.as_ref().unwrap())];
            parties.sort_unstable_by_key(|&(_, _, line)| line);
            assert_eq!(finding.kind, Kind::DivergentBarrier);
            assert_eq!(
                (parties[0].2, parties[1]),
                (line_of(&text, "@!%p0"), (0, 5, line_of(&text, "@%p0")))
            );
        }
    }
}

#[test]
fn threads_may_meet_at_different_unaligned_barriers() {
    let text = kernel(
        "",
        "setp.eq.u32 %p0, %t, 5; @%p0 st.u32 [%a], 1; @%p0 barrier.sync 0; @!%p0 barrier.sync 0; ld.u32 %r0, [%a];",
    );
    assert_eq!(run(&text, grid(1, 32), 0).unwrap()[0], 1);
}

#[test]
fn a_finding_is_reported_once_and_fails_calls_until_the_contexts_are_released() {
    let directory = tempfile::tempdir().unwrap();
    let report = directory.path().join("report");
    let rig = Rig::new(Config { report: Some(report.clone()), ..config(1, 3) });
    let text = kernel("", "trap;");
    rig.launch(0, &text, grid(1, 1), [0, 0]);
    assert_eq!(rig.on(0).synchronize_context(), Err(Status::LaunchFailed));
    assert_eq!(rig.on(0).allocate(Origin::Device, 1), Err(Status::LaunchFailed));
    let line = line_of(&text, "trap");
    let expected = format!(
        "trap: device 0 kernel k block (0,0,0) thread 0 line {line} `trap;`: the kernel trapped (seed 3)\n"
    );
    assert_eq!(std::fs::read_to_string(report).unwrap(), expected);

    rig.on(0).release_context(0).unwrap();
    let fresh = rig.on(0).retain_context(0).unwrap();
    assert_eq!(rig.on(0).synchronize_context(), Err(Status::InvalidContext));
    assert_eq!(rig.driver.call(fresh).unwrap().synchronize_context(), Ok(()));
}
