//! The methods of `Program` and `Chunk`.

use ringsmith_compiler::internal::{Recorder, Site};
use ringsmith_compiler::{Chunk, Error};

use super::value::Value;
use super::{Exit, Failure, Flow, Machine};
use crate::method::{ChunkMethod, ProgramMethod};
use crate::tree::SpanId;

impl Machine<'_> {
    pub(super) fn program_method(
        &mut self,
        method: ProgramMethod,
        [rank, at]: &[Value; 2],
        span: SpanId,
    ) -> Flow {
        let Some(recording) = &self.recording else { return Err(self.mistyped(span, "a number")) };
        let buffer = match method {
            ProgramMethod::Ranks => return Ok(Value::size(recording.shape.ranks())),
            ProgramMethod::Chunks => return Ok(Value::size(recording.shape.chunks())),
            ProgramMethod::InPlace => return Ok(Value::Bool(recording.shape.in_place())),
            ProgramMethod::Take(buffer) => buffer,
        };
        let (rank, (start, end)) = match (rank, at) {
            (&Value::Int(rank), &Value::Int(at)) => {
                (rank, (at as usize, Some((at as usize).saturating_add(1))))
            }
            (&Value::Int(rank), Value::Range(range)) => (rank, range.positions()),
            _ => return Err(self.mistyped(span, "a rank, and a `usize` or a range")),
        };
        self.record(span, |recorder, site| recorder.chunk(buffer, rank as usize, start, end, site))
    }

    pub(super) fn chunk_method(
        &mut self,
        method: ChunkMethod,
        receiver: &Value,
        other: &Value,
        span: SpanId,
    ) -> Flow {
        let (&Value::Chunk(receiver), &Value::Chunk(other)) = (receiver, other) else {
            return Err(self.mistyped(span, "chunks"));
        };
        self.record(span, |recorder, site| match method {
            ChunkMethod::CopyTo => recorder.copy(receiver, other, site),
            ChunkMethod::Reduce => recorder.reduce(receiver, other, site),
        })
    }

    fn record(
        &mut self,
        span: SpanId,
        operation: impl FnOnce(&mut Recorder, Site) -> Result<Chunk, Error>,
    ) -> Flow {
        if let Some(method) = self.unordered_by {
            let message = format!(
                "this runs in a closure under `{method}`, where Rust does not promise which calls \
                 happen or in what order: use a `for` loop, or `collect` first"
            );
            return Err(self.fail(span, message));
        }
        let Some(recording) = &mut self.recording else {
            return Err(self.mistyped(span, "a number"));
        };
        let site = Site::Evaluated(recording.sites);
        recording.sites += 1;
        let result = operation(&mut recording.recorder, site);
        if !self.watched.is_empty() {
            self.observe(site, span);
        }
        match result {
            Ok(chunk) => Ok(Value::Chunk(chunk)),
            Err(error) => Err(Exit::Fail(Box::new(Failure::Compiler(error)))),
        }
    }

    fn observe(&mut self, site: Site, span: SpanId) {
        for index in 0..self.watched.len() {
            if self.watched[index].0 == site {
                self.watched[index].1 = Some(self.position(span, &self.activations));
            }
        }
    }
}
