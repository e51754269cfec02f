//! One rank's runs of direct forms, and how it keeps its buffers safe from its peers' runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind, Lowering};

use super::Round;
use super::arithmetic::Arithmetic;
use super::direct::{Base, DirectRank, Exchange};
use super::kernel_copy::{KernelCopies, PeerMemory};
use super::loan::{PlanCall, pointer};
use super::transport::transport;
use super::window::{Registry, SharedWindow};
use crate::call::Region;
use crate::failure::Waiting;
use crate::job::{Job, Member};
use crate::sync::CACHE_LINE;
use crate::window::Transport;

pub(super) struct DirectPlans {
    job: Arc<Job>,
    rank: DirectRank,
    pub(super) registry: Registry,
    /// All ranks are in this process, so any buffer is as good as registered.
    is_one_process: bool,
    /// Whether some other rank is in this process.
    has_neighbours: bool,
    kernel_copies: Option<Box<KernelCopies>>,
    scratch: Option<SharedWindow>,
    /// What peers have been told of, until they are done with it.
    exposed: Option<Exposed>,
}

/// How peers find this rank's buffers.
#[derive(Clone, Copy)]
enum Exposed {
    /// By their addresses. Ranks in other processes only read them, through the kernel.
    Addresses,
    /// By their places in registered windows, which each rank has mapped for itself.
    Windows { output: Region },
}

impl DirectPlans {
    /// All ranks call this together.
    pub(super) fn new(member: &mut Member) -> Result<Self, Error> {
        let job = member.job().clone();
        let (exchange, is_one_process) = (Exchange::new(member)?, job.is_one_process());
        let kernel_copies = match job.remote() {
            // No rank may send a packet before all can take one.
            Some(_) => member.exchange(&[]).map(|_| None)?,
            None if is_one_process => None,
            None => KernelCopies::probe(member)?,
        };
        let has_neighbours = neighbours(&job).next().is_some();
        Ok(Self {
            rank: DirectRank::new(job.rank(), exchange),
            registry: Registry::default(),
            kernel_copies,
            is_one_process,
            has_neighbours,
            scratch: None,
            exposed: None,
            job,
        })
    }

    /// `None` unless there are other processes, and all can read each other's memory.
    pub(super) fn peer_memory(&self) -> Option<&Arc<PeerMemory>> {
        self.kernel_copies.as_deref().map(KernelCopies::memory)
    }

    /// The tokens by which peers can find an input and an output, if they can load and store on both.
    #[inline(always)]
    pub(super) fn expose(&self, [input, output]: [Region; 2]) -> Option<[u64; 2]> {
        let token = |region: Region| match region.bytes {
            0 => Some(0),
            _ if self.is_one_process => Some(region.address),
            _ => self.registry.place_of(region),
        };
        self.job.remote().is_none().then_some(())?;
        Some([token(input)?, token(output)?])
    }

    #[inline]
    pub(super) fn offer(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<(), Error> {
        let is_direct = call.lowering() == Lowering::Direct;
        let (is_copied, number) = (is_direct && !call.is_registered(), member.latest_call() + 1);
        self.rank.load(call.plan(), call.lowering(), is_copied, call.share_bytes(), number)?;
        self.rank.set(Base::input(member.rank()), pointer(call.input()));
        self.rank.set(Base::output(member.rank()), pointer(call.output()));
        self.exposed = is_direct.then(|| match is_copied || self.is_one_process {
            true => Exposed::Addresses,
            false => Exposed::Windows { output: call.output() },
        });
        // SAFETY: the input is that of the call just loaded. All ranks announced the last call, so
        // they have finished the one before it.
        unsafe { self.rank.send_early(arithmetic) }
    }

    /// No rank has started on what was offered, and none will.
    pub(super) fn retract(&mut self) {
        self.exposed = None;
    }

    /// This rank is about to look for the other ranks' announcements of a call with packets.
    #[inline]
    pub(super) fn prefetch(&self) {
        self.rank.prefetch();
    }

    #[inline]
    pub(super) fn start(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        if self.rank.scratch_bytes() > 0 {
            self.reserve_scratch(member, self.rank.scratch_bytes())?;
        }
        if let Some(exposed) = self.exposed {
            self.locate_peers(member, call, exposed)?;
        }
        self.rank.start();
        self.rank.prefetch_for_next_call();
        Ok(())
    }

    /// Every rank is past the last call, and finds the same need here.
    fn reserve_scratch(&mut self, member: &mut Member, bytes: usize) -> Result<(), Error> {
        if self.scratch.as_ref().is_some_and(|window| bytes <= window.part(member.rank()).bytes) {
            return Ok(());
        }
        self.scratch = None;
        let window = SharedWindow::allocate(member, |_| bytes.next_power_of_two(), CACHE_LINE)?;
        for rank in member.all_ranks() {
            self.rank.set(Base::scratch(rank), pointer(window.part(rank)));
        }
        self.scratch = Some(window);
        Ok(())
    }

    /// All ranks have agreed, so all have exposed their buffers in the same way.
    fn locate_peers(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        exposed: Exposed,
    ) -> Result<(), Error> {
        let (shape, share_bytes) = (call.plan().executable().shape, call.share_bytes());
        let peers = member.all_ranks().zip(member.exposures());
        for (peer, exposure) in peers.filter(|&(peer, _)| peer != member.rank()) {
            let locate = |token: u64, bytes: usize| match exposed {
                Exposed::Windows { .. } if bytes > 0 => {
                    self.registry.find(peer, token, bytes).ok_or_else(|| {
                        let message = format!("the buffer of rank {peer} is not a registered one");
                        Error::new(ErrorKind::Internal, message)
                    })
                }
                Exposed::Windows { .. } | Exposed::Addresses => {
                    Ok(Region { address: token, bytes })
                }
            };
            let ([input, output], [inputs, outputs]) = (exposure.tokens, shape.shares_on(peer));
            let input = locate(input, inputs * share_bytes)?;
            let output = locate(output, outputs * share_bytes)?;
            self.rank.set(Base::input(peer), pointer(input));
            self.rank.set(Base::output(peer), pointer(output));
        }
        Ok(())
    }

    /// `call` is the one that was offered and started.
    #[inline]
    pub(super) fn poll(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<Round, Error> {
        let is_direct = call.lowering() == Lowering::Direct;
        let copies =
            self.kernel_copies.as_deref_mut().filter(|_| is_direct && !call.is_registered());
        let uses_addresses =
            self.has_neighbours && matches!(self.exposed, Some(Exposed::Addresses));
        if uses_addresses {
            self.rank.exchange().is_accessing(member.rank()).store(1, Relaxed);
            // Pairs with the fence in `withdraw`: it sees this access, or this sees its failure.
            fence(SeqCst);
        }
        // SAFETY: `offer` and `start` set the bases to the buffers of a call that all ranks agree
        // on. A rank keeps its buffers until its peers are done, or it has withdrawn them.
        let advance = |()| unsafe { self.rank.advance(copies, arithmetic, &member.sleeper) };
        let outcome = self.job.check().and_then(advance);
        if uses_addresses {
            self.rank.exchange().is_accessing(member.rank()).store(0, Release);
        }
        let (moved, stall) = outcome?;
        if is_direct && stall.is_none() {
            // A process that gave up may have changed its buffers while this one was reading them.
            fence(Acquire);
            self.job.check()?;
            self.exposed = None;
        }
        Ok(Round { moved, stall: stall.map(Waiting::Direct) })
    }

    /// The job has failed. After this, no peer can write this rank's buffers or fault on them.
    pub(super) fn withdraw(&mut self) {
        match self.exposed.take() {
            None => {}
            Some(Exposed::Addresses) => {
                fence(SeqCst);
                // An access never waits, and no new one touches anything.
                for rank in neighbours(&self.job) {
                    while self.rank.exchange().is_accessing(rank).load(Acquire) != 0 {
                        std::thread::yield_now();
                    }
                }
            }
            // Another process can be stopped in the middle of a pass, for any length of time.
            Some(Exposed::Windows { output }) => {
                if let Err(error) = self.registry.detach(self.job.rank(), output) {
                    tracing::error!(%error, "a peer may still write to this rank's output");
                }
            }
        }
    }
}

/// The other ranks in this process.
fn neighbours(job: &Job) -> impl Iterator<Item = Rank> {
    let others = (0..job.ranks() as u32).map(Rank).filter(|&rank| rank != job.rank());
    others.filter(|&rank| transport(job, rank) == Transport::AddressSpace)
}
