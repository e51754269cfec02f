//! Writes a plan for a loader, and verifies what was written.

use std::borrow::Cow;

use super::dialect::{Dialect, MAX_COUNT};
use super::document::Kind;
use super::fit::{Attempt, Strictness, fit};
use super::import::Reduces;
use super::objection::Severity;
use super::{loader, read, write};
use crate::formats::{ExportedFile, reshape};
use crate::ir::{Draft, RankPlan, Step};
use crate::text::Text;
use crate::{Collective, Error, ErrorKind, Plan};

/// With fewer, the whole check is quick, and can name the step at fault.
const LARGE_PLAN_STEPS: usize = 1 << 18;

pub(crate) fn export(
    plan: &Plan,
    dialect: Dialect,
    strictness: Strictness,
) -> Result<ExportedFile, Error> {
    let mut draft = Cow::Borrowed(plan.draft());
    if strictness == Strictness::ReshapeOrRefuse {
        refuse_if_hopeless(&draft, dialect)?;
    }
    if draft.instances > 1 {
        draft = Cow::Owned(reshape::replicate(&draft)?);
    }
    if draft.all_steps().any(|step| step.count > MAX_COUNT) {
        draft = Cow::Owned(reshape::cut_long_steps(&draft, MAX_COUNT));
    }
    let Attempt { document, objections, hangs_above } = fit(&draft, dialect, strictness)?;
    let text = write::write(&document);
    drop(document);
    read_back(&text, &draft).map_err(|error| {
        let message =
            format!("the export of `{}` does not verify: {}", plan.name(), error.message());
        Error::new(ErrorKind::Unsupported, message)
    })?;
    let (notes, warnings): (Vec<_>, Vec<_>) =
        objections.0.into_iter().partition(|objection| objection.severity == Severity::Caution);
    let [notes, warnings] =
        [notes, warnings].map(|list| list.into_iter().map(|objection| objection.message).collect());
    Ok(ExportedFile { text, warnings, notes, hangs_above })
}

/// Writing out a large plan's instances takes much memory, and no reshaping makes its elements fewer.
fn refuse_if_hopeless(draft: &Draft, dialect: Dialect) -> Result<(), Error> {
    if draft.all_steps().count() * draft.instances < LARGE_PLAN_STEPS {
        return Ok(());
    }
    // RCCL takes a fused step only in parts.
    let parts = |step: &Step| {
        1 + usize::from(dialect == Dialect::Rccl && Kind::of(&step.action).is_fused())
    };
    let elements = |plan: &RankPlan| {
        plan.blocks.len() + plan.blocks.iter().flat_map(|it| &it.steps).map(parts).sum::<usize>()
    };
    let most = draft.ranks.iter().map(elements).max().unwrap_or(0);
    let most_blocks = draft.ranks.iter().map(|plan| plan.blocks.len()).max().unwrap_or(0);
    loader::check_size(
        dialect,
        draft.ranks.len(),
        [most_blocks, most].map(|it| it * draft.instances),
    )
}

fn read_back(text: &str, original: &Draft) -> Result<(), Error> {
    let mut document = read::read(Text::new(text)?, Default::default())?;
    document.put_in_order()?;
    let mut shape = document.shape(document.algo.in_place)?;
    if let Some(root) = document.algo.root {
        shape = shape.with_root(root.index())?;
    }
    // A file cannot say what a custom collective computes, or where its shares end.
    if shape.collective() == Collective::Custom {
        let (inputs, outputs) = (original.shape.input_shares(), original.shape.output_shares());
        let chunks = shape.input_chunks() / inputs;
        shape = shape.with_chunks(1)?.with_shares(inputs, outputs)?.with_chunks(chunks)?;
    }
    if shape != original.shape {
        return Err(Error::invalid("it describes another collective"));
    }
    let postcondition = original.postcondition.clone();
    let draft = Draft { postcondition, ..document.draft(shape, Reduces::Joined)? };
    drop(document);
    Plan::verify(draft).map(drop)
}
