//! What the evaluator refuses, and that no input can crash or hang it.

use ringsmith_syntax::{Request, SourceError, compile_source};

/// The message for `body`, in a collective that is correct if it does nothing.
fn refusal(body: &str) -> String {
    let text =
        format!("#[collective(AllReduce, ranks = 1, in_place)]\nfn f(p: &Program) {{\n{body}\n}}");
    match compile_source(&text, &Request::default()) {
        Ok(_) => "accepted".into(),
        Err(SourceError::Unusable(diagnostics) | SourceError::Faulty { diagnostics, .. }) => {
            diagnostics[0].message.clone()
        }
    }
}

#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    for (body, expected) in cases {
        let message = refusal(body);
        assert!(message.contains(expected), "`{body:.200}` gave: {message}");
    }
}

#[test]
fn overflow_is_an_error_in_the_inferred_type() {
    assert_refused(&[
        ("let x = 200; let y = x + 100; let z: u8 = x;", "`200 + 100` overflows `u8`"),
        ("let x = (1 << 40) as u64;", "`1 << 40` overflows `i32`"),
        ("let x = 3_000_000_000; let y = x as u64;", "does not fit in `i32`"),
        ("let x = 0 - 1; if false { p.input(0, x); }", "`0 - 1` overflows `usize`"),
        ("let at = |i| p.input(0, i); let x = 0 - 1; at(x);", "`0 - 1` overflows `usize`"),
        ("let x = i8::MIN % -1;", "overflows `i8`"),
        ("let x = -i64::MIN;", "overflows `i64`"),
        ("let x = 1 / (p.ranks() - 1);", "divides by zero"),
        ("let x = 2_u8.pow(8);", "`2.pow(8)` overflows `u8`"),
        ("let x = 0_u32.ilog2();", "is not defined"),
        ("let x: u8 = (0..100).sum();", "overflows `u8`"),
        ("for _ in 250_u8.. {}", "`255 + 1` overflows `u8`"),
        ("let x = !0_u128;", "the limit of `u128`"),
        ("let x = (1_u128 << 126).checked_mul(2);", "the limit of `u128`"),
    ]);
}

#[test]
fn a_panic_is_an_error() {
    assert_refused(&[
        ("let v = [1, 2]; v[p.ranks() + 1];", "index 2 is out of range for a list of length 2"),
        ("let mut v = [[1]]; v[0][p.ranks()] = 0;", "index 1 is out of range"),
        ("let v = vec![1]; let w = &v[1..3];", "index 1..3 is out of range"),
        ("let mut v = vec![1]; v.rotate_left(2);", "index 2 is out of range"),
        ("p.ranks().checked_sub(2).unwrap();", "`unwrap` is called on `None`"),
        ("(0..4).step_by(0);", "must not be 0"),
        ("assert_eq!(p.ranks(), 2, \"{{{}}}\", 7);", "fails for 1 and 2: {7}"),
        ("for (a, b) in [(1, 2)] { unreachable!() }", "where a = 1, b = 2"),
    ]);
}

#[test]
fn aliasing_is_refused() {
    assert_refused(&[
        ("let mut x = 1; let y = &mut x;", "`&mut` here"),
        ("let mut x = Some(1); if let Some(ref mut y) = x {}", "`ref mut`"),
        ("fn f(v: &mut Vec<u8>) { let mut w = v; w.push(1); }", "reference as a value"),
        ("fn f(v: &mut Vec<u8>) { (|| { let mut w = v; w.push(1); })() }", "reference as a value"),
        ("fn f(v: &mut Vec<Vec<u8>>) { for mut w in v.into_iter() {} }", "`into_iter` on a `&mut`"),
        ("fn f(v: &mut u8) -> &mut u8 { v }", "`&mut` here"),
        ("fn f(r: &mut Range<u8>) { r.take(1).count(); }", "`&mut` of an iterator"),
        ("let mut v = [1, 2]; v[1..].reverse();", "sub-slice"),
        ("let mut r = 0..2; r.start += 1;", "one end of a range"),
        ("let mut n = 0; let mut f = move || n += 1;", "a `move` closure that changes `n`"),
        ("let mut v = [(1, 2)]; for (a, b) in &mut v {}", "this pattern for a `&mut` element"),
        (
            "let mut v = [0..2]; for r in &mut v { r.take(1).count(); }",
            "`take` on `&mut` of an iterator",
        ),
        ("let mut r = 0..2; for x in &mut r {}", "`for` over `&mut` of an iterator"),
        ("let mut v = [1]; v.iter_mut().for_each(|x| *x = 2);", "loop over it with `for`"),
        ("let mut v = [[1]]; for x in &mut v { let y = x; }", "reference as a value"),
        ("let mut v = vec![1]; (|| { v.push(2); v }).clone();", "cannot be cloned"),
        ("fn f(n: &mut u8) -> impl FnMut() { || *n = 1 } let mut n = 0; f(&mut n)();", "outlives"),
    ]);
}

#[test]
fn an_uncertain_order_is_refused() {
    let parts = "(0..1).map(|r| p.input(r, 0).copy_to(p.output(r, 0)))";
    assert_refused(&[
        (&format!("for _ in {parts}.zip(0..0) {{}}"), "under `zip`"),
        ("(0..1).map(|r| p.input(r, 0)).skip(0).enumerate().rev();", "under `rev`"),
        ("(0..1).map(|r| p.new_scratch(r, 1)).skip(1).next();", "under `skip`"),
        ("let mut n = 0; (0..2).map(|_| n += 1).count();", "under `count`"),
        ("let mut a = [0]; a[(|| { a[0] = 1; 0 })()];", "changes a variable of the other"),
        ("(0..1).map(|r| p.link(r, r)).last();", "under `last`"),
        (&format!("for _ in {parts}.take(1).rev() {{}}"), "under `rev`"),
        (&format!("{parts}.count();"), "under `count`"),
        ("let mut a = [0]; a[{ a[0] = 1; 0 }];", "changes a variable of the other operand"),
        ("let (mut a, mut i) = ([0], 0); a[i] += &{ i = 1; 1 };", "changes a variable"),
        ("let mut a = [0]; let f = || 0; a[f()] += &f();", "calls on both sides"),
    ]);
}

#[test]
fn what_the_attribute_cannot_see_is_refused() {
    assert_refused(&[
        ("match p.ranks() { OUTSIDE => {} _ => {} }", "`OUTSIDE` is not defined"),
        ("helper(p);", "`helper` is not defined"),
        ("#[cfg(test)] p.input(0, 0);", "`#[cfg]`"),
        ("debug_assert!(true);", "drop the `debug_`"),
        ("use elsewhere::*;", "name what it needs"),
        ("use elsewhere::min; min(1, 2);", "`elsewhere::min`"),
        ("let s: HashSet<u8> = (0..1).collect();", "the type `HashSet`"),
        ("let s: Option<Vec<u8>> = [Some(1)].into_iter().collect();", "expected `Option<[u8]>`"),
        ("fn f<T>(x: T) {}", "generic functions"),
        ("p.named_scratch(&format!(\"a{}\", 1), 0, 0);", "`new_scratch`"),
    ]);
}

#[test]
fn time_and_memory_are_bounded() {
    assert_refused(&[
        ("loop {}", "has not ended"),
        ("(0_u64..).filter(|_| false).count();", "has not ended"),
        ("(0..1).cycle().nth(usize::MAX);", "budget"),
        ("fn f(n: u32) { if n > 0 { f(n - 1); f(n - 1); } } f(99);", "budget"),
        ("fn f() { f() } f();", "too deep"),
        ("const A: u8 = A; A;", "too deep"),
        ("fn f() { (0..1).flat_map(|_| { f(); 0..1 }).zip(0..1).max(); } f();", "too deep"),
        ("vec![0; usize::MAX];", "limited to"),
        ("let v = vec![vec![vec![0; 9999]; 9999]; 9999]; v == v;", "budget"),
        ("let mut i = (0..1).take(1); loop { i = i.take(1); }", "budget"),
        ("let mut i = (0..1).take(1); loop { i = i.clone().chain(i); }", "at once"),
        ("let a = p.new_scratch(0, 1 << 20); loop { a.split(1 << 20); }", "has not ended"),
        (
            "let a = p.new_scratch(0, 1 << 20); loop { a.slice(0).join(a.slice(1..)); }",
            "has not ended",
        ),
        ("loop { p.new_scratch(0, 1 << 20); }", "limited to"),
        ("loop { p.new_scratch(0, 1); }", "limited to"),
        ("p.ring_all_gather(std::iter::repeat(p.input(0, 0)));", "has not ended"),
        ("p.ring_all_gather(vec![p.new_scratch(0, 1 << 20); 1 << 20]);", "budget"),
        ("p.require(p.output(0, 0), vec![p.new_scratch(0, 1 << 20); 1 << 20]);", "budget"),
        ("fn f(p: &Program) { p.on_channel(0, || f(p)) } f(p);", "too deep"),
        ("let mut v = vec![0]; v.resize(usize::MAX, 0);", "limited to"),
        ("let mut f = || 0; loop { f = move || f(); }", "at once"),
    ]);
}

#[test]
fn nesting_is_bounded() {
    let many = |text: &str| text.repeat(20_000);
    for body in [
        format!("{}1{};", many("("), many(")")),
        format!("{}1;", many("-")),
        format!("{}1;", many("1 + ")),
        format!("{}1;", many("|a, b| ")),
        format!("{};", many("return ")),
        format!("f{};", many("()")),
        format!("{} {{}}", many("if true {} else ")),
        format!("let x: {}u8{};", many("Map<u8, "), many(">")),
    ] {
        assert_refused(&[(&body, "nested too deeply")]);
    }
    assert_refused(&[(&format!("let a = 1; {}", "let a = (a, a); ".repeat(99)), "too large")]);
}

#[test]
fn length_is_not_nesting() {
    let many = |text: &str| text.repeat(2_000);
    for body in [
        many("let x = 1 + 2; "),
        many("if true {} "),
        format!("let table = [{}];", many("(1, -2), ")),
        format!("match 0 {{ {} _ => {{}} }}", many("1 | 2 => (), ")),
        format!("{} fn f() {{}}", many("/// Text.\n")),
    ] {
        assert_eq!(refusal(&body), "accepted", "{body:.60}");
    }
}
