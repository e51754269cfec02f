//! `ringsmith status`

use std::io::Write;

use ringsmith_runtime::internal::{CallStatus, RankStatus, Status, WaitStatus};
use serde_json::{Value, json};

use crate::failure::Failure;

/// Of a communicator's ranks and of its last calls, in text.
const MOST_RANKS: usize = 32;
const MOST_CALLS: usize = 5;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ringsmith status\n  ringsmith status --json | jq .waiting_for"
)]
pub(crate) struct Arguments {
    /// Print one JSON object for each communicator
    #[arg(long)]
    json: bool,
}

pub(crate) fn status(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let all = Status::of_running_jobs()?;
    if all.is_empty() && !arguments.json {
        writeln!(out, "You have no job running on this host.")?;
    }
    for (number, status) in all.iter().enumerate() {
        match arguments.json {
            true => writeln!(out, "{}", to_json(status))?,
            false => write!(out, "{}{}", if number > 0 { "\n" } else { "" }, to_text(status))?,
        }
    }
    Ok(())
}

fn to_json(status: &Status) -> Value {
    let call = |call: &CallStatus| json!({"number": call.number, "call": call.description, "seconds_ago": call.age.as_secs_f64()});
    let rank = |rank: &RankStatus| {
        json!({
            "rank": rank.rank,
            "job_rank": rank.job_rank,
            "process": rank.process,
            "collectives_made": rank.collectives_made,
            "has_left": rank.has_left,
            "awaits": rank.awaits,
            "awaits_elsewhere": rank.awaits_elsewhere,
            "last_calls": Vec::from_iter(rank.last_calls.iter().map(call)),
        })
    };
    let mut line = json!({
        "job": format!("{:08x}", status.job),
        "communicator": format!("{:08x}", status.communicator),
        "backend": status.backend,
        "ranks": status.ranks,
        "hosts": status.hosts,
        "ranks_here": Vec::from_iter(status.ranks_here.iter().map(rank)),
    });
    if let Some(failure) = &status.failure {
        line["failure"] = failure.to_string().into();
    }
    if let Some(wait) = &status.wait {
        line["waiting_for"] = wait.waiting_for.clone().into();
        line["waiting"] = wait.waiting.clone().into();
        line["waiting_seconds"] = wait.waited.as_secs_f64().into();
        line["call"] = wait.call.as_ref().map(call).into();
    }
    line
}

fn to_text(status: &Status) -> String {
    let Status { job, communicator, backend, ranks, hosts, failure, wait, ranks_here } = status;
    let name = match job == communicator {
        true => format!("Job {job:08x}"),
        false => format!("Split {communicator:08x} of job {job:08x}"),
    };
    let across = if *hosts > 1 { format!(", across {hosts} hosts") } else { String::new() };
    let plural = if *ranks == 1 { "" } else { "s" };
    let mut lines = vec![format!("{name}: {ranks} rank{plural} on {backend}{across}")];
    lines.extend(failure.iter().map(|failure| format!("  It has failed: {failure}")));
    if let Some(WaitStatus { waiting_for, waiting, call, waited }) = wait {
        let (late, waiting) = (list(waiting_for), list(waiting));
        lines.push(format!("  Waiting for {late}, for {waited:.1?} so far: {waiting}"));
        lines.extend(call.iter().map(|call| format!("  In {}", describe(call))));
    }
    // If there is not room for all, those that hold the others up come first.
    let mut shown = Vec::from_iter(ranks_here);
    if let Some(wait) = wait.as_ref().filter(|_| shown.len() > MOST_RANKS) {
        shown.sort_by_key(|rank| !wait.waiting_for.contains(&rank.rank));
    }
    lines
        .extend(shown.iter().take(MOST_RANKS).map(|rank| describe_rank(rank, job != communicator)));
    if shown.len() > MOST_RANKS {
        lines.push(format!("  and {} more, which `--json` shows", shown.len() - MOST_RANKS));
    }
    let furthest = ranks_here.iter().min_by_key(|rank| std::cmp::Reverse(rank.collectives_made));
    if let Some(RankStatus { rank, last_calls, .. }) =
        furthest.filter(|it| !it.last_calls.is_empty())
    {
        lines.push(format!("  The last calls of rank {rank}:"));
        let last = &last_calls[last_calls.len().saturating_sub(MOST_CALLS)..];
        lines.extend(last.iter().map(|it| format!("    {:.1?} ago: {}", it.age, describe(it))));
    }
    // Algorithms' names and the reasons for failures are other programs' text.
    lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect()
}

fn describe_rank(status: &RankStatus, is_split: bool) -> String {
    let RankStatus { rank, job_rank, process, collectives_made, .. } = status;
    let state = match status.awaits_elsewhere {
        _ if status.has_left => "has left".to_owned(),
        _ if !status.awaits.is_empty() => format!("waits for {}", list(&status.awaits)),
        Some(other) => format!("waits on another communicator, for rank {other} of the job"),
        None => "is not waiting".to_owned(),
    };
    let last = status.last_calls.last();
    let last =
        last.map_or(String::new(), |call| format!("; its last call was {:.1?} ago", call.age));
    let in_job = if is_split { format!("rank {job_rank} of the job, ") } else { String::new() };
    format!(
        "  Rank {rank} ({in_job}process {process}, {collectives_made} collectives made) {state}{last}"
    )
}

fn describe(CallStatus { number, description, .. }: &CallStatus) -> String {
    number.map_or_else(|| description.clone(), |number| format!("#{number}, {description}"))
}

fn list(ranks: &[usize]) -> String {
    ringsmith_runtime::internal::list_ranks(ranks.iter().copied())
}
