//! Finding and compiling a function in the text of a file.

use ringsmith_compiler::internal::Choices;
use ringsmith_compiler::{Plan, Protocol};
use ringsmith_syntax::{Request, SourceError};

const RING: &str = "\
#[ringsmith::collective(AllReduce, ranks = [2, 8, 4], chunks = ranks, in_place)]
pub fn ring(p: &Program) {
    let n = p.ranks();
    for i in 0..n {
        let mut sum = p.input((i + 1) % n, i);
        for hop in 2..=n {
            sum = p.input((i + hop) % n, i).reduce(sum);
        }
        for hop in 1..n {
            sum = sum.copy_to(p.output((i + hop) % n, i));
        }
    }
}
";

fn compile_source(text: &str, request: &Request) -> Result<Plan, SourceError> {
    ringsmith_syntax::compile_source(text, request).map(|compiled| compiled.plan)
}

fn named(name: &str) -> Request {
    Request { name: Some(name.into()), ..Request::default() }
}

#[track_caller]
fn assert_unusable(result: Result<Plan, SourceError>, expected: &str) {
    match result.map(drop) {
        Err(SourceError::Unusable(diagnostics)) => {
            assert!(diagnostics[0].message.contains(expected), "{diagnostics:?}");
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_request_overrides_the_attribute() {
    assert_eq!(compile_source(RING, &Request::default()).unwrap().ranks(), 8);
    let request = Request {
        ranks: Some(5),
        choices: Choices { instances: Some(2), protocol: Some(Protocol::LL), ..Choices::default() },
        ..named("ring")
    };
    let plan = compile_source(RING, &request).unwrap();
    assert_eq!((plan.ranks(), plan.instances(), plan.protocol()), (5, 2, Protocol::LL));
}

#[test]
fn functions_are_found_in_modules() {
    let other = RING.replace("fn ring", "fn other").replace("[2, 8, 4]", "3");
    let text = format!("mod a {{ {RING} mod b {{ {other} }} }} mod c {{ {RING} }} fn main() {{}}");
    assert_eq!(compile_source(&text, &named("other")).unwrap().ranks(), 3);
    assert_eq!(compile_source(&text, &named("c::ring")).unwrap().ranks(), 8);
    assert_unusable(compile_source(&text, &named("ring")), "several");
    assert_unusable(compile_source(&text, &Request::default()), "`a::ring`, `a::b::other`");
    assert_unusable(compile_source(&text, &named("tree")), "no `#[collective]` function `tree`");
}

#[test]
fn unusable_texts_and_requests() {
    let default = Request::default;
    assert_unusable(compile_source("", &default()), "no `#[collective]` function");
    assert_unusable(compile_source("fn f() {", &default()), "not Rust");
    assert_unusable(compile_source("<algo/>", &default()), "expected");
    assert_unusable(compile_source(RING, &Request { ranks: Some(0), ..default() }), "`ranks`");
    assert_unusable(
        compile_source(
            RING,
            &Request { choices: Choices { instances: Some(0), ..Choices::default() }, ..default() },
        ),
        "`instances`",
    );
    assert_unusable(
        compile_source(
            RING,
            &Request {
                choices: Choices { in_place: Some(false), ..Choices::default() },
                ..default()
            },
        ),
        "in place only",
    );
}

#[test]
fn a_fault_has_its_line_and_column_whatever_the_line_ending() {
    let text = RING.replace("p.output((i + hop) % n", "p.output(i + hop");
    for text in [format!("\n{text}"), format!("\u{feff}#!/bin/run\n{text}").replace('\n', "\r\n")] {
        let Err(SourceError::Faulty { diagnostics, findings }) =
            compile_source(&text, &Request::default())
        else {
            panic!("the fault is missed");
        };
        assert_eq!(diagnostics[0].position, Some((11, 33)));
        assert!(
            diagnostics[0].message.contains("with 8 ranks, in place, where i = 1, hop = 7\nhelp: ")
        );
        assert!(findings.is_empty());
    }
}

#[test]
fn a_wrong_result_comes_with_findings() {
    let result = compile_source(&RING.replace("2..=n", "2..n"), &Request::default());
    assert!(matches!(result, Err(SourceError::Faulty { findings, .. }) if !findings.is_empty()));
}

/// The mistake comes after the last of its two million operations, which spares compiling them.
#[test]
fn a_ring_of_1024_ranks_fits_the_budget() {
    let text = RING.replace("    }\n}", "    }\n    panic!(\"finished\");\n}");
    let result = compile_source(&text, &Request { ranks: Some(1024), ..Request::default() });
    let Err(SourceError::Faulty { diagnostics, .. }) = result else { panic!("it never panicked") };
    assert!(diagnostics[0].message.contains("finished"), "{diagnostics:?}");
}
