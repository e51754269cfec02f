//! The plans that `RINGSMITH_PLANS` names, and the report on those that never run.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use ringsmith_compiler::{DataType, Error};
use tracing::subscriber::NoSubscriber;

use super::explanation::Misfit;
use super::folder::{PlanFile, plan_files};
use super::{Collection, Description};
use crate::candidate::Facts;
use crate::fingerprint::fingerprint;
use crate::{Backend, Request};

/// Names a plan file, or a folder of them, that every communicator loads.
pub const PLANS_VARIABLE: &str = "RINGSMITH_PLANS";

/// A process's communicators share them, so a plan is verified once, and counts as used if any has run it.
static LOADED: Mutex<Weak<EnvironmentPlans>> = Mutex::new(Weak::new());

/// The plans that `RINGSMITH_PLANS` names.
pub struct EnvironmentPlans {
    path: PathBuf,
    pub(super) plans: Vec<WatchedPlan>,
    /// Only a process that has a rank 0 reports, or a job would say the same many times.
    reports: AtomicBool,
}

pub(super) struct WatchedPlan {
    pub(super) file: PlanFile,
    pub(super) has_run: AtomicBool,
    /// Why it was first passed over: on a communicator of its own size, and on any other.
    reasons: [OnceLock<String>; 2],
}

impl WatchedPlan {
    /// Keeps and logs the first `reason`, unless it has run.
    pub(super) fn note_passed_over(&self, ranks: usize, reason: impl FnOnce() -> String) {
        let PlanFile { description: Description { name, collective, .. }, plan, .. } = &self.file;
        if !self.has_run.load(Relaxed) {
            self.reasons[usize::from(plan.ranks() != ranks)].get_or_init(|| {
                let reason = reason();
                tracing::info!("a call of {collective} passes over `{name}`: {reason}");
                reason
            });
        }
    }
}

impl EnvironmentPlans {
    /// `None` if the variable is not set.
    pub fn load() -> Result<Option<Arc<Self>>, Error> {
        let Some(path) = std::env::var_os(PLANS_VARIABLE).filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = loaded.upgrade().filter(|known| known.path == path) {
            return Ok(Some(known));
        }
        let plans = Arc::new(Self::read(path.as_ref()).map_err(about_variable)?);
        *loaded = Arc::downgrade(&plans);
        Ok(Some(plans))
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let files = if path.is_dir() { plan_files(path)? } else { vec![path.to_owned()] };
        if files.is_empty() {
            return Err(Error::invalid(format!(
                "{}: it has no .json or .xml file",
                path.display()
            )));
        }
        let watch = |file: &PathBuf| {
            let (file, (has_run, reasons)) = (PlanFile::read(file)?, Default::default());
            tracing::info!(file = %file.path.display(), plan = %file.plan, "loaded a plan");
            Ok(WatchedPlan { file, has_run, reasons })
        };
        let plans = files.iter().map(watch).collect::<Result<_, Error>>()?;
        Ok(Self { path: path.to_owned(), plans, reports: false.into() })
    }

    /// Fails if they cannot all be in one collection.
    pub(crate) fn check<B: Backend>(&self) -> Result<(), Error> {
        let mut collection = Collection::<B>::new();
        let add = |plan: &WatchedPlan| collection.add_file(plan.file.clone());
        self.plans.iter().try_for_each(add).map_err(about_variable)
    }

    /// Adds each to `collection`, unless that has an algorithm of its name.
    pub(super) fn add_to<B: Backend>(&self, collection: &mut Collection<B>) {
        for WatchedPlan { file, .. } in &self.plans {
            // `check` has found no other way to fail.
            let _ = collection.add_file(file.clone());
        }
    }

    /// Equal on ranks that will choose alike.
    pub fn fingerprint(&self) -> u64 {
        let mut all = String::new();
        for WatchedPlan { file: PlanFile { description, plan, .. }, .. } in &self.plans {
            let _ = write!(all, "{description:?} {}", plan.fingerprint());
        }
        fingerprint(all)
    }

    /// Whether some call could fit one of them on so many ranks, and so many on each host if that is known.
    /// Here and in [`fit`](Self::fit), a plan that says nothing of hosts is for one host.
    pub fn suit(&self, ranks: usize, ranks_per_node: Option<usize>) -> bool {
        self.any_fits(ranks, |description| {
            let own = Request::new(description.collective, 0, DataType::U8, ranks);
            let ranks_per_node = ranks_per_node.or(description.ranks_per_node).unwrap_or(ranks);
            let request = Request { ranks_per_node, ..own };
            Some(Misfit::of_job(description, &request).or(Misfit::of_hosts(description, &request)))
        })
    }

    /// Whether one of them fits a call on GPUs. It goes only by what is equal on all ranks.
    pub fn fit(&self, request: &Request<'_>) -> bool {
        let request = request.knowing(Facts { in_place: None, registered: false });
        self.any_fits(request.ranks, |description| {
            (description.collective == request.collective).then(|| {
                Misfit::of(description, &request).or(Misfit::of_hosts(description, &request))
            })
        })
    }

    /// `misfit` gives `None` for a plan that is not concerned. The reasons are kept for the report.
    fn any_fits<'a>(
        &'a self,
        ranks: usize,
        misfit: impl Fn(&'a Description) -> Option<Option<Misfit<'a>>>,
    ) -> bool {
        self.plans.iter().any(|plan| match misfit(&plan.file.description) {
            Some(Some(misfit)) => {
                plan.note_passed_over(ranks, || misfit.to_string());
                false
            }
            concerned => concerned.is_some(),
        })
    }

    /// Has this process say, when it drops them, which have never run.
    pub fn report_at_the_end(&self) {
        self.reports.store(true, Relaxed);
    }
}

impl Drop for EnvironmentPlans {
    fn drop(&mut self) {
        let unused =
            self.plans.iter().filter(|it| self.reports.load(Relaxed) && !it.has_run.load(Relaxed));
        for WatchedPlan { file, reasons, .. } in unused {
            let no_call = format!("no call of {} was made", file.description.collective);
            let reason = reasons.iter().find_map(OnceLock::get).unwrap_or(&no_call);
            let message = format!("{PLANS_VARIABLE}: {} never ran: {reason}", file.path.display());
            // Whoever sets the variable cannot add a log to the program.
            match tracing::dispatcher::get_default(|it| it.is::<NoSubscriber>()) {
                true => drop(writeln!(std::io::stderr(), "ringsmith: {message}")),
                false => tracing::warn!("{message}"),
            }
        }
    }
}

fn about_variable(error: Error) -> Error {
    Error::new(error.kind(), format!("{PLANS_VARIABLE}: {error}"))
}
