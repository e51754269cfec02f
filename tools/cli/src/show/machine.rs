//! A picture of the topology, with each link's load.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fmt::Write;

use quick_xml::escape::escape;
use ringsmith_topology::{LinkUse, Simulation, Vertex, VertexKind};

/// Past so many, nothing could be told apart.
const MAX_LINKS: usize = 2048;
const LISTED: usize = 8;
/// In the picture's own units: the radius of a rank, and the room that it has on its node's circle.
const DOT: f64 = 11.0;
const SPACING: f64 = 44.0;

type Point = [f64; 2];

/// A section of the page. It is empty if the plan crosses no link, or there are too many to draw.
pub(super) fn section(simulation: &Simulation) -> String {
    let Some(mut links) = simulation.links().filter(|it| (1..=MAX_LINKS).contains(&it.len()))
    else {
        return String::new();
    };
    // The busiest are drawn last, over the others.
    links.sort_by(|one, other| one.busy_us.total_cmp(&other.busy_us));
    let (places, reach) = lay_out(&links);
    let share = |link: &LinkUse| link.busy_us / simulation.time_us.max(f64::MIN_POSITIVE);
    let words = |link: &LinkUse| {
        format!(
            "{}: {:.0}% busy, {} bytes at {} GB/s",
            escape(&link.name),
            100.0 * share(link),
            link.bytes,
            (link.bandwidth * 1e3).round() / 1e3
        )
    };
    let mut svg = String::new();
    for link in &links {
        let [[x1, y1], [x2, y2]] = link.ends.each_ref().map(|end| places[end]);
        // Each direction bends to its own right, so that the two do not hide each other.
        let (x, y) = ((x1 + x2) / 2.0 - 0.1 * (y2 - y1), (y1 + y2) / 2.0 + 0.1 * (x2 - x1));
        let _ = write!(
            svg,
            "<path d=\"M{x1:.1} {y1:.1}Q{x:.1} {y:.1} {x2:.1} {y2:.1}\" style=\"--load:{:.2}\"><title>{}</title></path>",
            share(link),
            words(link)
        );
    }
    for (Vertex { kind, name, .. }, [x, y]) in &places {
        let name = escape(name);
        let _ = match kind {
            VertexKind::Rank(_) => write!(
                svg,
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{DOT}\"/><text x=\"{x:.1}\" y=\"{y:.1}\">{name}</text>"
            ),
            _ => write!(
                svg,
                "<rect x=\"{:.1}\" y=\"{:.1}\" width=\"12\" height=\"12\" rx=\"{}\"><title>{name}</title></rect>",
                x - 6.0,
                y - 6.0,
                if *kind == VertexKind::Nic { 6 } else { 1 }
            ),
        };
    }
    let busiest = String::from_iter(
        links.iter().rev().take(LISTED).map(|it| format!("<li>{}</li>", words(it))),
    );
    format!(
        "  <section id=\"machine\">\n    <h2>Links of the topology</h2>\n    <figure><svg viewBox=\"{0:.0} {0:.0} {1:.0} {1:.0}\" role=\"img\" aria-label=\"The topology\">{svg}</svg>\
         <figcaption>A busier link is thicker and redder. Squares are switches, and dots are NICs.</figcaption></figure>\n    <ol>{busiest}</ol>\n  </section>\n",
        -reach,
        2.0 * reach
    )
}

/// Nodes stand in a circle round the network. Each has its ranks in a circle round its switches, and its NICs outside.
/// Also returns how far the picture reaches from its middle.
fn lay_out(links: &[LinkUse]) -> (BTreeMap<&Vertex, Point>, f64) {
    let mut places =
        BTreeMap::from_iter(links.iter().flat_map(|link| &link.ends).map(|it| (it, [0.0; 2])));
    let vertices = Vec::from_iter(places.keys().copied().filter(|it| it.node.is_some()));
    let nodes = Vec::from_iter(vertices.chunk_by(|one, next| one.node == next.node));
    let circle = |count: usize, spacing: f64| match count {
        ..=1 => 0.0,
        _ => spacing / 2.0 / (TAU / 2.0 / count as f64).sin(),
    };
    let on_circle = |[x, y]: Point, radius: f64, at: usize, count: usize| {
        let (sin, cos) = (TAU * at as f64 / count as f64).sin_cos();
        [x + radius * sin, y - radius * cos]
    };
    let radius = circle(nodes.iter().map(|node| node.len()).max().unwrap_or(0).max(6), SPACING);
    let outer = 1.3 * radius + 2.0 * DOT;
    let orbit = circle(nodes.len(), 2.0 * outer + if nodes.len() == 2 { SPACING } else { 0.0 });
    for (number, node) in nodes.iter().enumerate() {
        let middle = on_circle([0.0; 2], orbit, number, nodes.len());
        let rings = node.chunk_by(|one, next| {
            std::mem::discriminant(&one.kind) == std::mem::discriminant(&next.kind)
        });
        for ring in rings {
            let radius = match ring[0].kind {
                VertexKind::Rank(_) => radius,
                VertexKind::Nic => 1.3 * radius,
                _ if ring.len() == 1 => 0.0,
                _ => 0.5 * radius,
            };
            for (at, &vertex) in ring.iter().enumerate() {
                places.insert(vertex, on_circle(middle, radius, at, ring.len()));
            }
        }
    }
    (places, orbit + outer)
}
