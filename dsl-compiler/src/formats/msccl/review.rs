//! Everything that one loader would hold against a file.

use super::dialect::Dialect;
use super::import::Reduces;
use super::objection::{Objection, Objections, Severity};
use super::read::read;
use super::{early_signal, loader, sizes, syntax};
use crate::Plan;
use crate::formats::choices::Choices;
use crate::text::Text;

/// How a loader would take a file.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// The rules that it breaks.
    pub objections: Vec<Objection>,
    /// The message size, in the loader's terms, above which the plan can hang its FIFOs.
    pub hangs_above: Option<u64>,
}

/// `plan` is the file's, if it is sound. A file that cannot be read has nothing to review.
pub(in crate::formats) fn review(text: Text<'_>, plan: Option<&Plan>, dialect: Dialect) -> Review {
    let (collective, in_place) = plan.map(|plan| (plan.collective(), plan.in_place())).unzip();
    let Ok(mut document) = read(text, Choices { collective, in_place, root: None }) else {
        return Review::default();
    };
    let mut objections = Objections::default();
    syntax::check(text, dialect, &mut objections);
    loader::check(&document, dialect, &mut objections);

    // The plan may have been given another protocol since.
    let shape = plan.map(|plan| plan.draft().shape).filter(|_| document.put_in_order().is_ok());
    let Some(Ok(draft)) = shape.map(|shape| document.draft(shape, Reduces::Joined)) else {
        return Review { objections: objections.0, hangs_above: None };
    };
    let copy = document.gpus.iter().find_map(|gpu| gpu.copies.first());
    if let Some(copy) = copy.filter(|_| Plan::verify(draft.clone()).is_err()) {
        objections.add(Severity::Misread, "copy", copy.site, || {
            format!("{dialect} skips a `copy` element: write it as a `cpy` step")
        });
    }
    if let Some(site) = early_signal::exposed_send(&draft, dialect) {
        objections.add(Severity::Misread, "early signal", site, || {
            format!(
                "under LL, {dialect} lets this send signal before it has read its source, \
                 which a step that waits for it overwrites"
            )
        });
    }
    let algo = &document.algo;
    let hangs_above = sizes::hangs_above(&draft, algo.loop_chunks, dialect);
    if let Some(bytes) = hangs_above.filter(|bytes| bytes < algo.sizes(dialect).end()) {
        objections.add(Severity::Hangs, sizes::HANG, algo.site, || match bytes {
            0 => sizes::always_hangs(&draft, dialect),
            _ => {
                format!("{dialect} hangs on messages above {bytes} bytes, which `maxBytes` allows")
            }
        });
    }
    Review { objections: objections.0, hangs_above }
}
