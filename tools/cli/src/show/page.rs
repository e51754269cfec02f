//! The page: a fixed document, and the plan as JSON for its script. `assets/model.js` has the types.

use ringsmith::internal::{Buffer, Outline, OutlineBlock, OutlineFinding, Rank};
use serde::Serialize;
use serde_json::{Value, json};

use super::graph::{Graph, LaneId, Node, StepId, Times, Traffic};
use super::sources::Sources;

const SCRIPT: &str = concat!(
    include_str!("assets/model.js"),
    include_str!("assets/journey.js"),
    include_str!("assets/drawing.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/grid.js"),
    include_str!("assets/panels.js"),
    include_str!("assets/main.js"),
);

#[derive(Serialize)]
struct Data<'a> {
    about: Value,
    lanes: Vec<Lane>,
    steps: Vec<Step<'a>>,
    order: &'a [StepId],
    times: &'a Times,
    links: Vec<Link>,
    findings: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Lane {
    rank: u32,
    block: u32,
    channel: u32,
    recv_from: Option<u32>,
    send_to: Option<u32>,
}

/// There may be many, so what is usually empty is left out.
#[derive(Serialize)]
struct Step<'a> {
    lane: LaneId,
    op: &'static str,
    count: u32,
    reads: Vec<(usize, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writes: Option<(usize, u32)>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    after: &'a [StepId],
    #[serde(skip_serializing_if = "Option::is_none")]
    sender: Option<StepId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

#[derive(Serialize)]
struct Link {
    from: u32,
    to: u32,
    #[serde(flatten)]
    traffic: Traffic,
}

pub(super) fn write(
    outline: &Outline,
    graph: &Graph<'_>,
    times: &Times,
    sources: &Sources,
    machine: &str,
) -> String {
    let link = |((Rank(from), Rank(to)), traffic)| Link { from, to, traffic };
    let data = Data {
        about: about(outline),
        lanes: outline.blocks.iter().map(lane).collect(),
        steps: graph.nodes.iter().map(|node| step(node, sources)).collect(),
        order: &graph.order,
        times,
        links: graph.traffic().into_iter().map(link).collect(),
        findings: outline.findings.iter().map(|found| finding(found, graph)).collect(),
    };
    document(&data, machine)
}

pub(super) fn document(data: &impl Serialize, machine: &str) -> String {
    let data = serde_json::to_string(data).expect("strings, numbers and lists always serialise");
    format!(
        include_str!("assets/page.html"),
        style = include_str!("assets/page.css"),
        // Only `<` can end a script element, and in JSON it only occurs within strings.
        data = data.replace('<', "\\u003c"),
        machine = machine,
        script = SCRIPT,
    )
}

fn about(outline: &Outline) -> Value {
    let shape = outline.shape;
    let cells = outline.cells.iter().map(|buffers| buffers.clone().map(|c| [c.start, c.len()]));
    json!({
        "name": outline.name,
        "collective": shape.collective().name(),
        "root": shape.collective().is_rooted().then_some(shape.root().0),
        "inPlace": shape.in_place(),
        "protocol": outline.protocol.name(),
        "instances": outline.instances,
        "ranksPerNode": outline.ranks_per_node,
        "chunks": [shape.input_chunks(), shape.output_chunks()],
        "cells": Vec::from_iter(cells),
    })
}

fn lane(block: &OutlineBlock) -> Lane {
    Lane {
        rank: block.rank.0,
        block: block.id.0,
        channel: block.channel.0,
        recv_from: block.recv_from.map(|peer| peer.0),
        send_to: block.send_to.map(|peer| peer.0),
    }
}

fn step<'a>(node: &'a Node<'_>, sources: &Sources) -> Step<'a> {
    let step = node.step;
    let slot = |(buffer, index): (Buffer, u32)| (buffer as usize, index);
    Step {
        lane: node.lane,
        op: match (step.receives, step.reads.len(), step.writes.is_some(), step.sends) {
            (true, 0, _, false) => "r",
            (true, 0, _, true) => "rcs",
            (true, _, false, _) => "rrs",
            (true, _, true, false) => "rrc",
            (true, _, true, true) => "rrcs",
            (false, _, _, true) => "s",
            (false, 1, _, false) => "cpy",
            (false, _, _, false) => "re",
        },
        count: step.count,
        reads: step.reads.iter().copied().map(slot).collect(),
        writes: step.writes.map(slot),
        after: &node.after,
        sender: node.sender,
        source: sources.of(step.site),
    }
}

fn finding(finding: &OutlineFinding, graph: &Graph<'_>) -> Value {
    let steps = finding.steps.iter().filter_map(|&(rank, at)| graph.step(rank, at));
    let lanes = finding.blocks.iter().filter_map(|&(rank, block)| graph.lane(rank, block));
    json!({
        "kind": finding.kind.name(),
        "message": finding.message,
        "steps": Vec::from_iter(steps),
        "lanes": Vec::from_iter(lanes),
        "output": finding.output.map(|(Rank(rank), chunk)| [rank, chunk]),
    })
}
