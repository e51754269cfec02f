//! What all sites do together at the first call of a kind: load its kernels, and connect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use ringsmith_compiler::internal::{direct_ptx_module, ptx_module};
use ringsmith_compiler::{Lowering, Plan};
use ringsmith_kernels::direct_abi::{MAX_BLOCKS, PACKET_HEADER_BYTES, SIGNAL_BYTES, SLOT_SPREAD};
use ringsmith_kernels::{abi, direct_abi};

use super::cut::Cut;
use super::fifo::Tables;
use super::{KernelKey, Kind, Loaded, Plans, Prepared, check_fits, direct, has_flags, unprepared};
use crate::cuda::driver::{WARP, quiet};
use crate::cuda::gpu::Resident;
use crate::cuda::registry::Registry;
use crate::cuda::setup::{Contents, Setup, Stop};
use crate::cuda::watch::Watch;
use crate::policy::{self, Gpus, Load, Machine};

/// Beyond these, and two for each root, the least recently used plan is forgotten.
const MOST_PREPARED: usize = 64;

/// How long a first call waits for its GPU to be quiet.
///
/// Kernels that merely take long look like ones that wait for this thread. So each wait is longer than
/// the last, and none begins until those that failed have become a small part of the time.
pub(super) struct Patience {
    next: Duration,
    not_before: Option<Instant>,
}

impl Default for Patience {
    fn default() -> Self {
        Self { next: Duration::from_secs(2), not_before: None }
    }
}

impl Patience {
    const LONGEST: Duration = Duration::from_secs(64);

    /// Peers wait for this rank meanwhile, so it stays well within their `timeout`.
    fn now(&self, timeout: Duration) -> Duration {
        match self.not_before {
            Some(time) if Instant::now() < time => Duration::ZERO,
            Some(_) | None => self.next.min(timeout / 4),
        }
    }

    fn run_out(&mut self, waited: Duration) {
        if !waited.is_zero() {
            *self = Self {
                next: (2 * self.next).min(Self::LONGEST),
                not_before: Some(Instant::now() + 8 * waited),
            };
        }
    }
}

/// What a site says once it has tried to load its kernels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    is_busy: u64,
    /// By [`METHODS`]: 0 for a kernel that it lacks, or one more than the blocks that a rank can have.
    capacities: [u64; 4],
    /// That it wants tables for, under Simple and under LL.
    instances: [u64; 2],
    slot_bytes: u64,
    /// Whether a graph has the plan that is next to be forgotten.
    needs_oldest: u64,
}

/// A lowering, and whether its FIFOs have flags.
const METHODS: [(Lowering, bool); 4] = [
    (Lowering::Fifo, false),
    (Lowering::Fifo, true),
    (Lowering::Direct, false),
    (Lowering::Packets, false),
];

impl Verdict {
    /// What holds for all sites. It is as if the ones that want more wanted only as much.
    fn and(self, other: Self) -> Self {
        Self {
            is_busy: self.is_busy | other.is_busy,
            capacities: std::array::from_fn(|at| self.capacities[at].min(other.capacities[at])),
            instances: std::array::from_fn(|at| self.instances[at].min(other.instances[at])),
            slot_bytes: self.slot_bytes.max(other.slot_bytes),
            needs_oldest: self.needs_oldest | other.needs_oldest,
        }
    }
}

impl Plans {
    /// Makes `kind` ready, along with what its other counts will need. Returns false if some GPU was
    /// too busy to load a kernel.
    pub(in crate::cuda) fn prepare(
        &mut self,
        setup: &mut Setup<'_>,
        (watch, registry, gpus): (&Watch, &mut Registry, Gpus),
        kind: Kind<'_>,
    ) -> Result<bool, Stop> {
        let (plan, lowering) = (kind.plan, kind.candidate.lowering);
        tracing::debug!(rank = setup.sites.own_ranks()[0].0, %plan, %lowering, "preparing the GPU");
        quiet::collect();
        let load = Load::new(0, true, kind.call.reduction.operator);
        // Buffers may be registered at any time, and that must not make a call a first one again.
        let can_be_direct = registry.takes_buffers()
            && policy::can_choose(Machine::Cuda(gpus), plan, Lowering::Direct, load, None);
        let attempts = lowering == Lowering::Fifo && can_be_direct;
        // By `METHODS`.
        let mut wanted = [
            None,
            None,
            (attempts || lowering == Lowering::Direct).then_some(plan),
            (lowering == Lowering::Packets).then_some(plan),
        ];
        for other in
            [plan].into_iter().chain(&*kind.candidate.family).filter(|_| lowering == Lowering::Fifo)
        {
            let place: &mut Option<&Plan> = &mut wanted[usize::from(has_flags(other))];
            if other.has_steps_of(plan)
                && place.is_none_or(|known| known.instances() < other.instances())
            {
                *place = Some(other);
            }
        }

        let mut own = Verdict::zeroed();
        let mut kernels = [const { None }; 4];
        for (at, plan) in wanted.iter().enumerate().filter_map(|(at, plan)| Some((at, (*plan)?))) {
            let (lowering, has_flags) = METHODS[at];
            kernels[at] = self.load(setup, plan, kind.kernel(lowering, has_flags))?;
            let Some(kernel) = &kernels[at] else {
                own.is_busy = 1;
                break;
            };
            own.capacities[at] = 1 + (kernel.capacity(WARP) / setup.sites.own_ranks().len()) as u64;
        }
        own.instances = [0, 1].map(|at| wanted[at].map_or(0, |plan| plan.instances() as u64));
        own.slot_bytes = self.slot_bytes(kind, gpus) as u64;
        let oldest = self.oldest(plan);
        own.needs_oldest = oldest.is_some_and(|at| self.prepared[at].is_captured).into();
        let said = setup.round(bytemuck::cast_slice(&[own]))?;
        let verdicts = said.iter().map(|words| {
            bytemuck::pod_read_unaligned(&bytemuck::bytes_of(words)[..size_of::<Verdict>()])
        });
        let all = verdicts.fold(own, Verdict::and);
        if all.is_busy != 0 {
            let is_new = |kernel: &Arc<Resident>| {
                !self.early_kernels.iter().any(|it| Arc::ptr_eq(it, kernel))
            };
            let new = Vec::from_iter(kernels.into_iter().flatten().filter(is_new));
            self.early_kernels.extend(new);
            return Ok(false);
        }

        self.forget(watch, oldest, all.needs_oldest != 0);
        self.remember(watch, plan);
        let prepared = self.prepared.last_mut().ok_or_else(unprepared)?;
        for (((lowering, has_flags), kernel), capacity) in
            METHODS.into_iter().zip(kernels).zip(all.capacities)
        {
            if let Some((resident, blocks_per_rank)) =
                kernel.zip((capacity as usize).checked_sub(1))
            {
                prepared
                    .kernels
                    .insert(kind.kernel(lowering, has_flags), Loaded { resident, blocks_per_rank });
            }
        }
        (self.patience, self.early_kernels) = Default::default();
        prepared.can_be_direct = can_be_direct;
        check_fits(kind, prepared.kernel(kind.own_kernel())?.blocks_per_rank, gpus.is_one_grid)
            .map_err(Stop::Refused)?;
        self.connect(setup, (watch, registry), kind, wanted, all)?;
        // No site's kernel may spin while another is still mapping.
        setup.round(&[])?;
        Ok(true)
    }

    /// `None` if the GPU is too busy.
    fn load(
        &mut self,
        setup: &Setup<'_>,
        plan: &Plan,
        key: KernelKey,
    ) -> Result<Option<Arc<Resident>>, Stop> {
        if let Some(loaded) = self.recall(plan).and_then(|prepared| prepared.kernels.get(&key)) {
            return Ok(Some(loaded.resident.clone()));
        }
        let (KernelKey { data_type, operator, .. }, scope) = (key, setup.sites.scope());
        let (ptx, threads) = match key.lowering == Lowering::Fifo {
            true => (ptx_module(plan, data_type, operator, scope)?, abi::MAX_THREADS),
            false => (
                direct_ptx_module(plan, key.lowering, (data_type, operator), scope)?,
                direct_abi::MAX_THREADS,
            ),
        };
        let patience = self.patience.now(setup.timeout());
        let kernel = setup.gpu.plan_kernel(ptx, threads, patience)?;
        if kernel.is_none() {
            tracing::info!(%plan, "the GPU is too busy to load a kernel, so this call runs step by step");
            self.patience.run_out(patience);
        }
        Ok(kernel)
    }

    /// Enough for every count for which packets are chosen, unless the caller is choosing.
    fn slot_bytes(&self, Kind { plan, call, .. }: Kind<'_>, gpus: Gpus) -> usize {
        let shares = plan.input_shares().max(plan.output_shares());
        let is_chosen = call.options.lowering().is_none() && !gpus.is_one_grid;
        let usual = if is_chosen { policy::PACKETS_BEFORE_FIFOS / shares } else { 0 };
        Cut::new(plan, call.share_bytes().max(usual), self.tuning).slot_bytes()
    }

    /// The plan that must go if `plan` is to be prepared.
    fn oldest(&mut self, plan: &Plan) -> Option<usize> {
        let is_new = self.recall(plan).is_none();
        let mut unpinned = self.prepared.iter().enumerate().filter(|(_, it)| !it.is_pinned);
        let is_full = unpinned.clone().count() >= MOST_PREPARED + 2 * plan.ranks();
        unpinned.next().map(|(at, _)| at).filter(|_| is_new && is_full)
    }

    fn forget(&mut self, watch: &Watch, oldest: Option<usize>, is_needed: bool) {
        match oldest {
            Some(at) if is_needed => self.prepared[at].is_pinned = true,
            Some(at) => watch.name_plan(self.prepared.remove(at).number, None),
            None => {}
        }
    }

    /// Makes `plan`'s the last of those that are prepared.
    fn remember(&mut self, watch: &Watch, plan: &Plan) {
        if self.recall(plan).is_none() {
            self.count += 1;
            watch.name_plan(self.count, Some(plan));
            self.prepared.push(Prepared {
                plan: plan.clone(),
                number: self.count,
                is_captured: false,
                is_pinned: false,
                can_be_direct: false,
                kernels: Default::default(),
                tables: Vec::new(),
                packets: Vec::new(),
            });
        }
    }

    /// Gives the last of those that are prepared its memory.
    fn connect(
        &mut self,
        setup: &mut Setup<'_>,
        (watch, registry): (&Watch, &mut Registry),
        kind: Kind<'_>,
        wanted: [Option<&Plan>; 4],
        all: Verdict,
    ) -> Result<(), Stop> {
        let prepared = self.prepared.last_mut().ok_or_else(unprepared)?;
        let blocks = kind.plan.executable().blocks_per_rank() as u64;
        for (at, plan) in wanted[..2].iter().enumerate() {
            let instances = all.instances[at].min(all.capacities[at].saturating_sub(1) / blocks);
            if let Some(plan) = plan.filter(|_| instances > 0) {
                let plan = plan.with_instances(instances as usize)?;
                if prepared.tables_for(&plan).is_none() {
                    let connections = (&mut self.connections, &watch.proxies);
                    prepared.tables.push(Tables::new(setup, connections, &plan, self.tuning)?);
                }
            }
        }
        if wanted[2].is_some() && self.signals.is_none() {
            self.signals =
                Some(setup.window(Contents::Zeros, |_| (MAX_BLOCKS * SIGNAL_BYTES) as usize)?);
        }
        let slot_bytes = all.slot_bytes as usize;
        if wanted[3].is_some()
            && prepared.packets.last().is_none_or(|(bytes, _)| *bytes < slot_bytes)
        {
            let slots = kind.plan.direct(Lowering::Packets)?.packet_slots;
            let bytes = (slots * SLOT_SPREAD as usize)
                .saturating_mul(slot_bytes)
                .saturating_add(PACKET_HEADER_BYTES as usize);
            prepared.packets.push((slot_bytes, setup.window(Contents::Zeros, |_| bytes)?));
        }
        let cut = Cut::new(kind.plan, kind.call.share_bytes(), self.tuning);
        self.workspace.grow(
            setup,
            registry,
            direct::scratch_bytes(kind.plan, kind.candidate.lowering, cut),
        )
    }
}
