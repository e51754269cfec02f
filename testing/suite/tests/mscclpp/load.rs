//! Reads an MSCCL++ plan, and refuses whatever passes a limit of the executor, checked there or not.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// Of the smallest GPU that an export is meant for.
const MULTIPROCESSORS: usize = 80;

pub(crate) struct Loaded {
    pub(crate) gpus: Vec<Gpu>,
}

impl Loaded {
    pub(crate) fn sums(&self) -> impl Iterator<Item = (usize, &Sum)> {
        self.gpus.iter().enumerate().flat_map(|(rank, gpu)| {
            gpu.blocks.iter().flatten().flat_map(move |op| match op {
                Op::Sums(sums) => Vec::from_iter(sums.iter().map(|sum| (rank, sum))),
                Op::Proxy { copy, .. } => vec![(rank, copy)],
                _ => Vec::new(),
            })
        })
    }
}

pub(crate) struct Gpu {
    pub(crate) scratch_chunks: usize,
    pub(crate) semaphores: Vec<usize>,
    pub(crate) blocks: Vec<Vec<Op>>,
}

/// Something that one thread raises and another waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    /// One direction of the `nth` channel of its type between two ranks.
    Channel {
        port: bool,
        from: usize,
        to: usize,
        nth: usize,
    },
    Semaphore {
        rank: usize,
        id: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffer {
    Input,
    Output,
    Scratch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub(crate) rank: usize,
    pub(crate) buffer: Buffer,
    pub(crate) index: usize,
    pub(crate) size: usize,
}

/// Adds `from` left to right, and stores that in each of `to`.
#[derive(Debug)]
pub(crate) struct Sum {
    pub(crate) from: Vec<Range>,
    pub(crate) to: Vec<Range>,
    /// It covers only this one of `slices` parts of each range.
    pub(crate) slice: usize,
    pub(crate) slices: usize,
}

#[derive(Debug)]
pub(crate) enum Op {
    Barrier,
    /// Thread `i` alone raises the `i`th.
    Raise(Vec<Counter>),
    /// Thread `i` alone takes from the `i`th.
    Take(Vec<Counter>),
    /// The threads share the work of each in turn.
    Sums(Vec<Sum>),
    /// Thread 0 has the proxy copy and signal, and waits until it has.
    Proxy {
        copy: Sum,
        signal: Counter,
    },
}

fn number(value: &Value, key: &str) -> Result<usize> {
    Ok(value[key].as_u64().with_context(|| format!("no number `{key}`"))? as usize)
}

fn text<'a>(value: &'a Value, key: &str) -> Result<&'a str> {
    value[key].as_str().with_context(|| format!("no string `{key}`"))
}

fn list<'a>(value: &'a Value, key: &str, most: usize) -> Result<&'a [Value]> {
    let items = value[key].as_array().with_context(|| format!("no list `{key}`"))?;
    ensure!(items.len() <= most, "{} `{key}`, of at most {most}", items.len());
    Ok(items)
}

fn numbers(value: &Value, key: &str, most: usize) -> Result<Vec<usize>> {
    let item = |item: &Value| Ok(item.as_u64().context("not an id")? as usize);
    list(value, key, most)?.iter().map(item).collect()
}

fn is_port(name: &Value) -> Result<bool> {
    match name.as_str() {
        Some("memory") => Ok(false),
        Some("port") => Ok(true),
        _ => bail!("channel type {name}"),
    }
}

fn buffer(value: &Value) -> Result<Buffer> {
    Ok(match text(value, "type")? {
        "i" => Buffer::Input,
        "o" => Buffer::Output,
        "s" => Buffer::Scratch,
        other => bail!("buffer type {other}"),
    })
}

/// A GPU's `connected_to` entries of one type, end to end.
fn peers(gpu: &Value, port: bool) -> Result<Vec<usize>> {
    let mut peers = Vec::new();
    for channel in list(gpu, "channels", usize::MAX)? {
        if is_port(&channel["channel_type"])? == port {
            peers.extend(numbers(channel, "connected_to", usize::MAX)?);
        }
    }
    Ok(peers)
}

pub(crate) fn load(plan: &Value, ranks_per_node: usize) -> Result<Loaded> {
    text(plan, "name")?;
    ensure!(plan["inplace"].is_boolean(), "no `inplace`");
    ensure!(text(plan, "protocol")? != "LL", "packets are not modelled");
    for flag in ["reuse_resources", "use_double_scratch_buffer"] {
        ensure!(plan[flag] != true, "`{flag}` is not modelled");
    }
    ensure!(number(plan, "buffer_alignment").unwrap_or(16) == 16, "another alignment");
    ensure!(number(plan, "min_message_size").unwrap_or(0) <= i32::MAX as usize, "minimum wraps");
    let threads = number(plan, "num_threads_per_block").unwrap_or(1024);
    ensure!((32..=1024).contains(&threads), "{threads} threads");

    let gpus = list(plan, "gpus", usize::MAX)?;
    let measured = if text(plan, "collective")? == "allgather" { "output" } else { "input" };
    let largest_message = number(plan, "max_message_size").unwrap_or(usize::MAX);
    let mut loaded = Vec::new();
    for (rank, gpu) in gpus.iter().enumerate() {
        ensure!(number(gpu, "id")? == rank, "GPU {rank} has another id");
        let [input, output, scratch_chunks] =
            ["input_chunks", "output_chunks", "scratch_chunks"].map(|key| number(gpu, key));
        let (input, output, scratch_chunks) = (input?, output?, scratch_chunks?);
        ensure!(input > 0 && output > 0, "a division by zero");
        let largest_chunk = largest_message / number(gpu, &format!("{measured}_chunks"))?;
        let end = largest_chunk.saturating_mul(input.max(output).max(scratch_chunks));
        ensure!(end <= u32::MAX as usize, "offsets pass 32 bits");

        for port in [false, true] {
            let ours = peers(gpu, port)?;
            for &peer in &ours {
                let theirs = peers(gpus.get(peer).context("no such peer")?, port)?;
                let count = |peers: &[usize], of| peers.iter().filter(|&&p| p == of).count();
                ensure!(peer != rank && count(&ours, peer) == count(&theirs, rank), "unpaired");
                let same_node = peer / ranks_per_node == rank / ranks_per_node;
                ensure!(port || same_node, "a memory channel leaves its node");
            }
        }
        let semaphores = list(gpu, "semaphores", usize::MAX).unwrap_or_default();
        let semaphores: Vec<_> =
            semaphores.iter().map(|s| number(s, "init_value")).collect::<Result<_>>()?;
        let blocks = list(gpu, "threadblocks", MULTIPROCESSORS * (1024 / threads))?;
        ensure!(!blocks.is_empty(), "an empty grid");
        let block = |(id, block): (usize, &Value)| {
            ensure!(number(block, "id")? == id, "block {id} has another id");
            let scope = Scope::of(gpus, rank, ranks_per_node, block)?;
            let op = |op| scope.op(op).with_context(|| format!("rank {rank} block {id}: {op}"));
            list(block, "ops", 64)?.iter().map(op).collect()
        };
        let blocks = blocks.iter().enumerate().map(block).collect::<Result<_>>()?;
        loaded.push(Gpu { scratch_chunks, semaphores, blocks });
    }
    Ok(Loaded { gpus: loaded })
}

/// What the ids in a block's operations stand for. Pairs of lists are for memory and port.
struct Scope<'a> {
    gpus: &'a [Value],
    rank: usize,
    /// Each one's peer, and which of the channels to that peer it is.
    channels: [Vec<(usize, usize)>; 2],
    remote_buffers: [Vec<(usize, Buffer)>; 2],
}

impl<'a> Scope<'a> {
    fn of(gpus: &'a [Value], rank: usize, ranks_per_node: usize, block: &Value) -> Result<Self> {
        let (mut channels, mut remote_buffers) = ([vec![], vec![]], [vec![], vec![]]);
        for refs in list(block, "channels", usize::MAX)? {
            let port = is_port(&refs["channel_type"])?;
            let peers = peers(&gpus[rank], port)?;
            for id in numbers(refs, "channel_ids", usize::MAX)? {
                let peer = *peers.get(id).context("no such channel")?;
                let nth = peers[..id].iter().filter(|&&earlier| earlier == peer).count();
                channels[usize::from(port)].push((peer, nth));
            }
        }
        let declared = list(&gpus[rank], "remote_buffers", usize::MAX)?;
        for refs in list(block, "remote_buffer_refs", usize::MAX).unwrap_or_default() {
            let access = &refs["access_channel_type"];
            for id in numbers(refs, "remote_buffer_ids", usize::MAX)? {
                let remote = declared.get(id).context("no such remote buffer")?;
                ensure!(list(remote, "access_channel_types", 2)?.contains(access), "no access");
                let (owner, port) = (number(remote, "rank")?, is_port(access)?);
                let same_node = owner / ranks_per_node == rank / ranks_per_node;
                ensure!(port || same_node, "a buffer of another node is mapped");
                remote_buffers[usize::from(port)].push((owner, buffer(remote)?));
            }
        }
        ensure!(channels.iter().all(|of| of.len() <= 16), "over 16 channels in a block");
        ensure!(remote_buffers.iter().all(|of| of.len() <= 16), "over 16 buffers in a block");
        Ok(Self { gpus, rank, channels, remote_buffers })
    }

    fn op(&self, op: &Value) -> Result<Op> {
        let name = text(op, "name")?;
        match name {
            "nop" => return Ok(Op::Barrier),
            "signal" => return Ok(Op::Raise(self.counters(op, true)?)),
            "wait" => return Ok(Op::Take(self.counters(op, false)?)),
            "sem_release" => return Ok(Op::Raise(self.semaphores(op)?)),
            "sem_acquire" => return Ok(Op::Take(self.semaphores(op)?)),
            _ => {}
        }
        let ranges = |key| -> Result<Vec<_>> {
            list(op, key, 10)?.iter().map(|operand| self.range(op, operand)).collect()
        };
        let (from, to) = (ranges("src_buff")?, ranges("dst_buff")?);
        let first = *from.first().context("no source")?;
        ensure!(from.iter().chain(&to).all(|range| range.size == first.size), "sizes differ");
        let (slice, slices) = match &op["tbg_info"] {
            Value::Null => (0, 1),
            group => (number(group, "tb_id")?, number(group, "tbg_size")?),
        };
        ensure!(slice < slices, "no such slice");
        let sum = |from, to| Sum { from, to, slice, slices };
        let port = op["channel_type"] == "port";
        // The kernel takes an operand for local or remote by its position alone.
        let local = |ranges: &[Range]| ranges.iter().take_while(|at| at.rank == self.rank).count();
        let remote = |ranges: &[Range]| ranges.iter().filter(|at| at.rank != self.rank).count();
        let [sources, destinations] = [&from, &to].map(|ranges| (local(ranges), remote(ranges)));
        let counted = sources.0 + sources.1 + destinations.0 + destinations.1;
        ensure!(counted == from.len() + to.len(), "a local operand follows a remote one");
        match (name, port, sources, destinations) {
            ("copy", _, (1, 0), (1, 0))
            | ("re", _, (1.., 0), (1, 0))
            | ("res", false, (1.., 0), (1, _))
            | ("rre", false, (1, _), (1, 0))
            | ("rres", false, (1, _), (1, _)) => Ok(Op::Sums(vec![sum(from, to)])),
            ("put", false, (reads, 0), (0, writes)) if reads == writes => {
                ensure!(from.iter().all(|at| at.buffer == first.buffer), "a put has one buffer");
                let copies = from.into_iter().zip(to).map(|(from, to)| sum(vec![from], vec![to]));
                Ok(Op::Sums(copies.collect()))
            }
            ("pwsf", true, (1, 0), (0, 1)) => {
                ensure!(first.buffer == Buffer::Scratch, "a port misplaces input and output");
                let signal = *self.counters(op, true)?.first().context("no channel")?;
                Ok(Op::Proxy { copy: sum(from, to), signal })
            }
            ("get", ..) => bail!("a get swaps its offsets"),
            _ => bail!("no such operation on these operands"),
        }
    }

    fn counters(&self, op: &Value, outward: bool) -> Result<Vec<Counter>> {
        let port = is_port(&op["channel_type"])?;
        let counter = |id: usize| {
            let &(peer, nth) = self.channels[usize::from(port)].get(id).context("no channel")?;
            let (from, to) = if outward { (self.rank, peer) } else { (peer, self.rank) };
            Ok(Counter::Channel { port, from, to, nth })
        };
        numbers(op, "channel_ids", 8)?.into_iter().map(counter).collect()
    }

    fn semaphores(&self, op: &Value) -> Result<Vec<Counter>> {
        let declared = list(&self.gpus[self.rank], "semaphores", usize::MAX)?.len();
        let ids = numbers(op, "semaphore_ids", 16)?;
        ensure!(ids.iter().all(|&id| id < declared), "no such semaphore");
        Ok(ids.into_iter().map(|id| Counter::Semaphore { rank: self.rank, id }).collect())
    }

    fn range(&self, op: &Value, operand: &Value) -> Result<Range> {
        let (rank, buffer) = match number(operand, "buffer_id") {
            Err(_) => (self.rank, buffer(operand)?),
            Ok(id) => {
                let listed = &self.remote_buffers[usize::from(is_port(&op["channel_type"])?)];
                *listed.get(id).context("no such remote buffer")?
            }
        };
        let (index, size) = (number(operand, "index")?, number(operand, "size")?);
        let length = ["input_chunks", "output_chunks", "scratch_chunks"][buffer as usize];
        let owner = self.gpus.get(rank).context("no such rank")?;
        ensure!(size > 0 && index + size <= number(owner, length)?, "out of bounds");
        ensure!((rank == self.rank) == operand["buffer_id"].is_null(), "its own as a peer's");
        Ok(Range { rank, buffer, index, size })
    }
}
