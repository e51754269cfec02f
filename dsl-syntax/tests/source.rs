//! Finding and compiling a function in the text of a file.

use ringsmith_compiler::internal::Choices;
use ringsmith_compiler::{Plan, Protocol};
use ringsmith_syntax::{Attribute, Function, Module, Request, SourceError};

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

/// The line and message that `cargo build` gives for the ring with `from` changed to `to`.
fn ring_fault(attribute: &str, from: &str, to: &str) -> (usize, String) {
    let attribute = format!("AllReduce, chunks = ranks, {attribute}").parse().unwrap();
    let attribute = Attribute::parse(attribute, proc_macro2::Span::call_site()).ok().unwrap();
    let item = RING[RING.find('\n').unwrap()..].replace(from, to).parse().unwrap();
    let function = Function::parse(&attribute, item, &Module::default()).ok().unwrap();
    let fault = function.build().err().unwrap();
    (fault.span.start().line, fault.message)
}

#[test]
fn a_ring_that_lacks_a_hop_fails_in_the_loop_that_lacks_it() {
    let mistakes = [
        ("2..=n", "2..n", 7),
        ("2..=n", "3..=n", 7),
        ("1..n", "1..n - 1", 10),
        ("1..n", "2..n", 10),
        ("0..n", "1..n", 10),
        ("0..n", "0..n - 1", 10),
    ];
    for ranks in ["[2, 4, 8]", "8", "3"] {
        for (from, to, expected) in mistakes {
            let (line, message) = ring_fault(&format!("ranks = {ranks}, in_place"), from, to);
            assert_eq!(line, expected, "{to} with {ranks}: {message}");
            assert!(
                message.starts_with("rank ") && message.contains("'s output chunk "),
                "{message}"
            );
        }
    }
}

#[test]
fn a_copy_that_should_be_a_reduction_is_blamed() {
    let hop = "p.input((i + hop) % n, i)";
    for copy in [format!("{hop}.copy_to(sum)"), format!("sum.copy_to({hop})")] {
        assert_eq!(ring_fault("ranks = 4, in_place", &format!("{hop}.reduce(sum)"), &copy).0, 7);
    }
}

const HALVING: &str = "\
#[collective(AllReduce, ranks = 8, chunks = ranks, in_place)]
fn halving(p: &Program) {
    let pairs = |bit: usize| (0..8).flat_map(move |r| (0..8).map(move |b| (r, r ^ bit, b)));
    for bit in [1, 2, 4] {
        for (own, peer, b) in pairs(bit).filter(|(r, _, b)| (r ^ b) % (2 * bit) == 0) {
            p.input(own, b).reduce(p.input(peer, b));
        }
    }
    for bit in [4, 2, 1] {
        for (own, peer, b) in pairs(bit).filter(|(r, _, b)| (r ^ b) % (2 * bit) == 0) {
            p.input(own, b).copy_to(p.input(peer, b));
        }
    }
}
";

#[test]
fn an_operation_whose_sides_are_swapped_is_blamed() {
    let lines = |operation: &str, swapped: &str| {
        let text =
            HALVING.replace(&format!("p.input(own, b).{operation}(p.input(peer, b))"), swapped);
        let Err(SourceError::Faulty { diagnostics, .. }) =
            compile_source(&text, &Request::default())
        else {
            panic!("the fault is missed");
        };
        Vec::from_iter(diagnostics.iter().map(|diagnostic| diagnostic.position.unwrap().0))
    };
    assert!(compile_source(HALVING, &Request::default()).is_ok());
    assert_eq!(lines("reduce", "p.input(peer, b).reduce(p.input(own, b))"), [6]);
    assert_eq!(lines("copy_to", "p.input(peer, b).copy_to(p.input(own, b))")[0], 11);
    for step in [1, 2, 4] {
        let sides = format!("if bit == {step} {{ (peer, own) }} else {{ (own, peer) }}");
        let swapped = format!("let (x, y) = {sides}; p.input(x, b).reduce(p.input(y, b))");
        assert_eq!(lines("reduce", &swapped)[0], 6, "step {step}");
    }
}

#[test]
fn both_lines_are_named_where_either_may_be_swapped() {
    let text = "#[collective(AllReduce, ranks = 2, in_place)] fn pair(p: &Program) {
        p.input(1, 0).reduce(p.input(0, 0));
        p.input(0, 0).copy_to(p.input(1, 0));
    }";
    let Err(SourceError::Faulty { diagnostics, .. }) = compile_source(text, &Request::default())
    else {
        panic!("the fault is missed");
    };
    let lines = Vec::from_iter(diagnostics.iter().map(|it| it.position.unwrap().0));
    assert!(lines.contains(&2) && lines.contains(&3), "{diagnostics:?}");
}

#[test]
fn a_result_that_is_never_shared_fails_where_it_is_made() {
    assert_eq!(ring_fault("ranks = 2, in_place", "1..n", "2..n").0, 7);
    assert_eq!(ring_fault("ranks = 8, in_place", "1..n", "1..1").0, 7);
}

/// The mistake comes after the last of its two million operations, which spares compiling them.
#[test]
fn a_ring_of_1024_ranks_fits_the_budget() {
    let text = RING.replace("    }\n}", "    }\n    panic!(\"finished\");\n}");
    let result = compile_source(&text, &Request { ranks: Some(1024), ..Request::default() });
    let Err(SourceError::Faulty { diagnostics, .. }) = result else { panic!("it never panicked") };
    assert!(diagnostics[0].message.contains("finished"), "{diagnostics:?}");
}

const FAMILY: &str = "\
const OUTSIDE: usize = 1;
#[collectives]
mod family {
    use super::*;
    const SIZE: usize = 2;
    static UNUSED: &[f32] = &[1.0];
    fn targets(p: &Program) -> impl Iterator<Item = usize> { 0..p.ranks() }

    #[collective(Broadcast, ranks = [2, 4], ranks_per_node = SIZE, args(waste = false), any_root)]
    fn direct(p: &Program, waste: bool) {
        for to in targets(p) {
            if waste {
                p.input(p.root(), 0).copy_to(p.scratch(to, 0));
            }
            p.input(p.root(), 0).copy_to(p.output(to, 0));
        }
    }
}
";

fn choosing(choices: Choices) -> Request {
    Request { choices, ..Request::default() }
}

#[track_caller]
fn assert_faulty(text: &str, request: &Request, expected: &str) {
    match compile_source(text, request).map(drop) {
        Err(SourceError::Faulty { diagnostics, .. }) => {
            assert!(diagnostics[0].message.contains(expected), "{diagnostics:?}");
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn helpers_come_from_anywhere_in_the_file() {
    let size = |text: &str| compile_source(text, &Request::default()).unwrap().ranks_per_node();
    assert_eq!(size(FAMILY), Some(2));
    assert_eq!(size(&FAMILY.replace("#[collectives]", "")), Some(2));
    let others = "
        mod sizes {
            use super::{family::*, *};
            pub fn one() -> usize { hidden() * OUTSIDE }
            fn hidden() -> usize { 1 }
            pub enum Kind { Small = 1 }
        }
        mod decoy { fn one() -> usize { 3 } }
        #[cfg(test)] mod tests { pub const ONE: usize = 1; }
        use {decoy::*, sizes::*, sizes::Kind::*, sizes::one as unit};";
    let with = |value: &str| FAMILY.replace("= 2;", &format!("= {value};")) + others;
    for one in
        ["OUTSIDE", "super::OUTSIDE", "crate::sizes::one()", "one()", "unit()", "Small as usize"]
    {
        assert_eq!(size(&with(one)), Some(1), "{one}");
    }
    for (unseen, expected) in
        [("hidden()", "`hidden` is not defined"), ("tests::ONE", "`tests::ONE`")]
    {
        assert_faulty(&with(unseen), &Request::default(), expected);
    }
    let hidden = with("one()").replace("use super::*;", "use {super::*, crate::elsewhere::one};");
    assert_faulty(&hidden, &Request::default(), "`crate::elsewhere::one`");
    let flat = FAMILY.replace("#[collectives]\nmod family {\n    use super::*;", "");
    assert_eq!(size(flat.trim_end().strip_suffix('}').unwrap()), Some(2));
}

#[test]
fn a_choice_need_not_suit_the_other_sizes() {
    let choices = Choices { root: Some(3), ranks_per_node: Some(4), ..Choices::default() };
    assert_eq!(compile_source(FAMILY, &choosing(choices)).unwrap().root(), Some(3));
}

#[test]
fn a_bad_setting_is_blamed_on_whoever_made_it() {
    let default = Choices::default;
    for (request, expected) in [
        (Request { ranks: Some(3), ..Request::default() }, "does not divide"),
        (choosing(Choices { root: Some(4), ..default() }), "`root` is 4"),
        (choosing(Choices { max_blocks: Some(1), ..default() }), "block"),
        (choosing(Choices { arguments: vec![("waste".into(), 1.into())], ..default() }), "`true`"),
    ] {
        assert_unusable(compile_source(FAMILY, &request), expected);
    }
    let text = FAMILY.replace("= 2;", "= 3;");
    assert_faulty(&text, &Request::default(), "does not divide");
    assert_faulty(&text, &choosing(Choices { root: Some(1), ..default() }), "does not divide");
}

#[test]
fn what_fails_the_build_fails_here() {
    let request = Request::default();
    assert_faulty(
        &FAMILY.replace("p.root(), 0).copy_to(p.o", "0, 0).copy_to(p.o"),
        &request,
        "root 1",
    );
    let scatter =
        FAMILY.replace("Broadcast", "Scatter").replace("0).copy_to(p.o", "to).copy_to(p.o");
    assert!(compile_source(&scatter, &request).is_ok());
    assert_faulty(&scatter.replace("any_root", "export = azure"), &request, "Azure");
}

#[test]
fn a_warning_has_its_position() {
    let warnings = |waste: bool| {
        let arguments = vec![("waste".into(), waste.into())];
        let request = choosing(Choices { arguments, ..Choices::default() });
        ringsmith_syntax::compile_source(FAMILY, &request).unwrap().warnings
    };
    assert_eq!(warnings(false), []);
    let [warning] = &warnings(true)[..] else { panic!("there must be one") };
    assert_eq!(warning.position, Some((13, 38)));
    assert!(warning.message.contains("waste = true, where to = 3"), "{warning:?}");
}
