//! A resident block: its threads, their turns and their barriers.

use std::rc::Rc;

use super::count::Traffic;
use super::fault::{Culprit, Fault};
use super::interpret::Pause;
use super::launch::{Launch, coordinates};
use super::residency::{BlockSlot, Capacity, Seat};
use super::spin::{Poll, Writer};
use super::thread::{Commons, State, Thread, Turn};
use super::world::World;
use crate::finding::Kind;
use crate::memory::Memory;
use crate::order::{Actor, BlockOrder, Clock, Time};
use crate::ptx::{Barrier, Reduction, Reg};

/// How finely threads interleave.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// The most turns a block's threads get before another block may run.
    pub turns: u32,
    /// The most branches a thread takes in one turn.
    pub branches: u32,
    /// Whether a thread may also lose its turn after each strong access.
    pub preempt: bool,
}

/// The barrier that some threads have come to.
struct Gathering {
    first: usize,
    barrier: Barrier,
    number: u32,
    arrived: usize,
    votes: usize,
}

pub(super) struct Block {
    launch: Rc<Launch>,
    seat: Seat,
    commons: Commons,
    threads: Vec<Thread>,
    /// All threads' registers, one thread after another.
    registers: Vec<u64>,
    runnable: Vec<usize>,
    gathering: Option<Gathering>,
    exited: usize,
}

type Blamed<T> = Result<T, (Culprit, Box<Fault>)>;

impl Block {
    const BARRIERS: u32 = 16;

    pub(super) fn new(launch: Rc<Launch>, position: u32, seat: Seat, order: BlockOrder) -> Self {
        let (program, count) = (launch.program(), launch.threads_per_block());
        let mut registers = vec![0; program.register_count * count as usize];
        for (thread, own) in (0..).zip(registers.chunks_mut(program.register_count)) {
            let vectors = [
                (Reg::THREAD, coordinates(thread, launch.block)),
                (Reg::BLOCK_SIZE, launch.block),
                (Reg::BLOCK, coordinates(position, launch.grid)),
                (Reg::GRID_SIZE, launch.grid),
            ];
            for (first, values) in vectors {
                own[first.index()..][..3].copy_from_slice(&values.map(u64::from));
            }
            own[Reg::LANE.index()] = (thread % Capacity::WARP).into();
            for (global, &address) in program.globals.iter().zip(&launch.module.globals) {
                own[global.address.index()] = address;
            }
        }
        let new_thread = |index| Thread::new(order.actor().with_thread(index), launch.kernel());
        let threads = (0..count).map(new_thread).collect();
        Self {
            commons: Commons::new(order, program),
            threads,
            registers,
            runnable: (0..count as usize).collect(),
            gathering: None,
            exited: 0,
            seat,
            launch,
        }
    }

    pub(super) fn actor(&self) -> Actor {
        self.commons.order.actor()
    }

    pub(super) fn slot(&self) -> BlockSlot {
        self.seat.slot
    }

    pub(super) fn can_run(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub(super) fn is_polling_on_request(&self) -> bool {
        self.runnable.iter().any(|&index| self.threads[index].spin.patience() > 0)
    }

    pub(super) fn finished(&self) -> bool {
        self.exited == self.threads.len()
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.commons.traffic
    }

    /// Where the block was, and all that its threads had acquired.
    pub(super) fn into_remains(mut self, now: Time) -> (Seat, Rc<Clock>) {
        let threads = self.threads.iter_mut().map(|thread| &mut thread.order);
        (self.seat, self.commons.order.gather(threads, now).clone())
    }

    pub(super) fn wake(&mut self, index: usize, patience: u32) {
        if let Some(thread) =
            self.threads.get_mut(index).filter(|thread| thread.state == State::Parked)
        {
            thread.state = State::Runnable;
            thread.spin.grant(patience);
            self.runnable.push(index);
        }
    }

    pub(super) fn wake_all(&mut self, patience: u32) {
        for index in 0..self.threads.len() {
            self.wake(index, patience);
        }
    }

    /// Wakes the threads whose polls the host or another process has answered. Returns whether
    /// there were any. The host writes abort flags, which it takes `patience` to come round to.
    pub(super) fn wake_for_news(&mut self, memory: &mut Memory, patience: u32) -> bool {
        let mut news = false;
        for index in 0..self.threads.len() {
            let thread = &mut self.threads[index];
            let mut writers = None;
            let is_current = |poll: &Poll| {
                let writer = poll.external_writer(memory);
                writers = writers.max(writer);
                writer.is_none()
            };
            if thread.state == State::Parked && thread.spin.forget_outdated(is_current) {
                self.wake(index, if writers == Some(Writer::Host) { patience } else { 0 });
                news = true;
            }
        }
        news
    }

    /// The thread that holds the block up.
    pub(super) fn stuck_thread(&self) -> Option<Culprit> {
        let thread = |state| self.threads.iter().position(|thread| thread.state == state);
        thread(State::Runnable).or_else(|| thread(State::Parked)).map(|index| self.culprit(index))
    }

    fn culprit(&self, index: usize) -> Culprit {
        Culprit { actor: self.threads[index].order.actor(), line: self.threads[index].line }
    }

    /// Gives some threads a turn each. Returns roughly how many branches they took, leaving out
    /// those that were asked to go on polling.
    pub(super) fn run(&mut self, world: &mut World, pace: Pace) -> Blamed<u64> {
        let mut effort = 0;
        for _ in 0..world.rng.u32(1..=pace.turns) {
            if self.runnable.is_empty() {
                break;
            }
            let index = self.runnable.swap_remove(world.rng.usize(..self.runnable.len()));
            let (launch, thread) = (&*self.launch, &mut self.threads[index]);
            let count = launch.program().register_count;
            let (patience, fuel) = (thread.spin.patience(), world.rng.u32(1..=pace.branches));
            let mut turn = Turn {
                world,
                launch,
                commons: &mut self.commons,
                thread,
                fuel,
                preempt: pace.preempt,
            };
            let pause = turn.run(&mut self.registers[index * count..][..count]);
            if turn.thread.spin.patience() == patience {
                effort += u64::from(1 + fuel - turn.fuel);
            }
            match pause.map_err(|fault| (self.culprit(index), fault))? {
                Pause::Yield => self.runnable.push(index),
                Pause::Park => self.park(index, world),
                Pause::Barrier { barrier, number, vote } => {
                    self.arrive(index, barrier, number, vote, world)?
                }
                Pause::Exit => self.exit(index, world)?,
            }
        }
        Ok(effort)
    }

    fn park(&mut self, index: usize, world: &mut World) {
        let thread = &mut self.threads[index];
        thread.state = State::Parked;
        for poll in thread.spin.polls() {
            world.watchers.watch(poll.address, self.seat.slot, index);
        }
    }

    fn exit(&mut self, index: usize, world: &mut World) -> Blamed<()> {
        self.threads[index].state = State::Exited;
        self.exited += 1;
        world.progress += 1;
        match &self.gathering {
            Some(gathering) => Err(self.divergence(
                gathering.first,
                "this barrier is never reached by",
                index,
                world,
            )),
            None => Ok(()),
        }
    }

    fn arrive(
        &mut self,
        index: usize,
        barrier: Barrier,
        number: u32,
        vote: bool,
        world: &mut World,
    ) -> Blamed<()> {
        if number >= Self::BARRIERS {
            return Err((
                self.culprit(index),
                Fault::new(Kind::OutOfBounds, format!("there is no barrier {number}")),
            ));
        }
        if self.exited > 0 {
            let gone = self
                .threads
                .iter()
                .position(|thread| thread.state == State::Exited)
                .unwrap_or(index);
            return Err(self.divergence(index, "this barrier is never reached by", gone, world));
        }
        let gathering = self.gathering.get_or_insert(Gathering {
            first: index,
            barrier,
            number,
            arrived: 0,
            votes: 0,
        });
        let first = gathering.first;
        let elsewhere = self.threads[first].pc != self.threads[index].pc;
        if gathering.number != number
            || gathering.barrier.reduction != barrier.reduction
            || elsewhere && (barrier.aligned || gathering.barrier.aligned)
        {
            return Err(self.divergence(
                index,
                "this barrier does not match that of",
                first,
                world,
            ));
        }
        self.threads[index].state = State::AtBarrier;
        gathering.arrived += 1;
        gathering.votes += usize::from(vote);
        if let Some(gathering) =
            self.gathering.take_if(|gathering| gathering.arrived == self.threads.len())
        {
            self.release(&gathering, world.now.tick());
        }
        Ok(())
    }

    fn release(&mut self, gathering: &Gathering, now: Time) {
        self.commons.order.gather(self.threads.iter_mut().map(|thread| &mut thread.order), now);
        self.commons.broadcasts.note_barrier();
        let result = gathering.barrier.reduction.map(|reduction| match reduction {
            Reduction::And => (gathering.votes == gathering.arrived).into(),
            Reduction::Or => (gathering.votes > 0).into(),
            Reduction::Count => gathering.votes as u64,
        });
        // A thread that reads the same flag step after step, for a block that works, is not spinning.
        let working = std::mem::take(&mut self.commons.wrote_since_barrier);
        let program = self.launch.program();
        for (thread, registers) in
            self.threads.iter_mut().zip(self.registers.chunks_mut(program.register_count))
        {
            thread.state = State::Runnable;
            if working {
                thread.spin.reset();
            }
            if let Some(result) = result {
                registers[program.code[thread.pc - 1].data[0].index()] = result;
            }
        }
        self.runnable.extend(0..self.threads.len());
    }

    fn divergence(
        &self,
        index: usize,
        detail: &str,
        other: usize,
        world: &World,
    ) -> (Culprit, Box<Fault>) {
        let fault = Fault {
            kind: Kind::DivergentBarrier,
            detail: detail.into(),
            other: Some((self.culprit(other), world.now)),
        };
        (self.culprit(index), Box::new(fault))
    }
}
