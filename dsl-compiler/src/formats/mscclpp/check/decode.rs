//! What the executor's kernel does for each operation, its quirks included.

use super::document::{BufferType, ChannelType, Op, Operand};
use super::program::{Action, Layout, THREADS, Transfer, Use};
use super::report::{Move, Place, Space};
use super::tables::{BlockTables, Channel};
use crate::FindingKind;
use crate::text::quoted;

pub(super) const NAMES: [&str; 30] = [
    "nop",
    "signal",
    "wait",
    "put",
    "copy",
    "re",
    "res",
    "rre",
    "rres",
    "sem_acquire",
    "sem_release",
    "pws",
    "pwsf",
    "get",
    "flush",
    "barrier",
    "rlxsignal",
    "rlxwait",
    "cpkt",
    "upkt",
    "ppkt",
    "rppkt",
    "repkt",
    "respkt",
    "recpkt",
    "recspkt",
    "pipeline",
    "glres",
    "gstore",
    "gstorepkt",
];
const MAX_CHANNELS: usize = 8;
const MAX_OPERANDS: usize = 10;
const MAX_BARRIERS: u32 = 16;

const SAME_OFFSETS: &str = "ranks use each other's input or output, so each buffer must be at the \
                            same offset in its allocation on every rank";
const NO_OFFSET: &str = "a port put or a `get` uses an input or output, so that buffer must be at \
                         the start of its allocation";
const SWAPPED_GET: &str = "a `get` has two different indices, and the executor swaps them";
const IDLE_FLUSH: &str = "a `flush` does nothing, since the executor flushes one channel for each \
                          entry of its `dst_buff`";
const UNSIGNALLED: &str = "a `pws` or `pwsf` on a memory channel sends no signal";
const FIRST_PLAN: &str = "a `ppkt` on a port channel finds its source only in the first plan and \
                          buffers that an executor sets up";

/// Why an operation is left out.
pub(super) enum Refusal {
    /// It completes a sentence that begins with the operation's name.
    Fault(FindingKind, String),
    Doubt(String),
}

#[derive(Default)]
pub(super) struct Decoded {
    pub(super) actions: Vec<Action>,
    pub(super) moves: Vec<Move>,
    pub(super) warnings: Vec<&'static str>,
}

pub(super) struct Scope<'a> {
    pub(super) rank: u32,
    pub(super) layout: &'a Layout,
    pub(super) tables: &'a BlockTables,
    pub(super) semaphores: std::ops::Range<usize>,
    pub(super) threads: u32,
}

/// How the kernel finds an operand.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Local,
    Remote,
    LocalPackets,
    RemotePackets,
    /// Local, but counted from the start of its allocation.
    PortSource,
}

struct Decoder<'a> {
    scope: &'a Scope<'a>,
    op: &'a Op<'a>,
    out: Decoded,
}

pub(super) fn decode(op: &Op<'_>, scope: &Scope<'_>) -> Result<Decoded, Refusal> {
    let mut decoder = Decoder { scope, op, out: Decoded::default() };
    decoder.check_fields()?;
    decoder.operation()?;
    Ok(decoder.out)
}

fn malformed<T>(problem: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Fault(FindingKind::Structure, problem.into()))
}

fn doubtful<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Doubt(reason.into()))
}

fn odd_operands<T>() -> Result<T, Refusal> {
    doubtful("its operands are not of the number, kind and size that its name calls for")
}

fn by(thread: usize, counter: usize, relaxed: bool) -> Use {
    Use { counter, thread, relaxed, contended: false }
}

impl Decoder<'_> {
    fn check_fields(&self) -> Result<(), Refusal> {
        let op = self.op;
        let operands = op.src_buff.len().max(op.dst_buff.len());
        let (channels, semaphores) = (op.channel_ids.len(), op.semaphore_ids.len());
        if operands > MAX_OPERANDS || channels > MAX_CHANNELS || semaphores > THREADS {
            return malformed(format!(
                "overruns the executor's room for {MAX_OPERANDS} sources, {MAX_OPERANDS} \
                 destinations, {MAX_CHANNELS} channels and {THREADS} semaphores"
            ));
        }
        if channels.max(semaphores) > self.scope.threads as usize {
            return malformed("needs a thread for each channel or semaphore, and has too few");
        }
        // The loader keeps these in a union.
        let groups = [
            operands + channels > 0,
            semaphores > 0,
            op.barrier_id.or(op.num_threadblocks).is_some(),
            op.iter_context.is_some(),
        ];
        if groups.into_iter().filter(|&is_there| is_there).count() > 1 {
            return doubtful("it has the fields of two kinds of operation");
        }
        Ok(())
    }

    fn operation(&mut self) -> Result<(), Refusal> {
        use Role::{Local, LocalPackets, Remote, RemotePackets};
        let is_port = self.op.channel_type == Some(ChannelType::Port);
        match &*self.op.name {
            "nop" => self.out.actions.push(Action::Sync),
            "barrier" => self.barrier()?,
            name @ ("signal" | "rlxsignal" | "wait" | "rlxwait") => {
                let relaxed = name.starts_with("rlx") && !is_port;
                for thread in 0..self.op.channel_ids.len() {
                    let Channel { outgoing, incoming, .. } = self.channel(thread)?;
                    let via = by(thread, outgoing, relaxed);
                    self.out.actions.push(match (name.ends_with("wait"), is_port) {
                        (true, _) => Action::Wait(by(thread, incoming, relaxed)),
                        (false, false) => Action::Signal(via),
                        (false, true) => {
                            Action::Port { via, transfer: None, signals: true, flushes: false }
                        }
                    });
                }
            }
            "sem_release" => self.semaphores(Action::Signal)?,
            "sem_acquire" => self.semaphores(Action::Wait)?,
            "flush" => self.flush()?,
            "put" | "pws" | "pwsf" if is_port => self.port_puts(Role::PortSource, Remote)?,
            "put" => self.puts(Remote)?,
            "pws" | "pwsf" => {
                self.out.warnings.push(UNSIGNALLED);
                self.puts(Remote)?;
            }
            "ppkt" if is_port => {
                self.out.warnings.push(FIRST_PLAN);
                self.port_puts(LocalPackets, RemotePackets)?;
            }
            "ppkt" => self.puts(RemotePackets)?,
            "rppkt" if is_port => self.port_forward()?,
            "get" => self.gets()?,
            "copy" => self.sum((&[Local], None), (&[Local], None))?,
            "re" => self.sum((&[Local], Some(Local)), (&[Local], None))?,
            "res" => self.sum((&[Local], Some(Local)), (&[Local], Some(Remote)))?,
            "rre" => self.sum((&[Local], Some(Remote)), (&[Local], None))?,
            "rres" => self.sum((&[Local], Some(Remote)), (&[Local], Some(Remote)))?,
            "cpkt" => self.sum((&[Local], None), (&[LocalPackets], None))?,
            "upkt" => self.sum((&[LocalPackets], None), (&[Local], None))?,
            // The kernel does nothing for one that has no type of channel.
            "rppkt" if self.side().is_err() => return odd_operands(),
            "rppkt" => self.sum((&[LocalPackets], None), (&[], Some(RemotePackets)))?,
            name @ ("repkt" | "respkt" | "recpkt" | "recspkt") => {
                let kept = &[Local, LocalPackets][..1 + usize::from(name.starts_with("rec"))];
                let sent = name.ends_with("spkt").then_some(RemotePackets);
                self.sum((&[Local], Some(LocalPackets)), (kept, sent))?;
            }
            "glres" | "gstore" | "gstorepkt" => {
                return doubtful("the verifier has no model of switch channels");
            }
            "pipeline" => return doubtful("it is a pipeline within a pipeline"),
            name => return doubtful(format!("{} is not a known operation", quoted(name))),
        }
        Ok(())
    }

    fn barrier(&mut self) -> Result<(), Refusal> {
        let (Some(id), Some(blocks)) = (self.op.barrier_id, self.op.num_threadblocks) else {
            return malformed("lacks `barrier_id` or `num_threadblocks`");
        };
        self.out.actions.push(match (id.0, blocks.0) {
            (_, 0) => return malformed("is among 0 blocks"),
            (_, 1) => Action::Sync,
            (id @ ..MAX_BARRIERS, blocks) => Action::Barrier { id, blocks },
            (id, _) => {
                return malformed(format!("uses barrier {id}, and there are only {MAX_BARRIERS}"));
            }
        });
        Ok(())
    }

    fn semaphores(&mut self, action: fn(Use) -> Action) -> Result<(), Refusal> {
        for (thread, id) in self.op.semaphore_ids.iter().enumerate() {
            let Some(counter) = self.scope.semaphores.clone().nth(id.0 as usize) else {
                return malformed(format!("uses semaphore {}, which its rank lacks", id.0));
            };
            self.out.actions.push(action(by(thread, counter, false)));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Refusal> {
        if self.op.dst_buff.is_empty() {
            self.out.warnings.push(IDLE_FLUSH);
        } else if self.op.channel_type != Some(ChannelType::Port) {
            return odd_operands();
        }
        for thread in 0..self.op.dst_buff.len() {
            let via = by(thread, self.channel(thread)?.outgoing, false);
            let flush = Action::Port { via, transfer: None, signals: false, flushes: true };
            self.out.actions.push(flush);
        }
        Ok(())
    }

    /// Each side has the roles of its first operands, and that of any further ones.
    fn sum(
        &mut self,
        sources: (&[Role], Option<Role>),
        destinations: (&[Role], Option<Role>),
    ) -> Result<(), Refusal> {
        let assign = |operands: &[Operand], (first, further): (&[Role], Option<Role>)| {
            if operands.len() < first.len() || (further.is_none() && operands.len() > first.len()) {
                return odd_operands();
            }
            let roles = first.iter().copied().chain(further.into_iter().cycle());
            Ok(Vec::from_iter(operands.iter().copied().zip(roles)))
        };
        let (from, to) =
            (assign(&self.op.src_buff, sources)?, assign(&self.op.dst_buff, destinations)?);
        self.block_move(&from, &to)
    }

    fn pairs(&self) -> Result<Vec<(Operand, Operand)>, Refusal> {
        let (from, to) = (&self.op.src_buff, &self.op.dst_buff);
        if from.len() != to.len() {
            return odd_operands();
        }
        Ok(from.iter().copied().zip(to.iter().copied()).collect())
    }

    fn puts(&mut self, role: Role) -> Result<(), Refusal> {
        for (from, to) in self.pairs()? {
            // The kernel reads all sources from the first one's buffer.
            let from = Operand { buffer: self.op.src_buff[0].buffer, ..from };
            self.block_move(&[(from, Role::Local)], &[(to, role)])?;
        }
        Ok(())
    }

    fn gets(&mut self) -> Result<(), Refusal> {
        for (mut from, mut to) in self.pairs()? {
            if from.index != to.index {
                self.out.warnings.push(SWAPPED_GET);
            }
            std::mem::swap(&mut from.index, &mut to.index);
            let (_, buffer) = self.remote_buffer(from)?;
            if buffer != BufferType::Scratch {
                self.out.warnings.push(NO_OFFSET);
            }
            if self.scope.layout.start(self.scope.rank, buffer).index > 0 {
                return doubtful("its source lies inside another buffer, whose offset it misuses");
            }
            self.block_move(&[(from, Role::Remote)], &[(to, Role::Local)])?;
        }
        Ok(())
    }

    fn port_puts(&mut self, source: Role, destination: Role) -> Result<(), Refusal> {
        for (thread, (from, to)) in self.pairs()?.into_iter().enumerate() {
            self.port_move(thread, (from, source), (to, destination), false)?;
        }
        Ok(())
    }

    fn port_forward(&mut self) -> Result<(), Refusal> {
        let &[from] = &self.op.src_buff[..] else { return odd_operands() };
        let from = (from, Role::LocalPackets);
        self.block_move(&[from], &[])?;
        self.out.actions.push(Action::Sync);
        for (thread, &to) in self.op.dst_buff.iter().enumerate() {
            self.port_move(thread, from, (to, Role::RemotePackets), true)?;
        }
        Ok(())
    }

    fn block_move(
        &mut self,
        from: &[(Operand, Role)],
        to: &[(Operand, Role)],
    ) -> Result<(), Refusal> {
        let is_remote = |(_, role): &(_, Role)| matches!(role, Role::Remote | Role::RemotePackets);
        if self.op.channel_type == Some(ChannelType::Port) && from.iter().chain(to).any(is_remote) {
            return malformed(
                "reaches a peer's memory through a port channel, which it cannot use",
            );
        }
        let nth = self.add_move(from, to)?;
        self.out.actions.push(Action::Move { nth, by_packet: self.op.name.ends_with("pkt") });
        Ok(())
    }

    fn port_move(
        &mut self,
        thread: usize,
        from: (Operand, Role),
        to: (Operand, Role),
        polled: bool,
    ) -> Result<(), Refusal> {
        let (channel, nth) = (self.channel(thread)?, self.add_move(&[from], &[to])?);
        let owner = self.out.moves[nth].to[0].rank;
        if owner != channel.peer {
            let peer = channel.peer;
            return malformed(format!("writes to rank {owner} through a channel to rank {peer}"));
        }
        self.out.actions.push(Action::Port {
            via: by(thread, channel.outgoing, false),
            transfer: Some(Transfer { nth, polled }),
            signals: self.op.name.starts_with("pws"),
            flushes: self.op.name == "pwsf",
        });
        Ok(())
    }

    fn add_move(
        &mut self,
        from: &[(Operand, Role)],
        to: &[(Operand, Role)],
    ) -> Result<usize, Refusal> {
        let size = from[0].0.size.0;
        if size == 0 || from.iter().chain(to).any(|(operand, _)| operand.size.0 != size) {
            return odd_operands();
        }
        let (nth, of) = self.op.tbg_info.map_or((0, 1), |it| (it.tb_id.0, it.tbg_size.0));
        let (skipped, count, slice) = match size {
            _ if nth >= of => return malformed(format!("does slice {nth} of only {of}")),
            _ if size.is_multiple_of(of) => (size / of * nth, size / of, None),
            _ => (0, size, Some((nth, of))),
        };
        let mut places = |operands: &[(Operand, Role)]| -> Result<Vec<_>, Refusal> {
            operands.iter().map(|&(it, role)| Ok(self.place(it, role)?.plus(skipped))).collect()
        };
        let (from, to) = (places(from)?, places(to)?);
        self.out.moves.push(Move { from, to, count, slice });
        Ok(self.out.moves.len() - 1)
    }

    fn place(&mut self, operand: Operand, role: Role) -> Result<Place, Refusal> {
        let Scope { rank, layout, .. } = *self.scope;
        let (owner, buffer) = match (role, operand.buffer, operand.buffer_id) {
            _ if operand.switch_channel_id.is_some() => return odd_operands(),
            (Role::Remote | Role::RemotePackets, ..) => self.remote_buffer(operand)?,
            (_, Some(buffer), None) => (rank, buffer),
            _ => return odd_operands(),
        };
        // A rank looks for a peer's buffer where its own lies.
        let mut start = Place { rank: owner, ..layout.start(rank, buffer) };
        let mut named = [Space::Input, Space::Output, Space::Scratch][buffer as usize];
        match (role, buffer) {
            (Role::LocalPackets | Role::RemotePackets, BufferType::Scratch) => {
                (start.space, named) = (Space::Packets, Space::Packets);
            }
            (Role::LocalPackets | Role::RemotePackets, _) => {
                return doubtful("its packets are not in scratch");
            }
            (Role::Local, _) | (_, BufferType::Scratch) => {}
            (Role::Remote, _) => self.out.warnings.push(SAME_OFFSETS),
            (Role::PortSource, _) => {
                self.out.warnings.push(NO_OFFSET);
                start.index = 0;
            }
        }
        let (index, length) = (operand.index.0, layout.length(owner, named));
        let last = index.saturating_add(operand.size.0 - 1);
        if last >= length {
            let place = Place { rank: owner, space: named, index: last };
            let problem = format!("uses {place}, and there are only {length}");
            return Err(Refusal::Fault(FindingKind::Bounds, problem));
        }
        Ok(start.plus(index))
    }

    fn side(&self) -> Result<usize, Refusal> {
        match self.op.channel_type {
            Some(ChannelType::Memory) => Ok(0),
            Some(ChannelType::Port) => Ok(1),
            Some(ChannelType::Switch) => doubtful("the verifier has no model of switch channels"),
            Some(ChannelType::None) | None => malformed("needs a `channel_type`"),
        }
    }

    fn channel(&self, thread: usize) -> Result<Channel, Refusal> {
        let Some(id) = self.op.channel_ids.get(thread) else {
            return malformed("has fewer channels than destinations");
        };
        match self.scope.tables.channels[self.side()?].get(id.0 as usize) {
            Some(channel) => Ok(*channel),
            None => malformed(format!("uses channel {}, which its block does not list", id.0)),
        }
    }

    fn remote_buffer(&self, operand: Operand) -> Result<(u32, BufferType), Refusal> {
        let Some(id) = operand.buffer_id else { return odd_operands() };
        match self.scope.tables.buffers[self.side()?].get(id.0 as usize) {
            // A port's channel has a peer to hold it to.
            Some(buffer)
                if buffer.0 == self.scope.rank
                    && self.op.channel_type != Some(ChannelType::Port) =>
            {
                doubtful("its remote buffer is its own rank's")
            }
            Some(buffer) => Ok(*buffer),
            None => {
                malformed(format!("uses remote buffer {}, which its block does not list", id.0))
            }
        }
    }
}
