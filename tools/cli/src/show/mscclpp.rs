//! The page's data for an MSCCL++ plan, whose steps are its operations.

use std::collections::BTreeMap;

use ringsmith::internal::mscclpp::{Move, Operation, Place, Remark, Report};
use serde::Serialize;
use serde_json::{Value, json};

use super::sources::Sources;
use crate::verify::mscclpp::findings;

#[derive(Serialize)]
pub(super) struct Data<'a> {
    about: Value,
    lanes: Vec<Value>,
    steps: Vec<Step<'a>>,
    order: &'a [usize],
    times: Value,
    links: Vec<Value>,
    findings: Vec<Value>,
}

#[derive(Serialize)]
struct Step<'a> {
    lane: usize,
    op: &'static str,
    position: String,
    moves: Vec<Value>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    after: &'a [usize],
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

pub(super) fn data<'a>(report: &'a Report, text: &str) -> Data<'a> {
    let sources = Sources::new(report.operations.iter().map(|op| op.site), text);
    let mut steps = Vec::new();
    for (lane, block) in report.blocks.iter().enumerate() {
        let operations = &report.operations[block.operations.clone()];
        steps.extend(operations.iter().map(|op| step(lane, op, &sources)));
    }
    let lane =
        |rank, block| json!({"rank": rank, "block": block, "recvFrom": null, "sendTo": null});
    let finding = |(kind, remark, output): (_, &Remark, _)| {
        let Remark { message, operations } = remark;
        json!({"kind": kind, "message": message, "steps": operations, "lanes": [], "output": output})
    };
    Data {
        about: about(report),
        lanes: report.blocks.iter().map(|block| lane(block.rank, block.id)).collect(),
        steps,
        order: &report.order,
        times: json!({"unit": "round", "spans": rounds(report), "critical": [], "facts": []}),
        links: links(report),
        findings: findings(report).map(finding).collect(),
    }
}

fn about(report: &Report) -> Value {
    let cells = report.cells.iter().map(|spaces| spaces.clone().map(|c| [c.start, c.len()]));
    json!({
        "name": report.name,
        "format": "MSCCL++",
        "collective": report.collective,
        "root": report.root,
        "inPlace": report.in_place,
        "protocol": report.protocol,
        "instances": 1,
        "ranksPerNode": null,
        "chunks": report.cells.first().map(|[input, output, ..]| [input.len(), output.len()]),
        "cells": Vec::from_iter(cells),
        "warnings": report.warnings,
    })
}

fn step<'a>(lane: usize, op: &'a Operation, sources: &Sources) -> Step<'a> {
    let places = |places: &[Place]| {
        Vec::from_iter(places.iter().map(|place| [place.rank, place.space as u32, place.index]))
    };
    let moved = |Move { from, to, count, slice }: &Move| json!({"from": places(from), "to": places(to), "count": count, "slice": slice});
    let inner = op.at.inner.map_or(String::new(), |inner| format!(".{inner}"));
    Step {
        lane,
        op: op.name,
        position: format!("{}{inner}", op.at.index),
        moves: op.moves.iter().map(moved).collect(),
        after: &op.after,
        source: sources.of(op.site),
    }
}

/// Every operation takes one round, as early as it can. Those that never finish follow what does.
fn rounds(report: &Report) -> Vec<[u32; 2]> {
    let mut ends = vec![0; report.operations.len()];
    for id in report.order.iter().copied().chain(0..ends.len()) {
        let Operation { at, after, .. } = &report.operations[id];
        let previous = (at.index > 0 || at.inner.is_some()).then(|| id - 1);
        if ends[id] == 0 {
            ends[id] = 1 + after.iter().chain(&previous).map(|&it| ends[it]).max().unwrap_or(0);
        }
    }
    ends.into_iter().map(|end| [end - 1, end]).collect()
}

/// The slices of a run count as one transfer, which the first of them makes.
fn links(report: &Report) -> Vec<Value> {
    let mut traffic = BTreeMap::<_, (usize, u64)>::new();
    for op in &report.operations {
        for it in op.moves.iter().filter(|it| it.slice.is_none_or(|(nth, _)| nth == 0)) {
            let read = it.from.iter().map(|place| (place.rank, op.at.rank));
            let written = it.to.iter().map(|place| (op.at.rank, place.rank));
            for link in read.chain(written).filter(|(from, to)| from != to) {
                let (transfers, chunks) = traffic.entry(link).or_default();
                (*transfers, *chunks) = (*transfers + 1, *chunks + u64::from(it.count));
            }
        }
    }
    let link = |((from, to), (transfers, chunks))| json!({"from": from, "to": to, "transfers": transfers, "chunks": chunks});
    traffic.into_iter().map(link).collect()
}
