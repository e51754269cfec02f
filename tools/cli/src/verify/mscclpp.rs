//! MSCCL++ files, which are judged as they are and never become a `Plan`.

use ringsmith::internal::mscclpp::{self, Remark, Report};
use ringsmith::internal::{Choices, Site};

use crate::algo::Overrides;
use crate::failure::{Failure, Status};
use crate::file::File;

/// One cause usually makes many findings. `verify --json` has the rest.
const MAX_FINDINGS_QUOTED: usize = 4;
const MAX_OPERATIONS_QUOTED: usize = 8;
const UNJUDGED: &str = "unjudged";

pub(crate) fn judge(file: &File, overrides: &Overrides) -> Result<Report, Failure> {
    let report =
        mscclpp::verify(&file.text, overrides.root).map_err(|error| file.failure(error))?;
    let Choices { ranks_per_node, instances, protocol, max_blocks, arguments, .. } =
        overrides.choices();
    let fixed = if overrides.ranks.is_some_and(|ranks| ranks != report.cells.len()) {
        format!("the plan is for {} ranks, which `--ranks` cannot change", report.cells.len())
    } else if overrides.collective.is_some_and(|it| it.name() != report.collective) {
        "the file names another collective, which `--collective` cannot change".to_owned()
    } else if overrides.in_place && !report.in_place {
        "the plan is out of place only".to_owned()
    } else if ranks_per_node.or(instances).or(max_blocks).is_some()
        || protocol.is_some()
        || !arguments.is_empty()
    {
        "an MSCCL++ plan is judged as it is, and takes only `--root`".to_owned()
    } else {
        return Ok(report);
    };
    Err(Failure::unusable(fixed).about(&file.name))
}

/// Faults and then doubts, each with the name of its kind and any wrong output chunk.
pub(crate) fn findings(
    report: &Report,
) -> impl Iterator<Item = (&'static str, &Remark, Option<(u32, u32)>)> {
    let faults = report.faults.iter().map(|it| (it.kind.name(), &it.remark, it.output));
    faults.chain(report.doubts.iter().map(|remark| (UNJUDGED, remark, None)))
}

/// Fails unless the plan is proved.
pub(crate) fn outcome(report: &Report, file: &File) -> Result<(), Failure> {
    let status = match (report.faults.is_empty(), report.doubts.is_empty()) {
        (true, true) => return Ok(()),
        (true, false) => Status::Unusable,
        (false, _) => Status::Failed,
    };
    let quote = |(kind, remark, _): (_, &Remark, _)| {
        let site = |&op: &usize| report.operations[op].site;
        let first = remark.operations.first().map_or(Site::Unknown, site);
        let others = remark.operations.iter().take(MAX_OPERATIONS_QUOTED).skip(1);
        let others = others.map(|op| file.diagnostic(site(op), &report.name_of(*op)));
        let message = file.diagnostic(first, &format!("{kind}: {}", remark.message));
        Vec::from_iter([message].into_iter().chain(others)).join("\nnote: ")
    };
    let mut messages = Vec::from_iter(findings(report).take(MAX_FINDINGS_QUOTED).map(quote));
    if findings(report).count() > MAX_FINDINGS_QUOTED {
        messages.push(format!("{}: there are more findings than these", file.name));
    }
    Err(Failure { messages, ..Failure::silent(status) })
}

/// Of a proved plan, whose collective therefore has a known name.
pub(crate) fn summary(report: &Report) -> String {
    format!(
        "MSCCL++ {} {} on {} ranks{}; blocks: {}; operations: {}",
        if report.in_place { "in-place" } else { "out-of-place" },
        report.collective,
        report.cells.len(),
        report.root.map_or(String::new(), |root| format!(" with root {root}")),
        report.blocks.len(),
        report.operations.len(),
    )
}
