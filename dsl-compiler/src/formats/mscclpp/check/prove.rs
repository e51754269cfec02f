//! Takes a program through every check that needs a run, for each way in which its chunks are cut.

use super::calls::Calls;
use super::cuts::cuttings;
use super::document::Windows;
use super::limits::Budget;
use super::program::Program;
use super::report::Report;
use super::results::Expected;
use super::run::{Trace, run};
use super::{deadlock, pipelines, results};
use crate::{Error, FindingKind};

/// Returns whether the program ran to its end in a way that can be trusted.
pub(super) fn prove(
    program: &Program,
    windows: Option<Windows>,
    mut expected: Expected<'_>,
    report: &mut Report,
) -> Result<bool, Error> {
    let (mut budget, mut calls) = (Budget::default(), Calls::default());
    let (known_faults, known_doubts) = (report.faults.len(), report.doubts.len());
    for cutting in cuttings(&program.layout, report, &mut budget)? {
        let mut trace = run(program, &cutting, budget, report)?;
        if !program.is_whole {
            report.doubts.truncate(known_doubts);
        } else if report.doubts.is_empty() && trace.ends.is_empty() {
            deadlock::explain(program, &cutting, &trace, report);
        }
        // Such a plan is run so that it can be drawn, but what that finds may not be real.
        if !program.is_whole || !report.doubts.is_empty() {
            report.faults.truncate(known_faults);
            draw_the_rest(report);
            return Ok(false);
        }
        let has_ended = !trace.ends.is_empty();
        if has_ended {
            // Calls are alike only if the counters balance.
            if known_faults == 0 {
                calls.add(&program.layout, &trace, report)?;
            }
            check_call(program, windows, expected, &mut trace, report)?;
        }
        if let Some(bytes) = cutting.chunk_bytes {
            for fault in &mut report.faults[known_faults..] {
                fault.remark.message += &format!(" (with chunks of {bytes} bytes)");
            }
        }
        (budget, expected.root) = (trace.graph.budget, report.root.or(expected.root));
        if !has_ended {
            return Ok(false);
        } else if report.faults.len() + report.doubts.len() > 0 {
            break;
        }
    }
    calls.check(&program.layout, &mut budget, report)?;
    Ok(true)
}

fn check_call(
    program: &Program,
    windows: Option<Windows>,
    expected: Expected<'_>,
    trace: &mut Trace<'_>,
    report: &mut Report,
) -> Result<(), Error> {
    // After a race, the values are those of one schedule only.
    if report.faults.iter().all(|fault| fault.kind != FindingKind::Race) {
        results::check(&program.layout, expected, trace, report)?;
    }
    windows.map_or(Ok(()), |windows| pipelines::check(program, windows, trace, report))
}

/// Nothing was shown never to finish, so nothing is drawn that way.
fn draw_the_rest(report: &mut Report) {
    let mut is_listed = vec![false; report.operations.len()];
    report.order.iter().for_each(|&op| is_listed[op] = true);
    report.order.extend((0..is_listed.len()).filter(|&op| !is_listed[op]));
}
