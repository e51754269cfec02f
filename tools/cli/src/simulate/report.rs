//! One simulation, for a person or as JSON.

use std::io::{self, Write};

use ringsmith_plot::size_label;
use ringsmith_topology::{Bounds, CriticalPath, LinkUse, Simulation, Span};
use serde_json::{Value, json};

use super::Candidate;
use crate::machine::Machine;

/// At each end of a longer critical path.
const STEPS_LISTED: usize = 8;

pub(super) fn json(candidate: &Candidate, bytes: usize, simulation: &Simulation) -> Value {
    let (plan, bounds, path) =
        (&candidate.plan, simulation.bounds, simulation.critical_path(false));
    let link = |LinkUse { name, bytes, busy_us, .. }| json!({"name": name, "bytes": bytes as u64, "busy_us": busy_us});
    json!({
        "algorithm": plan.name(),
        "lowering": candidate.lowering.name(),
        "protocol": plan.protocol().name(),
        "instances": plan.instances(),
        "ranks": plan.ranks(),
        "bytes": bytes,
        "time_us": simulation.time_us,
        "lower_bound_us": bounds.lower_us(),
        "latency_bound_us": bounds.latency_us,
        "bandwidth_bound_us": bounds.bandwidth_us,
        "tiles": simulation.tiles(),
        "tiles_run": simulation.tiles_run(),
        "busiest_link": simulation.busiest_link().map(link),
        "critical_path": {
            "steps": path.spans.len(),
            "overhead_us": path.overhead_us,
            "latency_us": path.latency_us,
            "copying_us": path.copying_us,
            "contention_us": path.contention_us,
        },
    })
}

pub(super) fn write(
    out: &mut dyn Write,
    candidate: &Candidate,
    machine: &Machine,
    bytes: usize,
    simulation: &Simulation,
) -> io::Result<()> {
    let (time_us, Bounds { latency_us, bandwidth_us }) = (simulation.time_us, simulation.bounds);
    let Candidate { plan, lowering, .. } = candidate;
    writeln!(out, "{plan}")?;
    writeln!(out, "{} on {}, lowered to {lowering}\n", size_label(bytes), machine.describe(plan))?;
    writeln!(out, "Time             {time_us:12.2} µs")?;
    for (name, bound_us) in [("Latency bound", latency_us), ("Bandwidth bound", bandwidth_us)] {
        write!(out, "{name:<16} {bound_us:12.2} µs")?;
        if bound_us > 0.0 {
            write!(out, "   the time is {:.2}× this", time_us / bound_us)?;
        }
        writeln!(out)?;
    }
    if let Some(LinkUse { name, bytes, busy_us, .. }) = simulation.busiest_link() {
        let share = 100.0 * busy_us / time_us;
        writeln!(
            out,
            "Busiest link     {busy_us:12.2} µs   {name}: {bytes} bytes, {share:.0}% of the time"
        )?;
    }
    let (tiles, run) = (simulation.tiles(), simulation.tiles_run());
    write!(
        out,
        "Tiles            {tiles:12}      of up to {}",
        size_label(simulation.tile_bytes())
    )?;
    if run < tiles {
        write!(out, "; extrapolated from {run}, which the path below goes through")?;
    }
    writeln!(out, "\n")?;
    write_path(out, &simulation.critical_path(false))
}

fn write_path(out: &mut dyn Write, path: &CriticalPath) -> io::Result<()> {
    let parts = [
        ("Overheads", path.overhead_us, "of the call, its steps and their signals"),
        ("Latency", path.latency_us, "of data, signals and credits"),
        ("Copying", path.copying_us, "at the speed of one block or core"),
        ("Contention", path.contention_us, "for links, memory and cores"),
    ];
    let total_us = parts.iter().map(|part| part.1).sum::<f64>().max(f64::MIN_POSITIVE);
    writeln!(out, "Critical path    {:12}      steps", path.spans.len())?;
    for (name, time_us, what) in parts {
        writeln!(
            out,
            "  {name:<14} {time_us:12.2} µs   {:3.0}%  {what}",
            100.0 * time_us / total_us
        )?;
    }
    writeln!(out, "\n  {:>12} {:>12} {:>6}  Step", "From (µs)", "To (µs)", "Tile")?;
    let left_out = STEPS_LISTED..path.spans.len().saturating_sub(STEPS_LISTED);
    for (nth, Span { place, tile, times_us: [start, end] }) in path.spans.iter().enumerate() {
        if !left_out.contains(&nth) || left_out.len() == 1 {
            writeln!(out, "  {start:12.2} {end:12.2} {tile:6}  {place}")?;
        } else if nth == left_out.start {
            writeln!(out, "  {:34}… {} more steps", "", left_out.len())?;
        }
    }
    Ok(())
}
