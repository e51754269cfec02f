//! The reader, on files as people save them, on damaged ones, and on those that claim too much.

use fastrand::Rng;
use ringsmith_compiler::ErrorKind;
use ringsmith_compiler::internal::mscclpp::{is_plan, verify};
use serde_json::{Value, json};

use crate::notation::plan;
use crate::{by_group, by_packets, by_pipeline, by_port};

#[test]
fn saved_forms_are_read_alike() {
    let text = serde_json::to_string_pretty(&by_pipeline()).unwrap();
    for form in [
        format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")),
        text.replace("  ", "\t").replace("\":", "\" :"),
        text.replace("18446744073709551615", "18446744073709552000"),
        text.replace("18446744073709551615", "1.8446744073709552e+19"),
        text.replace("\"size\": 1", "\"size\": 1.0"),
        text.replace("\"nop\"", "\"n\\u006fp\", \"comment\": [\"mine\"]"),
    ] {
        let report = verify(&form, None).unwrap();
        assert!(form != text && is_plan(&form));
        assert!(report.faults.is_empty() && report.doubts.is_empty(), "{form}");
    }
    assert!(!is_plan(r#"{"format": "ringsmith-plan", "name": "gpus"}"#));
    assert!(!is_plan(r#"<algo/><!-- {"gpus": 8} -->"#));
}

#[test]
fn mistakes_have_their_line() {
    for (text, words) in [
        ("{\n\"gpus\": [,", "at line 2 column 10"),
        ("{\"gpus\": [], \"max_message_size\": null", "null, expected a whole number"),
        ("{\"gpus\": []}", "missing field `name`"),
        ("{\"gpus\": [{\"id\": 0.5", "expected a whole number"),
        ("{\"gpus\": [{\"id\": -1", "-1 is out of range"),
    ] {
        let error = verify(text, None).unwrap_err();
        assert!(error.kind() == ErrorKind::Format && error.message().contains(words), "{error}");
    }
}

#[test]
fn small_files_that_claim_much_are_refused() {
    let copies = ["copy i0+500000 > o0+500000"; 5].join(";");
    for (plan, words) in [
        (plan("custom", [u32::MAX, 1], &["nop"]), "chunks"),
        (plan("custom", [500_000; 2], &[&copies]), "reads and writes"),
        (plan("custom", [1, 1], &["copy i0 > o0 0/4000000000"]), "chunks"),
        (plan("custom", [1, 1], &["copy i0 > o0 0/999983; copy i0 > s0 0/999979"]), "search"),
    ] {
        let error = verify(&plan.to_string(), None).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(
            error.message().contains("too large") && error.message().contains(words),
            "{error}"
        );
    }
    let error = verify(&"{".repeat(5 << 20), None).unwrap_err();
    assert!(error.message().contains("objects"), "{error}");
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            (0..).zip(items).for_each(|(nth, it)| pointers(it, format!("{at}/{nth}"), all));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| pointers(it, format!("{at}/{key}"), all));
        }
        _ => {}
    }
    all.push(at);
}

fn damage(value: &mut Value, rng: &mut Rng) {
    let words = "i o s memory port switch none nop barrier signal wait rlxwait put pws pwsf get flush \
                 copy re res rre rres cpkt upkt ppkt rppkt repkt recspkt pipeline sem_acquire LL \
                 allreduce reducescatter alltoall broadcast reduce gather scatter custom";
    let extremes = [-1, 64, i32::MAX.into(), u32::MAX.into(), i64::MAX];
    match value {
        Value::Number(_) if rng.u8(..8) == 0 => *value = json!(rng.choice(extremes)),
        Value::Number(_) => *value = json!(rng.u8(..4)),
        Value::String(_) => *value = json!(rng.choice(Vec::from_iter(words.split(' ')))),
        Value::Bool(flag) => *flag = !*flag,
        Value::Array(items) if !items.is_empty() => {
            let (one, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
            match rng.u8(..3) {
                0 => drop(items.remove(one)),
                1 => items.insert(one, items[other].clone()),
                _ => items.swap(one, other),
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let key = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            fields.remove(&key);
        }
        _ => *value = Value::Null,
    }
}

/// Nothing panics, every report can be drawn, and the rounds reach each kind of verdict.
#[test]
fn fuzz() {
    let rounds = std::env::var("RINGSMITH_FUZZ_ROUNDS").map_or(2000, |it| it.parse().unwrap());
    let seeds = [by_packets(), by_port(), by_pipeline(), by_group()].map(|plan| {
        let mut all = Vec::new();
        pointers(&plan, String::new(), &mut all);
        (plan, all)
    });
    let mut verdicts = [0; 4];
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let (plan, places) = &seeds[rng.usize(..seeds.len())];
        let mut plan = plan.clone();
        for _ in 0..rng.usize(1..4) {
            let wanted = rng.choice(["/ops", "/ops", "_chunks", ""]).unwrap();
            let place = rng.choice(Vec::from_iter(places.iter().filter(|it| it.contains(wanted))));
            plan.pointer_mut(place.unwrap()).into_iter().for_each(|it| damage(it, &mut rng));
        }
        let mut bytes = plan.to_string().into_bytes();
        match (rng.u8(..16), rng.usize(..bytes.len())) {
            (0, at) => bytes.truncate(at),
            (1, at) => bytes[at] = rng.u8(..),
            _ => {}
        }
        let text = String::from_utf8_lossy(&bytes);
        let verdict = std::panic::catch_unwind(|| verify(&text, None));
        let Ok(report) = verdict.unwrap_or_else(|_| panic!("seed {seed}: {text}")) else {
            verdicts[3] += 1;
            continue;
        };
        let remarks = report.faults.iter().map(|fault| &fault.remark).chain(&report.doubts);
        let awaited = report.operations.iter().flat_map(|op| &op.after);
        let mut named = remarks.flat_map(|it| &it.operations).chain(awaited).chain(&report.order);
        assert!(named.all(|&op| op < report.operations.len()), "seed {seed}");
        verdicts[if report.faults.is_empty() { report.doubts.len().min(1) } else { 2 }] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > rounds / 200), "{verdicts:?}");
}
