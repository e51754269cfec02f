//! The methods of `Program` and `Chunk`.

use std::rc::Rc;

use ringsmith_compiler::internal::{Buffer, Recorder, Region, Setup, Site};
use ringsmith_compiler::{Chunk, Error};

use super::value::{List, Range, Value};
use super::{Exit, Failure, Flow, Machine};
use crate::int::IntType;
use crate::method::{ChunkMethod, ProgramMethod};
use crate::tree::{Expr, SpanId};

/// A transfer inside a routine takes about as long as this many evaluation steps.
const STEPS_PER_ROUTINE_CHUNK: usize = 4;

impl<'t> Machine<'t> {
    pub(super) fn program_method(
        &mut self,
        method: ProgramMethod,
        arguments: &'t [Expr],
        span: SpanId,
    ) -> Flow {
        use ProgramMethod::*;
        let Some(setup) = self.setup else { return Err(self.mistyped(span, "a number")) };
        Ok(match (method, arguments) {
            (Take(buffer), [rank, at]) => {
                let (rank, (start, end)) = (self.int(rank)? as usize, self.positions(at)?);
                match buffer {
                    // Taking scratch makes room for it.
                    Buffer::Scratch => self.effect(span)?,
                    Buffer::Input | Buffer::Output => self.on_time(span)?,
                }
                Value::Chunk(
                    self.record(span, |to, site| to.chunk(buffer, rank, start, end, site))?,
                )
            }
            (Ranks, _) => Value::size(setup.shape.ranks()),
            (Chunks, _) => Value::size(setup.shape.chunks()),
            (Root, _) => Value::size(setup.shape.root().index()),
            (InPlace, _) => Value::Bool(setup.shape.in_place()),
            (RanksPerNode, _) => Value::size(setup.ranks_per_node()),
            (Nodes, _) => Value::size(setup.nodes()),
            (Next, [rank]) => Value::size(setup.ahead(self.number(rank)?, 1)),
            (Prev, [rank]) => Value::size(setup.behind(self.number(rank)?, 1)),
            (Ahead, [rank, by]) => Value::size(setup.ahead(self.number(rank)?, self.number(by)?)),
            (Behind, [rank, by]) => Value::size(setup.behind(self.number(rank)?, self.number(by)?)),
            _ => return self.rarer_program_method(method, setup, arguments, span),
        })
    }

    /// Apart, to keep the common methods' stack frame small.
    fn rarer_program_method(
        &mut self,
        method: ProgramMethod,
        setup: &Setup,
        arguments: &'t [Expr],
        span: SpanId,
    ) -> Flow {
        use ProgramMethod::*;
        match (method, arguments) {
            (Node, [node]) => {
                let node = self.number(node)?;
                let ranks = self.record(span, |to, site| to.node(node, site))?;
                let (start, end) = (Some(ranks.start as i128), Some(ranks.end as i128));
                let range = Range { start, end, inclusive: false, ty: IntType::USIZE };
                Ok(Value::Range(Rc::new(range)))
            }
            (Rail, [rail]) => {
                let rail = self.number(rail)?;
                self.reserve(setup.nodes(), span)?;
                let ranks = self.record(span, |to, site| to.rail(rail, site))?;
                let ranks = self.iterate(Value::list(ranks.map(Value::size).collect()), span)?;
                Ok(Value::Iter(Rc::new(ranks)))
            }
            (NamedScratch, [name, rank, at]) => {
                let Value::Text(name) = self.eval(name)? else {
                    return Err(self.mistyped(name.span, "a name"));
                };
                let (rank, (start, end)) = (self.number(rank)?, self.positions(at)?);
                self.change(name.len(), span, |to, site| {
                    to.named_scratch(&name, rank, start, end, site).map(Value::Chunk)
                })
            }
            (NewScratch, [rank, length]) => {
                let (rank, length) = (self.number(rank)?, self.number(length)?);
                self.change(1, span, |to, site| {
                    to.new_scratch(rank, length, site).map(Value::Chunk)
                })
            }
            (RingReduceScatter | RingAllGather, [members]) => {
                let members = self.chunks(members, span)?;
                let routine = match method {
                    RingReduceScatter => Recorder::ring_reduce_scatter,
                    _ => Recorder::ring_all_gather,
                };
                let cost = STEPS_PER_ROUTINE_CHUNK * total_length(&members);
                self.change(cost, span, |to, site| {
                    routine(to, &members, site).map(|()| Value::Unit)
                })
            }
            (Require, [output, inputs]) => {
                let (output, inputs) = (self.chunk(output)?, self.chunks(inputs, span)?);
                self.change(total_length(&inputs), span, |to, site| {
                    to.require(output, &inputs, site).map(|()| Value::Unit)
                })
            }
            (Link | OneWayLink, [a, b]) => {
                let (a, b) = (self.number(a)?, self.number(b)?);
                self.change(1, span, |to, site| {
                    to.link(a, b, site)?;
                    if let Link = method {
                        to.link(b, a, site)?;
                    }
                    Ok(Value::Unit)
                })
            }
            (OnChannel, [value, part]) => self.within(Recorder::enter_channel, value, part, span),
            (WithInstances, [value, part]) => {
                self.within(Recorder::enter_instances, value, part, span)
            }
            _ => Err(self.mistyped(span, "other arguments")),
        }
    }

    fn within(
        &mut self,
        enter: fn(&mut Recorder, usize, Site) -> Result<Region, Error>,
        value: &'t Expr,
        part: &'t Expr,
        span: SpanId,
    ) -> Flow {
        let (value, part) = (self.number(value)?, self.eval(part)?);
        let outer = self.record(span, |to, site| enter(to, value, site))?;
        let result = self.invoke(&part, &mut [], span)?;
        self.record(span, |to, _| {
            to.leave(outer);
            Ok(result)
        })
    }

    pub(super) fn chunk_method(
        &mut self,
        method: ChunkMethod,
        this: Chunk,
        arguments: &'t [Expr],
        span: SpanId,
    ) -> Flow {
        use ChunkMethod::*;
        let handle = match (method, arguments) {
            (CopyTo, [other]) => {
                let other = self.chunk(other)?;
                self.change(this.len(), span, |to, site| to.copy(this, other, site))?
            }
            (Reduce, [other]) => {
                let other = self.chunk(other)?;
                self.change(this.len(), span, |to, site| to.reduce(this, other, site))?
            }
            (Rank, _) => return Ok(Value::size(this.rank())),
            (Index, _) => return Ok(Value::size(this.index())),
            (Len, _) => return Ok(Value::size(this.len())),
            (Slice, [at]) => {
                let (start, end) = self.positions(at)?;
                self.record(span, |_, site| this.try_slice(start, end, site))?
            }
            (Split, [parts]) => {
                let parts = self.number(parts)?;
                self.reserve(parts.min(this.len()), span)?;
                let parts = self.record(span, |_, site| this.try_split(parts, site))?;
                return Ok(Value::list(parts.into_iter().map(Value::Chunk).collect()));
            }
            (Join, [next]) => {
                let next = self.chunk(next)?;
                self.on_time(span)?;
                self.spend((this.len() + next.len()) / 4, span)?;
                self.record(span, |to, site| to.join(this, next, site))?
            }
            (OnChannel, [channel]) => {
                let channel = self.number(channel)?;
                self.record(span, |_, site| this.try_on_channel(channel, site))?
            }
            (InBlock, [block]) => {
                let block = self.number(block)?;
                self.record(span, |_, site| this.try_in_block(block, site))?
            }
            _ => return Err(self.mistyped(span, "other arguments")),
        };
        Ok(Value::Chunk(handle))
    }

    fn number(&mut self, expr: &'t Expr) -> Flow<usize> {
        Ok(self.int(expr)? as usize)
    }

    pub(super) fn chunk(&mut self, expr: &'t Expr) -> Flow<Chunk> {
        match self.eval(expr) {
            Ok(Value::Chunk(chunk)) => Ok(chunk),
            Ok(_) => Err(self.mistyped(expr.span, "a chunk")),
            Err(exit) => Err(exit),
        }
    }

    fn chunks(&mut self, expr: &'t Expr, span: SpanId) -> Flow<Vec<Chunk>> {
        let (items, mut list) = (self.eval(expr)?, List::new(Vec::new()));
        let items = self.iterate(items, span)?;
        self.drain_into(&mut list, items, span)?;
        let chunks = list.iter().map(|item| match item {
            Value::Chunk(chunk) => Ok(*chunk),
            _ => Err(self.mistyped(expr.span, "chunks")),
        });
        chunks.collect()
    }

    /// The first chunk, and one past the last unless the range is open.
    fn positions(&mut self, at: &'t Expr) -> Flow<(usize, Option<usize>)> {
        match self.eval(at) {
            Ok(Value::Int(at)) => Ok((at as usize, Some((at as usize).saturating_add(1)))),
            Ok(Value::Range(range)) => Ok(range.positions()),
            Ok(_) => Err(self.mistyped(at.span, "a `usize`, or a range that is not yet advanced")),
            Err(exit) => Err(exit),
        }
    }

    /// Records a call that adds to the program, and takes about as long as `cost` steps.
    fn change<T>(
        &mut self,
        cost: usize,
        span: SpanId,
        call: impl FnOnce(&mut Recorder, Site) -> Result<T, Error>,
    ) -> Flow<T> {
        self.effect(span)?;
        self.spend(cost, span)?;
        self.record(span, call)
    }

    fn record<T>(
        &mut self,
        span: SpanId,
        call: impl FnOnce(&mut Recorder, Site) -> Result<T, Error>,
    ) -> Flow<T> {
        let site = Site::Evaluated(self.sites);
        self.sites += 1;
        if self.is_watching {
            self.observe(site, span);
        }
        let Some(recorder) = &mut self.recorder else {
            return Err(self.mistyped(span, "a number"));
        };
        match call(recorder, site) {
            Ok(result) => Ok(result),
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

fn total_length(chunks: &[Chunk]) -> usize {
    chunks.iter().map(|chunk| chunk.len()).sum()
}
