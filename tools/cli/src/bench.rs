//! `ringsmith bench`: the table of nccl-tests.

use std::io::Write;

use ringsmith::internal::Shape;
use ringsmith::{Collective, Plan};
use ringsmith_runtime::internal::{Measurement, Problem, select};
use ringsmith_runtime::with_element_type;
use serde_json::json;

use crate::algo::{ALGO_HELP, Overrides};
use crate::backend::{self, Arithmetic, Backend};
use crate::failure::{Failure, Status, tell};
use crate::size;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// allreduce, allgather, reducescatter, alltoall, broadcast, reduce, gather, scatter or custom
    collective: Collective,
    #[arg(long, help = format!("{ALGO_HELP} [default: chosen for each size]"))]
    algo: Option<String>,
    /// The smallest size of a rank's larger buffer, in bytes; takes K, M and G
    #[arg(short = 'b', long, default_value = "8", value_parser = size::parse)]
    min_bytes: usize,
    /// The largest
    #[arg(short = 'e', long, default_value = "128M", value_parser = size::parse)]
    max_bytes: usize,
    /// The ratio of each size to the one before
    #[arg(short, long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    factor: u32,
    /// Calls in each of the five timings [default: enough for 20 ms]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    /// Where the ranks run
    #[arg(long, default_value = "host")]
    backend: Backend,
    /// Print one JSON line for each size
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    arithmetic: Arithmetic,
}

pub(crate) fn bench(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let Arguments { collective, ref overrides, arithmetic: Arithmetic { dtype, op }, .. } =
        *arguments;
    let unusable = |message: String| Failure::new(Status::Unusable, message);
    if arguments.min_bytes > arguments.max_bytes {
        return Err(unusable(format!("-b is {}, more than -e", arguments.min_bytes)));
    }
    let ranks = overrides
        .ranks
        .ok_or_else(|| unusable("give `--ranks`: all ranks run in this process".into()))?;
    let forced = arguments.algo.as_deref().map(|algo| overrides.load(algo)).transpose()?;
    if let Some(plan) = forced.as_ref().filter(|plan| plan.collective() != collective) {
        return Err(unusable(format!(
            "`{}` implements {}, not {collective}",
            plan.name(),
            plan.collective()
        )));
    }
    let mut group = arguments.backend.open(ranks)?;
    tell(format_args!(
        "{collective}, {dtype} {op}, {ranks} ranks on {}",
        backend::describe(&group)
    ));
    forced.iter().for_each(|plan| backend::note_substitutions(&group, plan));
    if !arguments.json {
        writeln!(
            out,
            "{:>12} {:>12} {:>12} {:>12} {:>6}  algorithm",
            "bytes", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong"
        )?;
    }

    let shares = match &forced {
        Some(plan) => plan.input_shares().max(plan.output_shares()),
        None => Shape::new(collective, ranks, 1, false)?.buffer_chunks(),
    };
    let bytes_per_count = shares * dtype.size();
    let next = |&bytes: &usize| bytes.max(1).checked_mul(arguments.factor as usize);
    let sizes = std::iter::successors(Some(arguments.min_bytes), next);
    let mut counts: Vec<_> = sizes
        .take_while(|&bytes| bytes <= arguments.max_bytes)
        .map(|bytes| (bytes / bytes_per_count).max(1))
        .collect();
    counts.dedup();
    let mut wrong = 0;
    for count in counts {
        let bytes = count * bytes_per_count;
        let plan = match &forced {
            Some(plan) => plan.clone(),
            None => select(group.machine(), collective, ranks, &overrides.choices(), bytes)?,
        };
        let calls = arguments.iterations.map(|calls| calls as usize);
        let measurement = with_element_type!(dtype, T => {
            group.measure(&plan, &Problem::<T>::new(&plan, count, op, 0)?, calls)
        })?;
        write_row(&plan, bytes, measurement, arguments.json, out)?;
        wrong += measurement.wrong;
    }
    match wrong {
        0 => Ok(()),
        _ => Err(Failure::new(Status::Failed, format!("{wrong} elements were wrong"))),
    }
}

fn write_row(
    plan: &Plan,
    bytes: usize,
    measurement: Measurement,
    as_json: bool,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    let Measurement { time, wrong } = measurement;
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
            "algorithm": name, "protocol": protocol, "instances": instances, "wrong": wrong,
        });
        return writeln!(out, "{row}");
    }
    writeln!(
        out,
        "{bytes:>12} {time_us:>12.2} {algbw:>12.2} {busbw:>12.2} {wrong:>6}  {name} ({protocol} x{instances})"
    )
}
