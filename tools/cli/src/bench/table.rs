//! The rows that `bench` prints, for a person or as JSON.

use std::io::Write;

use ringsmith::{Collective, Lowering, Plan, Protocol};
use ringsmith_measure::Measurement;
use serde_json::json;

use crate::backend::Arithmetic;

/// What ran at one size, and how it did.
pub(super) struct Row {
    /// A send and a receive have none.
    pub(super) plan: Option<Plan>,
    pub(super) measurement: Measurement,
}

pub(super) fn write_heading(out: &mut dyn Write) -> std::io::Result<()> {
    writeln!(
        out,
        "{:>12} {:>12} {:>12} {:>12} {:>6}  algorithm",
        "bytes", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong"
    )
}

/// What each rank must send at the least, for each byte of the buffer.
fn bus_factor(plan: &Plan) -> f64 {
    let others = (plan.ranks() - 1) as f64 / plan.ranks() as f64;
    match plan.collective() {
        Collective::AllReduce => 2.0 * others,
        Collective::Broadcast | Collective::Reduce | Collective::Custom => 1.0,
        _ => others,
    }
}

impl Row {
    pub(super) fn write(
        &self,
        bytes: usize,
        Arithmetic { dtype, op }: Arithmetic,
        as_json: bool,
        out: &mut dyn Write,
    ) -> std::io::Result<()> {
        let (Measurement { time, wrong, lowering }, plan) = (self.measurement, self.plan.as_ref());
        let time_us = time.as_secs_f64() * 1e6;
        let algbw = bytes as f64 / time_us / 1e3;
        let busbw = algbw * plan.map_or(1.0, bus_factor);
        let (name, instances) =
            plan.map_or(("sendrecv", 1), |plan| (plan.name(), plan.instances()));
        let protocol = plan.map_or(Protocol::Simple, Plan::protocol).name();
        if as_json {
            let row = json!({
                "bytes": bytes, "time_us": time_us, "algbw_gbs": algbw, "busbw_gbs": busbw,
                "algorithm": name, "protocol": protocol, "instances": instances,
                "lowering": lowering.name(), "wrong": wrong, "dtype": dtype.name(), "op": op.name(),
            });
            return writeln!(out, "{row}");
        }
        let how = if lowering == Lowering::Fifo { protocol } else { lowering.name() };
        write!(out, "{bytes:>12} {time_us:>12.2} {algbw:>12.2} {busbw:>12.2} {wrong:>6}  {name}")?;
        if plan.is_some() { writeln!(out, " ({how} x{instances})") } else { writeln!(out) }
    }
}
