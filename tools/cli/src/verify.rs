//! `ringsmith verify`

use std::io::Write;

use ringsmith::Plan;
use serde_json::json;

use crate::algo::{ALGO_HELP, Overrides};
use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(required = true, value_name = "ALGO", help = ALGO_HELP)]
    algos: Vec<String>,
    /// Print one JSON line for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
}

pub(crate) fn verify(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let mut worst = None;
    for algo in &arguments.algos {
        let verdict = arguments.overrides.load(algo);
        if let Err(failure) = &verdict {
            failure.report();
            worst = worst.max(Some(failure.status));
        }
        let written = if arguments.json {
            write_json(algo, &verdict, out)
        } else {
            write_text(algo, &verdict, out)
        };
        // A reader that has gone must not turn a faulty plan into a success.
        if let Err(failure) = written.map_err(Failure::from) {
            failure.report();
            worst = worst.max(Some(failure.status));
        }
    }
    worst.map_or(Ok(()), |status| {
        Err(Failure { status, messages: Vec::new(), findings: Vec::new() })
    })
}

fn write_text(
    algo: &str,
    verdict: &Result<Plan, Failure>,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    match verdict {
        Ok(plan) => {
            writeln!(out, "{algo}: ok ({plan}; FIFO chunks needed: {})", plan.fifo_chunks())
        }
        Err(Failure { findings, .. }) => {
            writeln!(out, "{algo}: refused")?;
            findings.iter().try_for_each(|finding| writeln!(out, "  {}: {finding}", finding.kind()))
        }
    }
}

fn write_json(
    algo: &str,
    verdict: &Result<Plan, Failure>,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    let findings: Vec<_> = match verdict {
        Ok(_) => Vec::new(),
        // What stopped short of the verifier has no better kind.
        Err(Failure { findings, messages, .. }) if findings.is_empty() => messages
            .iter()
            .map(|message| json!({"kind": "structure", "message": message}))
            .collect(),
        Err(Failure { findings, .. }) => findings
            .iter()
            .map(|f| json!({"kind": f.kind().name(), "message": f.to_string()}))
            .collect(),
    };
    let fifo_chunks = verdict.as_ref().ok().map(Plan::fifo_chunks);
    let line = json!({"file": algo, "ok": verdict.is_ok(), "findings": findings, "fifo_chunks": fifo_chunks});
    writeln!(out, "{line}")
}
