//! Scopes, calls and variables; what is refused; and mutation.

use super::rig::{HEADER, Rig, config, grid, kernel, line_of, run};
use crate::config::Config;
use crate::finding::Kind;
use crate::ptx::{self, Mutation};

fn words(declarations: &str, body: &str) -> Vec<u32> {
    run(&kernel(declarations, body), grid(1, 1), 0).unwrap()
}

#[test]
fn inner_scopes_shadow_registers_and_labels() {
    let body = "mov.u32 %r1, 1;
        { .reg.b32 %r1, n; mov.u32 %r1, 2; mov.u32 n, 3; bra end; mov.u32 n, 9; end: st.v2.u32 [%a], {%r1, n}; }
        /* The next branch
           leaves its scope. */ { bra end; }
        mov.u32 %r1, 9;
        end: st.u32 [%a+8], %r1;";
    assert_eq!(words("", body)[..3], [2, 3, 1]);
}

#[test]
fn calls_pass_scalars_and_structures_and_keep_the_callers_registers() {
    let functions = ".func (.param .align 8 .b8 out[12]) split(.param .b64 in, .param .b32 small);
        .func stop() .noreturn { exit; }
        .func (.param .b32 out) outer(.param .b64 in) {
            .reg .b32 %r<5>; .reg .b64 %d;
            ld.param.b64 %d, [in]; mov.u32 %r4, 1000;
            { .param .b64 x; .param .b32 y; .param .align 8 .b8 z[12];
              st.param.b64 [x], %d; st.param.b32 [y+0], 255;
              call.uni (z), split, (x, y);
              ld.param.v2.b32 {%r0, %r1}, [z]; ld.param.b32 %r2, [z+8]; }
            mad.lo.u32 %r3, %r0, 10, %r1; add.u32 %r3, %r3, %r2; add.u32 %r3, %r3, %r4;
            st.param.b32 [out], %r3; ret;
        }
        .func (.param .align 8 .b8 result[12]) split(.param .b64 whole, .param .b32 byte) {
            .reg .b32 %r<3>;
            ld.param.u32 %r0, [whole+4]; ld.param.u32 %r1, [whole]; ld.param.s8 %r2, [byte];
            st.param.b32 [result+4], %r1; st.param.b32 [result], %r0; st.param.b32 [result+8], %r2;
        }";
    let body = "{ .param .b64 x; .param .b32 y; st.param.b64 [x], 0x400000003; call (y), outer, (x); ld.param.b32 %r0, [y]; }
        call (%r1), outer, (5); st.v2.u32 [%a], {%r0, %r1}; call.uni stop, (); st.u32 [%a], 0;";
    assert_eq!(words(functions, body)[..2], [1042, 1004]);
}

#[test]
fn variables_are_reached_by_name_by_register_and_by_generic_address() {
    let variables = ".const .align 4 .u32 table[3] = {5, -6}; .visible .global .u16 halves[2] = {1, 0x2}; .shared .u32 word;";
    let body = "ld.const.u32 %r0, [table+4]; mov.u64 %d0, table; ld.const.u32 %r1, [%d0+8];
        ld.global.nc.u32 %r2, [halves];
        mov.u32 %r4, word; st.shared.u32 [%r4], 8; cvta.shared.u64 %d1, word; ld.u32 %r3, [%d1];
        st.v4.u32 [%a], {%r0, %r1, %r2, %r3};
        { .local .u32 slot; cvta.local.u64 %d2, slot; st.u32 [%d2], 9; cvta.to.local.u64 %d2, %d2; ld.local.u32 %r0, [%d2]; }
        mov.u64 %d3, k_a; ld.param.u64 %d3, [%d3]; st.u32 [%d3+16], %r0;";
    assert_eq!(words(variables, body)[..5], [-6i32 as u32, 0, 0x2_0001, 8, 9]);
}

#[test]
fn a_guarded_write_leaves_the_old_value_of_an_earlier_iteration() {
    let body = "mov.u32 %r0, 0;
        again: setp.eq.u32 %p0, %r0, 0; @%p0 mov.u32 %r1, 7; add.u32 %r2, %r1, %r0; st.u32 [%a], %r2;
        mov.u32 %r3, 1; add.u32 %r0, %r0, %r3; setp.lt.u32 %p1, %r0, 3; @%p1 bra again;";
    assert_eq!(words("", body)[0], 9);
}

#[test]
fn barriers_reduce_votes() {
    let body = "setp.lt.u32 %p0, %t, 3; bar.red.popc.u32 %r0, 0, !%p0;
        barrier.red.or.pred %p1, 1, %p0; barrier.cta.red.and.aligned.pred %p2, 0, %p0;
        selp.u32 %r1, 1, 0, %p1; selp.u32 %r2, 1, 0, %p2; setp.eq.u32 %p0, %t, 40; @%p0 st.v4.u32 [%a], {%r0, %r1, %r2, %t};";
    assert_eq!(run(&kernel("", body), grid(1, 64), 0).unwrap()[..4], [61, 1, 0, 40]);
}

#[test]
fn what_is_not_modelled_is_refused_with_its_line() {
    for (code, reason) in [
        ("shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1;", "unknown instruction"),
        ("add.ftz.f32 %r0, %r1, %r2;", "unknown modifier `.ftz`"),
        ("add.sat.s32 %r0, %r1, %r2;", "unknown modifier `.sat`"),
        ("div.approx.f32 %r0, %r1, %r2;", "only `.rn`"),
        ("ld.release.gpu.u32 %r0, [%a];", "unknown modifier `.release`"),
        ("st.relaxed.u32 [%a], 1;", "expected a scope"),
        ("bar.sync 0, 32;", "part of a block"),
        ("mov.u32 %r0, %clock;", "unknown name `%clock`"),
        ("mov.u32 %r16, 0;", "unknown name `%r16`"),
        ("add.u32 %r0, %r1;", "expected `,`"),
        ("ld.v2.u32 {%r0}, [%a];", "expected 2 elements"),
        ("st.param.u32 [k_a], 1;", "read-only"),
        (".loc 1 2 3", "unknown directive"),
    ] {
        let text = kernel("", code);
        let refusal = ptx::parse(&text).unwrap_err();
        assert!(
            refusal.reason.contains(reason) && refusal.line == line_of(&text, code),
            "{code}: {refusal}"
        );
    }
    for (module, reason) in [
        (".func g(); .func f() { call g; } .func g() { call f; }", "is recursive"),
        (".extern .func f(); .entry k() { call f; }", "is not defined"),
        (".entry k() { { inner: } bra inner; }", "unknown label"),
        (".func f(.param .b32 x) { } .entry k() { call f; }", "does not match"),
    ] {
        let refusal = ptx::parse(&format!("{HEADER}{module}")).unwrap_err();
        assert!(refusal.reason.contains(reason), "{module}: {refusal}");
    }
}

#[test]
fn a_module_cut_short_is_refused() {
    let text = kernel("", "{ @%p0 ld.relaxed.gpu.v2.u32 {%r0, %r1}, [%a+-8]; /* é */ }");
    for end in (HEADER.len() + 20..text.len()).filter(|&end| text.is_char_boundary(end)) {
        assert!(ptx::parse(&text[..end]).is_err(), "{}", &text[..end]);
    }
}

#[test]
fn a_mutation_replaces_marked_lines_and_keeps_their_guards() {
    let module =
        "@!%p1 ld.acquire.gpu.v2.b64 {%d0, %d1}, [%a+8]; // site 1\nbar.sync 0; // site 10\n";
    let mutate = |file| {
        Mutation::parse(file)
            .unwrap()
            .apply(module)
            .replace(" // mutated site 1\nbar.sync 0; // site 10\n", "")
    };
    assert_eq!(mutate("site 1\n"), "");
    assert_eq!(mutate("site 1\nld.v2.b64 $OPERANDS;\n"), "@!%p1 ld.v2.b64 {%d0, %d1}, [%a+8];");
    assert_eq!(mutate("// site 1\nst.v2.b64 $1, $0"), "@!%p1 st.v2.b64 [%a+8], {%d0, %d1};");
    assert!(Mutation::parse("\nfence.sc.sys;").is_err());
}

#[test]
fn the_mutated_module_is_what_runs_and_what_is_dumped() {
    let directory = tempfile::tempdir().unwrap();
    let mutation = Some(Mutation::parse("the barrier").unwrap());
    let rig = Rig::new(Config { mutation, dump: Some(directory.path().into()), ..config(1, 0) });
    let text = kernel(
        "",
        "setp.eq.u32 %p0, %t, 0; @%p0 st.u32 [%a], 1;\nbar.sync 0; // the barrier\nld.u32 %r0, [%a];",
    );
    let dumps = || {
        std::fs::read_dir(directory.path())
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect::<Vec<_>>()
    };
    rig.load(0, &text);
    assert_eq!(dumps().len(), 0);
    rig.launch(0, &text, grid(1, 2), [rig.zeros(4), 0]);
    assert_eq!(rig.finish().unwrap_err().kind, Kind::Race);
    assert!(std::fs::read_to_string(&dumps()[0]).unwrap().contains("\n // mutated the barrier\n"));
}
