//! `ringsmith verify`

pub(crate) mod mscclpp;

use std::io::Write;

use clap::ValueHint;
use ringsmith::internal::mscclpp::is_plan;
use ringsmith::internal::{Objection, Severity};
use ringsmith::{Collective, Error, FindingKind, Import, Plan, Target};
use serde_json::json;

use crate::algo::{self, ALGO_HELP, Overrides};
use crate::dialect::Dialect;
use crate::failure::{Failure, Status, tell};
use crate::file::{File, without_quotation};

/// One cause usually makes many, which would push its diagnostic off the screen.
const MAX_FINDINGS_OF_A_KIND: usize = 3;

const EXAMPLES: &str = "\
Examples:
  ringsmith verify ring.rs
  ringsmith verify theirs.xml --dialect rccl --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[arg(required = true, value_name = "ALGO", value_hint = ValueHint::FilePath, help = ALGO_HELP)]
    algos: Vec<String>,
    /// Print one JSON line for each, with all its findings
    #[arg(long)]
    json: bool,
    /// Also judge it for this loader: an XML file as it is, and anything else by its export
    #[arg(long)]
    dialect: Option<Dialect>,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Default)]
struct Verdict {
    /// Set if it is sound, whatever a loader makes of it.
    plan: Option<Plan>,
    /// What a sound MSCCL++ plan is.
    summary: Option<String>,
    failure: Option<Status>,
    /// Set if nothing is known to be wrong, but not all could be proved.
    is_unjudged: bool,
    /// Each with the name of its kind.
    findings: Vec<(&'static str, String)>,
    warnings: Vec<String>,
    hangs_above: Option<u64>,
}

pub(crate) fn verify(arguments: &Arguments, out: &mut dyn Write) -> Result<(), Failure> {
    let mut worst = None;
    for algo in &arguments.algos {
        let verdict = Verdict::of(algo, arguments);
        worst = worst.max(verdict.failure);
        let has_dialect = arguments.dialect.is_some();
        let written = match arguments.json {
            true => verdict.write_json(algo, has_dialect, out),
            false => verdict.write_text(algo, has_dialect, out),
        };
        // A reader that has gone must not turn a faulty plan into a success.
        if let Err(failure) = written.map_err(Failure::from) {
            failure.report();
            worst = worst.max(Some(failure.status));
        }
    }
    worst.map_or(Ok(()), |status| Err(Failure::silent(status)))
}

impl Verdict {
    /// Tells standard error what is wrong as it goes.
    fn of(algo: &str, arguments: &Arguments) -> Self {
        let mut verdict = Self::default();
        let (file, plan) = match algo::plan_file(algo) {
            Ok(Some(file)) if is_plan(&file.text) => {
                if let Err(failure) = verdict.judge_mscclpp(&file, arguments) {
                    verdict.fail(&failure);
                }
                return verdict;
            }
            Ok(file) => {
                let plan = arguments.overrides.load_from(algo, file.as_ref());
                (file, plan)
            }
            Err(failure) => (None, Err(failure)),
        };
        verdict.plan = plan.map_err(|failure| verdict.fail(&failure)).ok();
        let promises_nothing = |plan: &Plan| {
            plan.collective() == Collective::Custom && plan.postcondition().is_empty()
        };
        // Those of the compiler have been told, at their lines.
        let compiled = verdict.plan.iter().flat_map(Plan::warnings).map(ToString::to_string);
        verdict.warnings = compiled.collect();
        if verdict.plan.as_ref().is_some_and(promises_nothing) {
            let warning = "the file does not say what it computes, so its result is unchecked";
            tell(format_args!("warning: {algo}: {warning}"));
            verdict.warnings.push(warning.to_owned());
        }
        if let Some(dialect) = arguments.dialect
            && let Err(error) = verdict.judge_for(dialect.into(), file.as_ref())
        {
            verdict.fail(&arguments.overrides.explain(algo, file.as_ref(), error));
        }
        verdict
    }

    /// Returns what kept the file from the verifier.
    fn judge_mscclpp(&mut self, file: &File, arguments: &Arguments) -> Result<(), Failure> {
        if arguments.dialect.is_some() {
            let message = "`--dialect` is for MSCCL's loaders, which do not read MSCCL++ plans";
            return Err(Failure::unusable(message).about(&file.name));
        }
        let report = mscclpp::judge(file, &arguments.overrides)?;
        match mscclpp::outcome(&report, file) {
            Ok(()) => self.summary = Some(mscclpp::summary(&report)),
            Err(failure) => {
                failure.report();
                self.failure = Some(failure.status);
                self.is_unjudged = report.faults.is_empty();
            }
        }
        let findings = mscclpp::findings(&report);
        self.findings.extend(findings.map(|(kind, remark, _)| (kind, remark.message.clone())));
        self.warnings = report.warnings;
        self.warnings.iter().for_each(|it| tell(format_args!("warning: {}: {it}", file.name)));
        Ok(())
    }

    fn fail(&mut self, failure: &Failure) {
        failure.report();
        self.failure = self.failure.max(Some(failure.status));
        self.findings
            .extend(failure.findings.iter().map(|found| (found.kind().name(), found.to_string())));
        if failure.findings.is_empty() {
            // What stopped short of the verifier has no better kind.
            let messages = failure.messages.iter().map(|message| without_quotation(message));
            self.findings.extend(messages.map(|message| (FindingKind::Structure.name(), message)));
        }
    }

    /// Returns the error of an export that fails.
    fn judge_for(&mut self, target: Target, file: Option<&File>) -> Result<(), Error> {
        if let Some(file) = file
            && let Some(review) = Import::new(&file.text).review(target, self.plan.as_ref())
        {
            self.hangs_above = review.hangs_above;
            review.objections.into_iter().for_each(|objection| self.object(file, objection));
        } else if let Some(plan) = &self.plan {
            let xml = plan.export(target).fixed_root().file()?;
            xml.notes().iter().for_each(|note| tell(format_args!("warning: {note}")));
            self.warnings.extend_from_slice(xml.notes());
            self.hangs_above = xml.hangs_above();
        }
        Ok(())
    }

    fn object(&mut self, file: &File, objection: Objection) {
        let Objection { severity, mut message, site, repeats, .. } = objection;
        if repeats > 0 {
            message += &format!(" (and {repeats} more)");
        }
        let diagnostic = file.diagnostic(site, &message);
        let kind = match severity {
            Severity::Caution => {
                tell(format_args!("warning: {diagnostic}"));
                return self.warnings.push(message);
            }
            Severity::Hangs => FindingKind::Deadlock,
            Severity::Refused | Severity::Misread => FindingKind::Structure,
        };
        tell(format_args!("error: {diagnostic}"));
        self.failure = self.failure.max(Some(Status::Failed));
        self.findings.push((kind.name(), message));
    }

    fn write_text(
        &self,
        algo: &str,
        has_dialect: bool,
        out: &mut dyn Write,
    ) -> std::io::Result<()> {
        let word = match self.failure {
            Some(_) if self.is_unjudged => "cannot be judged",
            Some(_) => "refused",
            None => "ok",
        };
        if let Some(summary) = &self.summary {
            return writeln!(out, "{algo}: {word} ({summary})");
        }
        let Some(plan) = &self.plan else {
            writeln!(out, "{algo}: {word}")?;
            return self.write_findings(out);
        };
        let hang = match self.hangs_above {
            Some(0) => "; would hang there at every size".to_owned(),
            Some(bytes) => format!("; would hang there above {bytes} bytes"),
            None if has_dialect && self.failure.is_none() => "; never hangs there".to_owned(),
            None => String::new(),
        };
        writeln!(out, "{algo}: {word} ({plan}; FIFO chunks needed: {}{hang})", plan.fifo_chunks())?;
        self.write_findings(out)
    }

    fn write_findings(&self, out: &mut dyn Write) -> std::io::Result<()> {
        let mut listed = Vec::new();
        for (kind, message) in &self.findings {
            if listed.iter().filter(|&other| other == kind).count() < MAX_FINDINGS_OF_A_KIND {
                writeln!(out, "  {kind}: {}", message.lines().next().unwrap_or_default())?;
                listed.push(*kind);
            }
        }
        match self.findings.len() - listed.len() {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more, which `--json` lists"),
        }
    }

    fn write_json(
        &self,
        algo: &str,
        has_dialect: bool,
        out: &mut dyn Write,
    ) -> std::io::Result<()> {
        let findings = self.findings.iter();
        let findings = findings.map(|(kind, message)| json!({"kind": kind, "message": message}));
        let mut line = json!({
            "file": algo,
            "ok": self.failure.is_none(),
            "findings": Vec::from_iter(findings),
            "fifo_chunks": self.plan.as_ref().map(Plan::fifo_chunks),
            "warnings": self.warnings,
        });
        if has_dialect {
            line["hangs_above_bytes"] = json!(self.hangs_above);
        }
        writeln!(out, "{line}")
    }
}
