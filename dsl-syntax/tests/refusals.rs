//! What the evaluator refuses, and that no input can crash or hang it.

use ringsmith_syntax::{Request, SourceError, compile_source};

/// The message for `body`, in a collective that is correct if it does nothing.
///
/// What comes before an `@@` goes outside the function.
fn refusal(body: &str) -> String {
    let (items, body) = body.split_once("@@").unwrap_or(("", body));
    let text = format!(
        "{items}#[collective(AllReduce, ranks = 1, in_place)]\nfn f(p: &Program) {{\n{body}\n}}"
    );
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
        ("let mut v = [1]; let r = &mut v[p.ranks()];", "index 1 is out of range"),
        ("let mut v = [1, 2]; v[..1][1] = 0;", "index 1 is out of range"),
        ("BTreeMap::from([(1, 2)])[&3];", "no key 3"),
        ("debug_assert_eq!(1, 2);", "fails for 1 and 2"),
        ("(0..4).step_by(0);", "must not be 0"),
        ("assert_eq!(p.ranks(), 2, \"{{{}}}\", 7);", "fails for 1 and 2: {7}"),
        ("for (a, b) in [(1, 2)] { unreachable!() }", "where a = 1, b = 2"),
    ]);
}

#[test]
fn aliasing_is_refused() {
    assert_refused(&[
        ("let mut x = Some(1); if let Some(ref mut y) = x {}", "`ref mut`"),
        ("let mut r = 0..2; r.start += 1;", "one end of a range"),
        ("let mut n = 0; let mut f = move || n += 1;", "a `move` closure that changes `n`"),
        ("let mut v = vec![1]; (|| { v.push(2); v }).clone();", "cannot be cloned"),
        ("fn f(r: impl Iterator<Item = u8>) {} f(&mut (0..2));", "`&mut` of an iterator"),
        ("let (mut a, mut b) = (1, 2); *(&mut a).min(&mut b) = 0;", "`min` on a `&mut`"),
        ("let mut a = 1; let b = Box::new(&mut a);", "a `&mut` here"),
        ("let mut a = 1; let b = Some(&mut a).copied();", "a `&mut` here"),
        ("let mut v = vec![]; for r in &v { **r; } v.push(&mut 1);", "a `&mut` here"),
        ("let (mut a, b) = &mut (1, 2);", "`mut` on a part of a `&mut`"),
        ("let [a, b @ ..] = &mut [1, 2];", "the rest of a `&mut`"),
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
        (
            "let mut a = [0]; let f = || p.new_scratch(0, 1).rank(); a[f()] += &f();",
            "calls on both sides",
        ),
        (
            "let (mut a, mut n) = ([0], 0); let mut f = || { n += 1; 0 }; a[f()] += &f();",
            "calls on both sides",
        ),
        (
            "let (mut a, mut n) = ([0], 0); let mut f = || { n *= 2; 0 }; a[f()] += &{ n = 1; (0..1).sum() };",
            "calls on both sides",
        ),
        ("[1].iter_mut().map(|x| *x = 2).count();", "under `count`"),
        ("[1].iter_mut().map(|x| *x = 2).zip(0..0).next();", "under `zip`"),
        ("let a = &mut [0]; a[(|| { a[0] = 1; 0 })()];", "changes a variable of the other"),
        ("let mut n = 0; [1, 2].sort_by(|a, b| { n += 1; a.cmp(b) });", "under `sort_by`"),
        ("[1, 2].sort_by(|_, _| Ordering::Less);", "not an order"),
        ("[1, 2].sort_unstable_by_key(|_| 0);", "drop the `unstable`"),
        ("[1, 1].binary_search(&1);", "several items match"),
        ("[0, 1, 1, 2].binary_search(&1);", "several items match"),
        (
            "let mut v = [1, 2]; v.binary_search(&1); v[0] = 3; v.binary_search(&2);",
            "not in the order",
        ),
        (
            "let mut v = vec![1]; v.binary_search(&1); v.insert(0, 3); v.binary_search(&2);",
            "not in the order",
        ),
        ("[2, 1].partition_point(|&x| x < 2);", "not in the order"),
        ("let mut i = (0..2).map_while(|x| None); i.next(); i.next();", "already given `None`"),
        ("match (1, 2) { (x, _) | (_, x) if x > 1 => {} _ => {} }", "a guard after a `|`"),
        ("let mut v = vec![1]; debug_assert!(v.pop().is_some());", "drop the `debug_`"),
        ("debug_assert!(p.new_scratch(0, 1).len() == 1);", "drop the `debug_`"),
        ("BinaryHeap::from([1]).iter();", "`into_sorted_vec`"),
    ]);
}

#[test]
fn what_the_attribute_cannot_see_is_refused() {
    assert_refused(&[
        ("match p.ranks() { OUTSIDE => {} _ => {} }", "`OUTSIDE` is not defined"),
        ("helper(p);", "`helper` is not defined"),
        ("#[cfg(test)] p.input(0, 0);", "`#[cfg]`"),
        ("struct S; S == S;", "derives `PartialEq`"),
        ("#[derive(PartialEq)] struct S; S < S;", "derives `PartialOrd`"),
        ("struct S; S.clone();", "`clone` on `S`"),
        ("struct S; impl Drop for S { fn drop(&mut self) {} }", "its own `impl Drop`"),
        ("#[derive(Ord)] struct S; impl S { fn max(&self) {} } S.max();", "also has"),
        ("struct S<T>(T);", "generic structs"),
        ("enum E { A = 1 << 2 }", "computed discriminant"),
        ("#[derive(Default)] struct S([u8; 2]); S::default();", "may be an array"),
        ("let mut a = [1]; std::mem::take(&mut a);", "may be an array"),
        ("use elsewhere::*;", "name what it needs"),
        ("use elsewhere::min; min(1, 2);", "`elsewhere::min`"),
        ("let s: HashSet<u8> = (0..1).collect();", "the type `HashSet`"),
        ("let s: Option<Vec<u8>> = [Some(1)].into_iter().collect();", "expected `Option<[u8]>`"),
        ("fn f<T>(x: T) {}", "generic functions"),
        ("p.named_scratch(&format!(\"a{}\", 1), 0, 0);", "`new_scratch`"),
    ]);
}

#[test]
fn a_closure_does_not_see_a_field_change_that_rust_hides() {
    for body in [
        "let mut c = || h.n += h.s[0]; h.s = &[2]; c();",
        "let mut c = || h.n += h.s[0]; c(); let r = &mut h.s; *r = &[2]; c();",
        "let mut c = || (0..1).for_each(|i| h.n += h.s[i]); h.s = &[2]; c();",
        "let c = || { h.n += 1; h.v }; h.v = vec![7]; c();",
        "let c = || { h.v.push(1); h.v }; h.v = vec![7]; c();",
        "let r = &mut h; let c = || r.s[0]; r.s = &[2]; c();",
        "let t = (&mut h, 0); let c = || t.0.s[0]; t.0.s = &[2]; c();",
        "let mut t = (&1, 0); let mut i = (0..1).map(|_| t.1 += *t.0); t.0 = &2; i.next();",
    ] {
        let start = "struct H<'a> { s: &'a [u8], n: u8, v: Vec<u8> } let mut h = H { s: &[1], n: 0, v: vec![] };";
        assert_refused(&[(&format!("{start} {body}"), "assigned to since it was made")]);
    }
}

#[test]
fn an_impl_that_runs_unnamed_is_refused_wherever_it_is() {
    for (name, member) in [
        ("Drop", "fn drop(&mut self) {}"),
        ("Clone", "fn clone(&self) -> Self { S }"),
        ("Ord", "fn cmp(&self, _: &Self) -> Ordering { Ordering::Equal }"),
    ] {
        for layout in [
            "struct S; @@ impl TRAIT for S {} S;",
            "struct S; { impl TRAIT for S {} }",
            "struct S; type A = S; impl TRAIT for A {}",
            "struct S; type A = S; type B = A; impl TRAIT for B {} @@ S;",
            "struct S; fn unused() { let x = 1; { impl TRAIT for S {} } } @@ S;",
            "struct S; const _: () = { impl TRAIT for S {} }; @@ S;",
            "struct S; use std::prelude::v1::TRAIT as T; impl T for S {} @@ S;",
        ] {
            let body = layout.replace("TRAIT", name).replace("{}", &format!("{{ {member} }}"));
            assert_refused(&[(&body, &format!("its own `impl {name}`"))]);
        }
    }
    let namesake =
        "struct S; fn unused() { struct S; impl Drop for S { fn drop(&mut self) {} } } @@ S;";
    assert_eq!(refusal(namesake), "accepted");
}

#[test]
fn a_method_that_a_trait_could_hide_is_refused() {
    let provided = "struct S; impl S { fn f(&self) {} } trait T: Sized { fn f(self) {} }";
    for body in [
        "#[derive(Clone)] struct S; impl S { fn clone(&self) {} } Box::new(S).clone();",
        "#[derive(Ord)] struct S; impl S { fn cmp(&self, _: &S) {} } (&&S).cmp(&&S);",
        "#[derive(PartialEq)] struct S; impl S { fn ne(&self, _: &S) {} } (&&S).ne(&&S);",
        "struct S; impl S { fn as_ref(&self) {} } Box::new(S).as_ref();",
        "#[derive(Clone)] struct S; S.clone(); { impl S { fn clone(&self) {} } }",
        &format!("{provided} impl T for S {{}} @@ S.f();"),
        &format!("{provided} impl T for Box<S> {{}} @@ Box::new(S).f();"),
        &format!("{provided} impl<A> T for A {{}} @@ S.f();"),
        &format!("{provided} @@ S.f(); {{ impl T for S {{}} }}"),
    ] {
        assert_refused(&[(body, "a trait of the type also has")]);
    }
    assert_eq!(refusal(&format!("{provided} impl T for u8 {{}} @@ S.f();")), "accepted");
}

#[test]
fn advice_can_be_followed() {
    let entry = "let mut m = BTreeMap::from([(1, 2)]); if let Entry::Vacant(e) = m.entry(1) {}";
    assert_refused(&[
        (entry, "use `contains_key` and `insert`"),
        (&format!("use std::collections::btree_map::Entry; {entry}"), "use `contains_key`"),
        ("std::convert::identity(1);", "that the manual lists"),
        ("usize::from_str_radix(\"1\", 2);", "that the manual lists"),
        ("let std::ops::Bound::Included(x) = 1;", "that the manual lists"),
        ("static T: [u8; 1] = [1]; @@ T[0];", "make it a `const`"),
        ("let a: [u8; 1] = vec![1][..].try_into().unwrap();", "`let [a, b] = list[..] else"),
        ("struct S; impl Ord for S {}", "`Reverse` or a tuple"),
    ]);
    assert_eq!(refusal("static MAX: u8 = 1; @@ u8::MAX;"), "accepted");
}

#[test]
fn queues_heaps_and_searches_are_cheap() {
    for body in [
        "let mut q: VecDeque<_> = (0..20_000).collect(); while let Some(_) = q.pop_front() {}",
        "let mut h = BinaryHeap::new(); for i in 0..20_000 { h.push(-i); }",
        "let v = Vec::from_iter(0..20_000); for i in 0..20_000 { v.binary_search(&i).unwrap(); }",
        "let mut v = vec![]; for i in 0..20_000 { if let Err(at) = v.binary_search(&-i) { v.insert(at, -i); } }",
    ] {
        assert_eq!(refusal(body), "accepted", "{body}");
    }
}

#[test]
fn time_and_memory_are_bounded() {
    assert_refused(&[
        ("for _ in 0_u64.. {}", "has not ended"),
        ("(0_u64..).filter(|_| false).count();", "has not ended"),
        ("(0..1).cycle().nth(usize::MAX);", "budget"),
        ("fn f(n: u32) { if n > 0 { f(n - 1); f(n - 1); } } f(99);", "budget"),
        ("fn f() { f() } f();", "too deep"),
        ("const A: u8 = A; A;", "too deep"),
        ("fn f() { (0..1).flat_map(|_| { f(); 0..1 }).zip(0..1).max(); } f();", "too deep"),
        ("vec![0; usize::MAX];", "limited to"),
        ("let v = vec![vec![vec![0; 9999]; 9999]; 9999]; v == v;", "budget"),
        ("let mut i = (0..1).take(1); for _ in 0_u64.. { i = i.take(1); }", "budget"),
        ("let mut i = (0..1).take(1); for _ in 0_u64.. { i = i.clone().chain(i); }", "at once"),
        (
            "let a = p.new_scratch(0, 1 << 20); for _ in 0_u64.. { a.split(1 << 20); }",
            "has not ended",
        ),
        (
            "let a = p.new_scratch(0, 1 << 20); for _ in 0_u64.. { a.slice(0).join(a.slice(1..)); }",
            "has not ended",
        ),
        ("for _ in 0_u64.. { p.new_scratch(0, 1 << 20); }", "limited to"),
        ("for _ in 0_u64.. { p.new_scratch(0, 1); }", "limited to"),
        ("p.ring_all_gather(std::iter::repeat(p.input(0, 0)));", "has not ended"),
        ("p.ring_all_gather(vec![p.new_scratch(0, 1 << 20); 1 << 20]);", "budget"),
        ("p.require(p.output(0, 0), vec![p.new_scratch(0, 1 << 20); 1 << 20]);", "budget"),
        ("fn f(p: &Program) { p.on_channel(0, || f(p)) } f(p);", "too deep"),
        ("let mut v = vec![0]; v.resize(usize::MAX, 0);", "limited to"),
        ("let mut f = || 0; for _ in 0_u64.. { f = move || f(); }", "at once"),
        ("struct S(Vec<S>); let mut s = S(vec![]); for _ in 0_u64.. { s = S(vec![s]); }", "budget"),
        (
            "#[derive(PartialEq)] struct S(Vec<S>); let mut s = S(vec![]); for _ in 0..99999 { s = S(vec![s]); } s == s;",
            "too deep",
        ),
    ]);
}

#[test]
fn a_refusal_names_the_way_out() {
    for body in
        ["1.5;", "helper();", "trait T {}", "(1..).len();", "[1, 2].sort_unstable_by_key(|_| 0);"]
    {
        assert_refused(&[(body, "add `build_script` to the attribute")]);
    }
}

#[test]
fn a_loop_that_cannot_end_does_not_wait_for_the_budget() {
    assert_refused(&[
        ("loop {}", "never ends: nothing leaves it"),
        ("let mut i = 0; while true { i += 1; for _ in 0..2 { break; } }", "nothing leaves it"),
        ("let v = vec![1]; let i = 0; while i < v.len() { let x = [i]; }", "come back"),
        ("let mut r = 0; loop { r = (r + 2) % 1000; if r == 1 { break; } }", "come back"),
    ]);
    for body in [
        "let mut i = 0; let mut f = || { i += 1; i < 999 }; while f() {}",
        "let i = &mut 0; while *i < 999 { *i += 1; }",
        "let mut v = [0]; loop { v[0] += 1; if v[0] == 999 { return; } }",
        "let mut r = 0..999; 'outer: for _ in 0..1 { loop { let Some(_) = r.next() else { continue 'outer }; } }",
        "let mut r = 0..999; (|| -> Option<()> { loop { r.next()?; } })();",
    ] {
        assert_eq!(refusal(body), "accepted", "{body}");
    }
}

#[test]
fn values_are_shown_as_rust_shows_them() {
    macro_rules! assert_shown {
        ({$($items:item)*} $($message:tt)*) => {{
            $($items)*
            let shown = refusal(stringify!($($items)* panic!($($message)*)));
            assert!(shown.contains(&format!("reached: {}\n", format_args!($($message)*))), "{shown}");
        }};
    }
    assert_shown!({} "{:?} {:?} {1:?}", (1, [Some("a")], (true,), ()), Some(0..=2));
    assert_shown!({} "{:3}|{:<3}|{:*^5}|{:03}|{:#06b}|{x:x}|{:2}|", 1, 2, 3, -4, 5, "a", x = -1_i8);
    assert_shown!(
        { use std::collections::{BTreeMap, BTreeSet}; }
        "{:?}", BTreeMap::from([((1, 2), BTreeSet::from([4, 3]))])
    );
    assert_shown!(
        { #[allow(dead_code, reason = "it is only shown")] #[derive(Debug)] enum E { A, B(u8), C { at: (u8, u8) } } }
        "{:?} {:?}", [E::A, E::B(1), E::C { at: (2, 3) }], &mut [1].binary_search(&2)
    );
}

#[test]
fn printing_evaluates_each_argument_once() {
    let body = r#"
        let mut next = 0..;
        println!("{0} {0} {b}", next.next().unwrap(), b = next.next().unwrap());
        assert_eq!(dbg!(next.next(), 7), (Some(2), 7));
        panic!("then {:?}", next.next());"#;
    assert_refused(&[(body, "then Some(3)")]);
}

/// With a step for each mention of a `&mut`, this would pass the limit.
#[test]
fn changing_things_through_references_is_no_dearer_than_by_name() {
    let body = "
        fn add(v: &mut Vec<usize>, sum: &mut usize) { for x in v.iter_mut() { *x += 1; *sum += *x; } }
        let (mut v, mut sum) = (vec![0; 100], 0);
        for _ in 0..10_000 { add(&mut v, &mut sum); }";
    assert_eq!(refusal(body), "accepted");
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
