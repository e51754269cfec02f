//! One rank's runs of direct forms, and how it keeps its buffers safe from its peers' runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind, Lowering};

use super::arithmetic::Arithmetic;
use super::direct::{Base, DirectRank, Exchange};
use super::kernel_copy::KernelCopies;
use super::regions::pointer;
use super::registry::Registry;
use crate::call::Region;
use crate::failure::Waiting;
use crate::job::{Job, Member};
use crate::shared::Mapping;
use crate::stepping::{PlanCall, Progress};

pub(super) struct DirectPlans {
    job: Arc<Job>,
    rank: DirectRank,
    pub(super) registry: Registry,
    /// All ranks are in this process, so any buffer is as good as registered.
    is_one_process: bool,
    kernel_copies: Option<Box<KernelCopies>>,
    /// All ranks' scratch side by side, and where that is in the job's memory.
    scratch: Option<(Mapping, u64)>,
    /// The output that peers have been told of, until they are done with it.
    exposed: Option<Region>,
}

impl DirectPlans {
    /// All ranks call this together.
    pub(super) fn new(member: &mut Member) -> Result<Self, Error> {
        let job = member.job().clone();
        let exchange =
            Exchange::new(job.ranks(), |bytes| job.segment().map(member.reserve(bytes), bytes))?;
        let (exchange, is_one_process) = (exchange.connect(&job), job.is_one_process());
        let kernel_copies = match job.remote() {
            // No rank may send a packet before all can take one.
            Some(_) => member.exchange(&[]).map(|_| None)?,
            None if is_one_process => None,
            None => KernelCopies::probe(member)?,
        };
        Ok(Self {
            rank: DirectRank::new(job.rank(), exchange),
            registry: Registry::default(),
            kernel_copies,
            is_one_process,
            scratch: None,
            exposed: None,
            job,
        })
    }

    pub(super) fn has_kernel_copies(&self) -> bool {
        self.kernel_copies.is_some()
    }

    #[inline]
    pub(super) fn expose(&self, region: Region) -> Option<u64> {
        if self.is_one_process { Some(region.address) } else { self.registry.offset_of(region) }
    }

    /// # Safety
    ///
    /// Here and below, the regions must be on loan, and as long as the call implies.
    #[inline]
    pub(super) unsafe fn offer(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<(), Error> {
        let is_direct = call.lowering == Lowering::Direct;
        let is_copied = is_direct && !call.is_registered;
        self.rank.load(
            call.plan,
            call.lowering,
            is_copied,
            call.share_bytes,
            member.latest_call() + 1,
        )?;
        self.rank.set(Base::input(member.rank()), pointer(call.input).cast());
        self.rank.set(Base::output(member.rank()), pointer(call.output).cast());
        self.exposed = (is_direct && call.is_registered).then_some(call.output);
        // SAFETY: the caller vouches for the input. All ranks announced the last call, so they have
        // finished the one before it.
        unsafe { self.rank.send_early(arithmetic) }
    }

    /// No rank has started on what was offered, and none will.
    #[inline]
    pub(super) fn retract(&mut self) {
        self.exposed = None;
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.rank.prefetch();
    }

    #[inline]
    pub(super) fn start(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        if self.rank.scratch_bytes() > 0 {
            self.reserve_scratch(member, self.rank.scratch_bytes())?;
        }
        if call.lowering == Lowering::Direct {
            self.locate_peers(call)?;
        }
        self.rank.start_agreed();
        self.rank.prefetch_for_next_call();
        Ok(())
    }

    /// Every rank is past the last call, and finds the same need here.
    fn reserve_scratch(&mut self, member: &mut Member, bytes: usize) -> Result<(), Error> {
        let (ranks, segment) = (member.ranks(), self.job.segment());
        if bytes <= self.scratch.as_ref().map_or(0, |(mapping, _)| mapping.len() / ranks) {
            return Ok(());
        }
        if let Some((old, offset)) = self.scratch.take() {
            segment.discard(offset, old.len());
        }
        let stride = bytes.next_power_of_two().max(crate::sync::CACHE_LINE);
        let offset = member.reserve(ranks * stride);
        let mapping = segment.map(offset, ranks * stride)?;
        for rank in member.all_ranks() {
            self.rank.set(Base::scratch(rank), mapping.start().wrapping_add(rank.index() * stride));
        }
        self.scratch = Some((mapping, offset));
        Ok(())
    }

    fn locate_peers(&mut self, call: &PlanCall<'_>) -> Result<(), Error> {
        let shape = call.plan.executable().shape;
        let is_in_segment = call.is_registered && !self.is_one_process;
        let peers = (0..).map(Rank).zip(call.peers).filter(|&(peer, _)| peer != self.job.rank());
        for (peer, &[input, output]) in peers {
            let locate = |token: u64, bytes: usize| match is_in_segment && bytes > 0 {
                true => self.registry.address_of(peer, token, bytes).ok_or_else(|| {
                    let message = format!("the buffer of rank {peer} is not a registered one");
                    Error::new(ErrorKind::Internal, message)
                }),
                false => Ok(std::ptr::with_exposed_provenance_mut(token as usize)),
            };
            let [inputs, outputs] = shape.shares_on(peer).map(|shares| shares * call.share_bytes);
            let (input, output) = (locate(input, inputs)?, locate(output, outputs)?);
            self.rank.set(Base::input(peer), input);
            self.rank.set(Base::output(peer), output);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `call` must also be the one that was started.
    #[inline]
    pub(super) unsafe fn poll(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<Progress, Error> {
        let is_direct = call.lowering == Lowering::Direct;
        let copies = self.kernel_copies.as_deref_mut().filter(|_| is_direct && !call.is_registered);
        let visits = is_direct && self.is_one_process;
        if visits {
            self.rank.exchange().is_visiting(member.rank()).store(1, Relaxed);
            // Pairs with the fence in `withdraw`: it sees this visit, or this sees its failure.
            fence(SeqCst);
        }
        // SAFETY: a rank keeps its buffers until its peers are done, or it has withdrawn them.
        let advance = |()| unsafe { self.rank.advance(copies, arithmetic, &member.sleeper) };
        let outcome = self.job.check().and_then(advance);
        if visits {
            self.rank.exchange().is_visiting(member.rank()).store(0, Release);
        }
        let (moved, stall) = outcome?;
        if is_direct && stall.is_none() {
            // A process that gave up may have changed its buffers while this one was reading them.
            fence(Acquire);
            self.job.check()?;
            self.exposed = None;
        }
        Ok(Progress::of(moved, stall.map(Waiting::Direct)))
    }

    /// The job has failed. After this, no peer can write this rank's buffers or fault on them.
    pub(super) fn withdraw(&mut self) {
        let Some(output) = self.exposed.take() else { return };
        if self.is_one_process {
            fence(SeqCst);
            // A visit never waits, and no new one touches anything.
            for rank in (0..self.job.ranks() as u32).map(Rank) {
                while self.rank.exchange().is_visiting(rank).load(Acquire) != 0 {
                    std::thread::yield_now();
                }
            }
        } else if let Some(offset) = self.registry.offset_of(output).filter(|_| output.bytes > 0) {
            // Another process can be stopped in the middle of a pass, for any length of time.
            if let Err(error) = self.registry.detach(self.job.rank(), offset) {
                tracing::error!(%error, "a peer may still write to this rank's output");
            }
        }
    }
}
