//! The rows that `bench` prints, for a person or as JSON.

use std::io::Write;

use ringsmith::{Collective, Lowering, Plan};
use ringsmith_measure::Measurement;
use serde_json::json;

pub(super) fn write_heading(out: &mut dyn Write) -> std::io::Result<()> {
    writeln!(
        out,
        "{:>12} {:>12} {:>12} {:>12} {:>6}  algorithm",
        "bytes", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong"
    )
}

pub(super) fn write_row(
    plan: &Plan,
    bytes: usize,
    measurement: Measurement,
    as_json: bool,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    let Measurement { time, wrong, lowering } = measurement;
    let time_us = time.as_secs_f64() * 1e6;
    let algbw = bytes as f64 / time_us / 1e3;
    // What each rank must send at the least, for each byte of the buffer.
    let others = (plan.ranks() - 1) as f64 / plan.ranks() as f64;
    let busbw = algbw
        * match plan.collective() {
            Collective::AllReduce => 2.0 * others,
            Collective::Broadcast | Collective::Reduce | Collective::Custom => 1.0,
            _ => others,
        };
    let (name, protocol, instances) = (plan.name(), plan.protocol().name(), plan.instances());
    if as_json {
        let row = json!({
            "bytes": bytes, "time_us": time_us, "algbw_gbs": algbw, "busbw_gbs": busbw,
            "algorithm": name, "protocol": protocol, "instances": instances,
            "lowering": lowering.name(), "wrong": wrong,
        });
        return writeln!(out, "{row}");
    }
    let how = if lowering == Lowering::Fifo { protocol } else { lowering.name() };
    writeln!(
        out,
        "{bytes:>12} {time_us:>12.2} {algbw:>12.2} {busbw:>12.2} {wrong:>6}  {name} ({how} x{instances})"
    )
}
