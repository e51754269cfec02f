//! The JSON Schema against what is really written and read.

use std::collections::BTreeSet;

use ringsmith::{Collective, Plan, algorithms};
use serde_json::{Value, json};

fn schema() -> impl Fn(&Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    let schema = serde_json::from_str(include_str!("../../../docs/plan.schema.json")).unwrap();
    compiler.add_resource("plan.schema.json", schema).unwrap();
    let index = compiler.compile("plan.schema.json", &mut schemas).unwrap();
    move |plan| schemas.validate(plan, index).map_err(|error| format!("{error:#}"))
}

fn value(plan: &Plan) -> Value {
    serde_json::from_str(&plan.to_json()).unwrap()
}

#[test]
fn whatever_is_written_meets_the_schema() -> Result<(), ringsmith::Error> {
    let mut plans = Vec::new();
    for algorithm in algorithms::ALL {
        plans.push(algorithm.with(4).instances(2).compile()?);
    }
    plans.push(Plan::builder("rooted", Collective::Broadcast, 2).in_place(true).root(1).compile(
        |p| {
            p.input(1, 0).copy_to(p.output(0, 0));
        },
    )?);
    plans.push(Plan::builder("custom", Collective::Custom, 2).shares(1, 2).compile(|p| {
        p.require(p.output(1, 1), [p.input(0, 0)]);
        p.input(0, 0).copy_to(p.output(1, 1));
    })?);
    let labels = r#""ranks_per_node":2,"min_bytes":1,"max_bytes":9,"tags":{"a":1},"ranks":"#;
    plans.push(Plan::from_json(&plans[plans.len() - 1].to_json().replace(r#""ranks":"#, labels))?);

    let (check, mut ops) = (schema(), BTreeSet::new());
    for plan in &plans {
        assert_eq!(check(&value(plan)), Ok(()), "{plan}");
        let json = plan.to_json();
        ops.extend(
            json.split(r#""op":""#).skip(1).map(|rest| rest.split('"').next().map(str::to_owned)),
        );
    }
    assert_eq!(ops.len(), 8, "{ops:?}");
    Ok(())
}

#[test]
fn the_schema_and_the_reader_refuse_the_same_forms() {
    let (check, plan) = (schema(), value(algorithms::allreduce_ring::plan(2).unwrap()));
    let step = "/ranks/0/blocks/0/steps/0";
    let changes = [
        ("", "version", json!(3)),
        ("", "version", json!(1)),
        ("", "rounding", json!("never")),
        ("", "rounding", json!(null)),
        ("", "colour", json!("red")),
        ("", "collective", json!("broadcast")),
        ("", "collective", json!("custom")),
        ("", "root", json!(0)),
        ("", "instances", json!(257)),
        ("/ranks/0", "scratch", json!(1 << 21)),
        ("/ranks/0/blocks/0", "channel", json!(1 << 16)),
        (step, "op", json!("recv")),
        (step, "op", json!("teleport")),
        (step, "dst", json!(["output", 0])),
        (step, "src", json!([["heap", 0]])),
        (step, "count", json!(0)),
        (step, "after", json!([[0]])),
    ];
    for (parent, key, new) in changes {
        let mut plan = plan.clone();
        plan.pointer_mut(parent).unwrap()[key] = new;
        assert!(check(&plan).is_err() && Plan::from_json(&plan.to_string()).is_err(), "{plan}");
    }
}
