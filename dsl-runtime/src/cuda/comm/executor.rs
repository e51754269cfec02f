//! One rank's side of its site: it hands calls over, and says when they are on its stream.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, Lowering, Plan, Protocol};
use ringsmith_library::allreduce_ring;

use super::hub::Hub;
use super::registry::{Lifetime, Registry};
use super::site::Site;
use super::stream::{RankStream, Submission};
use crate::ReduceOp;
use crate::call::{Region, Transfer};
use crate::cuda::driver::{self, Allocation};
use crate::cuda::lock;
use crate::cuda::memory::{self, Growing};
use crate::failure;
use crate::job::{Job, Member};
use crate::policy::{Gpus, Machine, plan_of};
use crate::stepping::{PlanCall, Progress, Stepper};

/// How long kernels get to notice a failure, before their memory is left to them for good.
const GRACE: Duration = Duration::from_secs(2);
/// No plan's digest is likely to be this.
const BARRIER_FINGERPRINT: u64 = 0;

pub(crate) struct CudaExecutor {
    job: Arc<Job>,
    pub(super) stream: RankStream,
    /// Dropped only once no kernel can use it.
    held: ManuallyDrop<Held>,
    barrier: Option<Plan>,
    /// Whether the barrier or the transfers being polled have been handed over.
    has_posted: bool,
}

/// What a rank's kernels use.
struct Held {
    registry: Registry,
    staging: Growing,
    hub: Arc<Hub>,
}

const WAITING: Progress = Progress::Pending { moved: false, stall: None };

impl CudaExecutor {
    pub(super) fn new(member: &Member, stream: &RankStream, hub: Arc<Hub>) -> Result<Self, Error> {
        let stream = stream.duplicate()?;
        let held = ManuallyDrop::new(Held {
            registry: Registry::default(),
            staging: Growing::default(),
            hub,
        });
        Ok(Self { job: member.job().clone(), stream, held, barrier: None, has_posted: false })
    }

    pub(super) fn site(&self) -> &Site {
        &self.held.hub.site
    }

    pub(super) fn hub(&self) -> &Hub {
        &self.held.hub
    }

    fn rank(&self) -> Rank {
        self.job.rank()
    }

    pub(super) fn submission(&self, member: &Member) -> Result<Submission, Error> {
        let is_captured = self.stream.captures_calls()?;
        Ok(Submission { stream: self.stream.clone(), is_captured, timeout: member.timeout })
    }

    fn plan_progress(&self) -> Progress {
        if lock(&self.hub().plans).is_waiting(self.rank()) { WAITING } else { Progress::Done }
    }

    /// [Allocates](Registry::allocate), having freed what all ranks have dropped.
    pub(super) fn allocate_together(
        &mut self,
        member: &mut Member,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<(Arc<Allocation>, Vec<u64>), Error> {
        self.free_dropped(member).map_err(|error| self.job.fail(error))?;
        let Held { registry, hub, .. } = &mut *self.held;
        registry.allocate(&hub.site, member, bytes, lifetime)
    }

    fn free_dropped(&mut self, member: &mut Member) -> Result<(), Error> {
        let can_wait = !self.stream.is_capturing()?;
        let places = self.held.registry.find_dropped(self.site(), member, can_wait)?;
        if places.is_empty() {
            return Ok(());
        }
        self.drain(member.timeout)?;
        self.job.check()?;
        let Held { registry, hub, .. } = &mut *self.held;
        registry.free(&hub.site, member, &places)
    }

    /// Waits for what is on the stream. A kernel bounds each of its waits, but not their sum, so
    /// this has its own bound, after which it ends the job. Returns whether the work has ended.
    fn drain(&self, timeout: Duration) -> Result<bool, Error> {
        let limit = timeout.saturating_add(GRACE);
        if self.stream.finishes(|waited| waited < limit && self.job.check().is_ok())? {
            return Ok(true);
        }
        self.job.fail(failure::timed_out(
            &format!("rank {} waited for its stream", self.rank()),
            timeout,
        ));
        self.site().watch.survey();
        self.stream.finishes(|waited| waited < GRACE)
    }
}

impl Stepper<RankStream> for CudaExecutor {
    fn open(member: &mut Member, stream: &RankStream) -> Result<Self, Error> {
        let hub = Hub::join(member, stream.gpu())?;
        Self::new(member, stream, hub)
    }

    fn machine(&self) -> Machine {
        let site = self.site();
        Machine::Cuda(Gpus {
            block_budget: site.block_budget,
            is_one_grid: site.is_one_grid(),
            cluster: self.job.cluster(),
            all_reach_each_other: self.job.cluster().is_none(),
            sound: crate::policy::Sound::ALL,
            workspace_bytes: usize::MAX,
        })
    }

    fn expose(&self, region: Region) -> Option<u64> {
        // Other GPUs cannot reach cudarc's pool.
        if self.site().is_one_grid() {
            Some(region.address)
        } else {
            self.held.registry.token(region)
        }
    }

    fn waits_for_processes(&self) -> bool {
        !self.site().has_all_ranks
    }

    unsafe fn stage(&mut self, Region { address, bytes }: Region) -> Result<Region, Error> {
        let (Held { staging, hub, .. }, stream) = (&mut *self.held, &self.stream.stream);
        if !staging.holds(bytes) {
            let _turn = hub.site.take_turn();
            staging.reserve(hub.site.devices.of(self.job.rank()), bytes)?;
        }
        let copy = Region { address: staging.address(), bytes };
        if bytes > 0 {
            // SAFETY: the source is on loan, and the copy's last use is earlier on the stream.
            unsafe { driver::copy(stream, copy.address, address, bytes) }?;
        }
        Ok(copy)
    }

    unsafe fn start_plan(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        if call.share_bytes == 0 {
            return Ok(());
        }
        let submission = self.submission(member)?;
        let mut plans = lock(&self.hub().plans);
        // A rank that has failed may have been the last to post, and then withdrawn.
        self.job.check()?;
        // SAFETY: the caller vouches for the call, until it is done or withdrawn.
        unsafe { plans.post(self.site(), &self.held.registry, member, submission, call) }
    }

    unsafe fn poll_plan(&mut self, _: &mut Member, _: &PlanCall<'_>) -> Result<Progress, Error> {
        Ok(self.plan_progress())
    }

    unsafe fn poll_transfers(
        &mut self,
        member: &mut Member,
        transfers: &mut [Transfer],
    ) -> Result<Progress, Error> {
        let (Hub { site, transfers: all, .. }, rank) = (&*self.held.hub, self.job.rank());
        let mut all = lock(all);
        if !self.has_posted {
            all.post(site, rank, self.submission(member)?, transfers)?;
            self.has_posted = true;
            // A thread that drives several ranks thus posts for all, and launches one grid.
            return Ok(Progress::Pending { moved: true, stall: None });
        }
        if !all.waiting(rank).is_empty() {
            self.job.check()?;
            // SAFETY: every rank vouches for what it has posted, until that is done or withdrawn.
            if unsafe { all.launch_matched(site) }? {
                member.sleeper.wake(0..member.ranks());
            }
        }
        let were_waiting = transfers.iter().filter(|transfer| !transfer.is_done).count();
        let waiting = all.waiting(rank);
        transfers.iter_mut().for_each(|transfer| transfer.is_done = true);
        waiting.iter().for_each(|posted| transfers[posted.number].is_done = false);
        self.has_posted = !waiting.is_empty();
        Ok(match waiting.len() {
            0 => Progress::Done,
            left => Progress::Pending { moved: left < were_waiting, stall: None },
        })
    }

    /// An allreduce of one word, which no rank's stream gets past before all have come to it.
    fn poll_barrier(&mut self, member: &mut Member) -> Result<Progress, Error> {
        if !self.has_posted {
            let bytes = size_of::<u32>();
            let plan = match self.barrier.take() {
                Some(plan) => plan,
                // LL's flags would order nothing but themselves.
                None => plan_of(&allreduce_ring::algorithm().with(member.ranks()))?
                    .with_protocol(Protocol::Simple)?,
            };
            let [input, output] = self
                .site()
                .mesh
                .barrier_words(self.rank())
                .map(|address| Region { address, bytes });
            let call = PlanCall {
                plan: &plan,
                fingerprint: BARRIER_FINGERPRINT,
                lowering: Lowering::Fifo,
                is_registered: false,
                peers: &[],
                input,
                output,
                share_bytes: bytes,
                reduction: ReduceOp::<u32>::Sum.into(),
                threads: None,
                blocks: None,
            };
            // SAFETY: all ranks make this call, on words that are theirs for it alone.
            unsafe { self.start_plan(member, &call) }?;
            self.barrier = Some(plan);
        }
        let progress = self.plan_progress();
        self.has_posted = !matches!(progress, Progress::Done);
        Ok(progress)
    }

    fn withdraw(&mut self) {
        lock(&self.hub().plans).withdraw(self.rank());
        lock(&self.hub().transfers).withdraw(self.rank());
        self.site().watch.survey();
    }

    fn is_idle(&mut self, _: &mut Member) -> Result<bool, Error> {
        let is_idle = !self.stream.is_capturing()? && driver::is_idle(&self.stream.stream)?;
        if is_idle {
            self.site().watch.note_idle();
        }
        // After the query, so that work that has ended has also reported.
        self.site().watch.survey();
        self.job.check().map(|()| is_idle)
    }
}

impl Drop for CudaExecutor {
    fn drop(&mut self) {
        let site = self.site();
        let drain = || Ok(!self.stream.is_capturing()? && self.drain(site.watch.timeout())?);
        // A rank that merely left would be taken to have done its part of every call.
        let is_drained = drain().map_err(|error| self.job.fail(error)).unwrap_or(false);
        // The other processes learn of a kernel's failure only through this one.
        site.watch.survey();
        site.watch.note_leaving(self.rank(), site.devices.home(self.rank()));
        if !is_drained {
            return tracing::warn!(
                rank = self.rank().0,
                "a communicator's GPU memory may be in use, and is not freed"
            );
        }
        let _turn = site.take_turn();
        let Held { registry, hub, .. } = &mut *self.held;
        if hub.site.has_all_ranks {
            lock(&hub.left_behind).extend(registry.take_own());
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.held) };
        memory::free_orphans();
    }
}
