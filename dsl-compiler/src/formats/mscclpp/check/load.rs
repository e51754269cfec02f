//! Turns a document into a program, leaving out each operation that is faulty or cannot be judged.

use std::borrow::Cow;

use super::decode::{self, Decoded, NAMES, Refusal, Scope};
use super::document::{Document, Op, Windows};
use super::limits::{MAX_OPERATIONS, at_most};
use super::program::{Program, Step};
use super::report::{Block, Move, Operation, Position, Report, Space};
use super::{settings, tables};
use crate::site::Site;
use crate::text::Text;
use crate::{Error, FindingKind};

const MAX_OPERATIONS_IN_BLOCK: usize = 64;

struct Loader<'a> {
    text: Text<'a>,
    report: &'a mut Report,
    /// Of the first pipeline.
    windows: Option<Windows>,
    is_whole: bool,
}

/// Also gives the windows of its pipelines.
pub(super) fn load(
    document: &Document<'_>,
    text: Text<'_>,
    report: &mut Report,
) -> Result<(Program, Option<Windows>), Error> {
    let written = document.gpus.iter().flat_map(|gpu| &gpu.threadblocks);
    let operations = written.clone().flat_map(|block| &block.ops).map(|op| 1 + op.ops.len());
    at_most("blocks and operations", written.count() + operations.sum::<usize>(), MAX_OPERATIONS)?;
    let layout = settings::layout(document, report)?;
    let (gpu_tables, counters) = tables::connect(document);
    report.cells = (0..layout.ranks()).map(|rank| layout.cells(rank)).collect();
    // What is wrong with the settings would be said again of every operation.
    let is_laid_out = report.faults.is_empty();
    let is_whole = is_laid_out && report.doubts.is_empty();
    let mut loader = Loader { text, report, windows: None, is_whole };
    let mut blocks = Vec::new();
    for ((rank, gpu), of_gpu) in (0..).zip(&document.gpus).zip(&gpu_tables) {
        let missing = tables::missing_peer(gpu, layout.ranks());
        if let Some(peer) = missing {
            let message = format!("rank {rank} refers to rank {peer}, which the plan lacks");
            loader.report.fault(FindingKind::Structure, &[], message);
        }
        for (id, block) in (0..).zip(&gpu.threadblocks) {
            let size: usize = block.ops.iter().map(|op| 1 + op.ops.len()).sum();
            let tables = match block.id.0 {
                other if other != id => Err(format!("has the id {other}, and not its position")),
                _ if size > MAX_OPERATIONS_IN_BLOCK => Err(format!(
                    "has {size} operations, and the executor takes {MAX_OPERATIONS_IN_BLOCK}"
                )),
                _ => tables::of_block(block, gpu, of_gpu),
            };
            if let Err(problem) = &tables {
                let message = format!("rank {rank} block {id} {problem}");
                loader.report.fault(FindingKind::Structure, &[], message);
            }
            let tables = tables.ok().filter(|_| is_laid_out && missing.is_none());
            let scope = tables.as_ref().map(|tables| Scope {
                rank,
                layout: &layout,
                tables,
                semaphores: of_gpu.semaphores.clone(),
                threads: settings::threads(document),
            });
            blocks.push(loader.block(rank, id, &block.ops, scope.as_ref()));
        }
    }
    let Loader { windows, is_whole, .. } = loader;
    let is_whole = is_whole && report.faults.is_empty();
    Ok((Program { layout, blocks, counters, is_whole }, windows))
}

impl Loader<'_> {
    /// Without a scope, the operations are only listed.
    fn block(
        &mut self,
        rank: u32,
        id: u32,
        ops: &[Op<'_>],
        scope: Option<&Scope<'_>>,
    ) -> Vec<Step> {
        let (first, mut steps) = (self.report.operations.len(), Vec::new());
        for (index, op) in (0..).zip(ops) {
            let at = Position { rank, block: id, index, inner: None };
            let listed = self.list(op, at);
            if op.name != "pipeline" {
                self.add(op, listed, None, scope, &mut steps);
                continue;
            }
            let windows = self.pipeline(op).map_err(|refusal| self.refuse(listed, refusal)).ok();
            for (inner, op) in (0..).zip(&op.ops) {
                let repeated = self.list(op, Position { inner: Some(inner), ..at });
                self.add(
                    op,
                    repeated,
                    Some(listed),
                    scope.filter(|_| windows.is_some()),
                    &mut steps,
                );
            }
        }
        self.report.blocks.push(Block {
            rank,
            id,
            operations: first..self.report.operations.len(),
        });
        steps
    }

    fn list(&mut self, op: &Op<'_>, at: Position) -> usize {
        let site = match op.name {
            Cow::Borrowed(name) => Text::site(self.text.offset_of(name)),
            Cow::Owned(_) => Site::Unknown,
        };
        let name = NAMES.iter().find(|&&name| name == op.name).map_or("unknown", |name| name);
        let (moves, after) = Default::default();
        self.report.operations.push(Operation { at, name, site, moves, after });
        self.report.operations.len() - 1
    }

    fn pipeline(&mut self, op: &Op<'_>) -> Result<(), Refusal> {
        let Some(windows) = op.iter_context.filter(|it| it.unit_size.0.min(it.num_chunks.0) > 0)
        else {
            let problem = "needs an `iter_context` whose two numbers are above 0";
            return Err(Refusal::Fault(FindingKind::Structure, problem.into()));
        };
        if *self.windows.get_or_insert(windows) != windows {
            return Err(Refusal::Doubt(
                "its `iter_context` is not that of the first pipeline".into(),
            ));
        }
        Ok(())
    }

    fn add(
        &mut self,
        op: &Op<'_>,
        id: usize,
        pipeline: Option<usize>,
        scope: Option<&Scope<'_>>,
        steps: &mut Vec<Step>,
    ) {
        let Some(scope) = scope else { return };
        match decode::decode(op, scope).and_then(|it| self.admit(it, pipeline.is_some())) {
            Ok(Decoded { actions, moves, warnings, .. }) => {
                steps.extend(actions.into_iter().map(|action| Step { op: id, pipeline, action }));
                self.report.operations[id].moves = moves;
                warnings.into_iter().for_each(|warning| self.report.warn(warning));
            }
            Err(refusal) => self.refuse(id, refusal),
        }
    }

    /// Refuses what would put a word in different windows for different operations.
    fn admit(&self, decoded: Decoded, is_repeated: bool) -> Result<Decoded, Refusal> {
        let Some(windows) = self.windows.filter(|_| is_repeated) else { return Ok(decoded) };
        let chunks = windows.num_chunks.0;
        let is_tiled = |it: &Move| {
            let mut places = it.from.iter().chain(&it.to);
            (it.count, it.slice) == (chunks, None)
                && places.all(|at| at.space != Space::Packets && at.index.is_multiple_of(chunks))
        };
        if !decoded.moves.iter().all(is_tiled) {
            return Err(Refusal::Doubt(
                "in a pipeline, operands must be plain and unsliced, of `num_chunks` chunks, and \
                 at a multiple of that"
                    .into(),
            ));
        }
        Ok(decoded)
    }

    fn refuse(&mut self, op: usize, refusal: Refusal) {
        self.is_whole = false;
        match refusal {
            Refusal::Fault(kind, problem) => {
                let message = format!("{} {problem}", self.report.name_of(op));
                self.report.fault(kind, &[op], message);
            }
            Refusal::Doubt(reason) => self.report.doubt(&[op], reason),
        }
    }
}
