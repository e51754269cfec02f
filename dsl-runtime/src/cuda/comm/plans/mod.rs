//! Plan calls: the last rank of a process to hand one over launches it on all the process's GPUs.
//!
//! Nothing here is dropped before the communicator, since a graph may hold any of its addresses.
//! All processes see the same calls, so all find the same things missing at the same call.

mod connections;
mod launch;

use std::collections::hash_map::Entry;

use connections::Connections;
use ringsmith_compiler::internal::{Layout, Rank, Tuning};
use ringsmith_compiler::{Error, ErrorKind, Lowering, Plan, Protocol};
use ringsmith_kernels::abi::{MAX_THREADS, RankBuffers};
use rustc_hash::FxHashMap;

use super::registry::Registry;
use super::site::Site;
use super::stream::Submission;
use crate::cache::Pool;
use crate::cuda::DEFAULT_TUNING;
use crate::cuda::direct::{Cut, DirectCall, PreparedDirect, Workspace};
use crate::cuda::driver::WARP;
use crate::cuda::memory::{Growing, SharedMemory};
use crate::cuda::prepared::{self, Modules, Prepared};
use crate::element::Reduction;
use crate::job::Member;
use crate::stepping::PlanCall;

/// What may differ between the ranks of a call.
struct Part {
    submission: Submission,
    buffers: RankBuffers,
    reduction: Reduction,
    most_threads: u32,
}

struct Ready {
    plan: Plan,
    /// Once it has run through FIFOs.
    prepared: Option<Prepared>,
    direct: PreparedDirect,
    status: u64,
}

pub(super) struct Plans {
    pub(super) tuning: Tuning,
    /// By rank.
    parts: Vec<Option<Part>>,
    /// By fingerprint.
    ready: FxHashMap<u64, Ready>,
    modules: Modules,
    connections: Connections,
    /// By device.
    scratch: Vec<Growing>,
    workspace: Workspace,
}

impl Plans {
    pub(super) fn new(ranks: usize, devices: usize) -> Self {
        Self {
            tuning: DEFAULT_TUNING,
            parts: (0..ranks).map(|_| None).collect(),
            ready: FxHashMap::default(),
            modules: Pool::new(),
            connections: Connections::default(),
            scratch: (0..devices).map(|_| Growing::default()).collect(),
            workspace: Workspace::default(),
        }
    }

    pub(super) fn is_waiting(&self, rank: Rank) -> bool {
        self.parts[rank.index()].is_some()
    }

    pub(super) fn withdraw(&mut self, rank: Rank) {
        self.parts[rank.index()] = None;
    }

    /// # Safety
    ///
    /// All ranks must have agreed on `call`. Its regions must be as long as it implies, and stay on
    /// loan until it is launched or withdrawn.
    pub(super) unsafe fn post(
        &mut self,
        site: &Site,
        registry: &Registry,
        member: &mut Member,
        submission: Submission,
        call: &PlanCall<'_>,
    ) -> Result<(), Error> {
        let rank = member.rank();
        let buffers = RankBuffers {
            rank: rank.0.into(),
            input: call.input.address,
            output: call.output.address,
        };
        let threads = call.threads.unwrap_or(usize::MAX).clamp(WARP as usize, MAX_THREADS as usize);
        let most_threads = 1 << threads.ilog2();
        self.parts[rank.index()] =
            Some(Part { submission, buffers, reduction: call.reduction, most_threads });
        if self.parts.iter().flatten().count() < site.devices.ranks() {
            return Ok(());
        }
        let _turn = site.take_turn();
        self.check_scalars(site)?;
        // A plan works out its executable form when first asked, so the ranks share one's copy.
        let plan = &self.know(site, call)?.plan.clone();
        match Some(call.lowering).filter(|&it| it != Lowering::Fifo) {
            None => self.prepare(site, member, plan, call)?,
            Some(access) => self.prepare_direct(
                site,
                member,
                &self.direct_call(plan, access, call),
                call.fingerprint,
            )?,
        }
        // SAFETY: it is prepared, and each rank has vouched for its part.
        unsafe { self.launch(site, registry, call) }?;
        self.parts.fill_with(|| None);
        member.sleeper.wake(0..member.ranks());
        Ok(())
    }

    fn parts_of<'a>(&'a self, ranks: &'a [Rank]) -> impl Iterator<Item = &'a Part> + Clone {
        ranks.iter().filter_map(|rank| self.parts[rank.index()].as_ref())
    }

    fn check_scalars(&self, site: &Site) -> Result<(), Error> {
        for device in &site.devices.all {
            let mut scalars = self.parts_of(&device.ranks).map(|part| part.reduction.scalar);
            if scalars.next().is_some_and(|first| scalars.any(|other| other != first)) {
                let message =
                    "ranks of one process that share a GPU must pre-multiply by the same scalar";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        Ok(())
    }

    fn know(&mut self, site: &Site, call: &PlanCall<'_>) -> Result<&mut Ready, Error> {
        Ok(match self.ready.entry(call.fingerprint) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let status = site.watch.add_plan(call.plan, &site.devices)?;
                let (mut plan, direct) = (call.plan.clone(), PreparedDirect::default());
                // LL stores no position for a proxy to act on, and a copy could tear its words.
                if site.proxy.is_some() && plan.protocol() != Protocol::Simple {
                    tracing::info!(%plan, "across hosts, it runs under Simple");
                    plan = plan.with_protocol(Protocol::Simple)?;
                }
                place.insert(Ready { plan, prepared: None, direct, status })
            }
        })
    }

    fn direct_call<'a>(
        &self,
        plan: &'a Plan,
        access: Lowering,
        call: &PlanCall<'_>,
    ) -> DirectCall<'a> {
        let cut = Cut::new(plan, call.share_bytes, self.tuning);
        DirectCall { plan, access, cut, reduction: call.reduction }
    }

    /// Like [`prepare`](Self::prepare), for a direct form.
    fn prepare_direct(
        &mut self,
        site: &Site,
        member: &mut Member,
        call: &DirectCall<'_>,
        fingerprint: u64,
    ) -> Result<(), Error> {
        let Self { ready, workspace, modules, .. } = self;
        let direct = &mut ready.get_mut(&fingerprint).ok_or_else(unprepared)?.direct;
        if direct.is_ready(workspace, call) {
            return Ok(());
        }
        tracing::debug!(rank = member.rank().0, plan = %call.plan, access = ?call.access, "preparing the GPU");
        let devices = &site.devices;
        let share = |extent| SharedMemory::for_site(devices, member, |_| extent);
        direct.prepare((workspace, modules), devices, call, share)?;
        site.wait_for_processes(member)
    }

    /// Does everything that may synchronise a GPU, on all ranks before any launches.
    fn prepare(
        &mut self,
        site: &Site,
        member: &mut Member,
        plan: &Plan,
        call: &PlanCall<'_>,
    ) -> Result<(), Error> {
        let PlanCall { fingerprint, reduction, .. } = *call;
        let devices = &site.devices;
        let scratch_bytes = Layout::new(plan, call.share_bytes).scratch_bytes(plan);
        let needs = devices
            .all
            .iter()
            .map(|device| (device, scratch_bytes.saturating_mul(device.ranks.len())));
        let is_loaded = |prepared: &Prepared| !prepared.kernels(plan, reduction).is_empty();
        if self.ready[&fingerprint].prepared.as_ref().is_some_and(is_loaded)
            && self
                .scratch
                .iter()
                .zip(needs.clone())
                .all(|(scratch, (_, bytes))| scratch.holds(bytes))
        {
            return Ok(());
        }

        tracing::debug!(rank = member.rank().0, %plan, "preparing the GPU");
        let pipeline = self.tuning.pipeline(plan);
        prepared::check_may_fit(plan, devices)?;
        self.connections.extend(site, member, plan, pipeline)?;
        let prepared = match &mut self.ready.get_mut(&fingerprint).ok_or_else(unprepared)?.prepared
        {
            Some(known) => known,
            none => none.insert(Prepared::new(plan, devices, pipeline, |key| {
                Ok(self.connections.get(key))
            })?),
        };
        prepared.load_kernels(plan, devices, reduction, &mut self.modules)?;
        for (scratch, (device, bytes)) in self.scratch.iter_mut().zip(needs) {
            scratch.reserve(device, bytes)?;
        }
        site.wait_for_processes(member)
    }
}

fn unprepared() -> Error {
    Error::new(ErrorKind::Internal, "the plan is not prepared")
}
