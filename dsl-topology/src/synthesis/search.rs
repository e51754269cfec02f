//! Tries routings and ways to run them, and keeps the plan that the simulator finds fastest.

use ringsmith_compiler::internal::{MAX_INSTANCES, Shape, Tuning};
use ringsmith_compiler::{Collective, Error, ErrorKind, Plan, Protocol};

use super::balance::{self, MAX_TRANSFERS};
use super::chunk::{Errand, Routing, Trip, errands};
use super::peers::Peers;
use super::program::{Channels, Writer};
use super::router::Router;
use super::schedule::schedule;
use super::{Progress, SYNTHESISED, Synthesis};
use crate::optimum::Optimum;
use crate::simulate::{quick_time_us, thorough_time_us};
use crate::topology::Graph;

/// A plan is good enough when its time is at most this times that of its busiest link.
const GOOD_TIME: f64 = 1.04;
/// Past this, a large call gets other routings too.
const POOR_TIME: f64 = 1.07;
/// Past this, plans that take long to compile are tried too.
const BAD_TIME: f64 = 1.3;
/// Another plan must be so much faster to be worth more blocks or steps.
const GAIN: f64 = 1.01;
/// A schedule is timed for so many, each of which moves a GPU's tile at a time.
const USUAL_INSTANCES: f64 = 8.0;
const TILE_BYTES: f64 =
    USUAL_INSTANCES * (Tuning::CUDA.fifo_bytes / Tuning::CUDA.fifo_tiles) as f64;
/// Less of a chunk is not worth another instance.
const LEAST_INSTANCE_BYTES: f64 = 4096.0;

pub(super) struct Search<'a> {
    pub(super) request: &'a Synthesis<'a>,
    pub(super) shape: Shape,
    pub(super) max_blocks: usize,
    /// With every connection that the topology has.
    pub(super) graph: &'a Graph,
    pub(super) optimum: Optimum,
    /// The least time of the busiest link, for each byte of a share.
    pub(super) least: f64,
    pub(super) report: &'a mut dyn FnMut(Progress),
    pub(super) best: Option<Found>,
    /// Why a plan that passed a limit did so.
    pub(super) refusal: Option<String>,
    /// The transfers of the plans so far.
    pub(super) simulated: usize,
}

pub(super) struct Found {
    pub(super) plan: Plan,
    pub(super) time_us: f64,
    /// That of its busiest link.
    pub(super) load_us: f64,
    is_timed_thoroughly: bool,
}

impl Search<'_> {
    pub(super) fn run(mut self, peers: &Peers) -> Result<Found, Error> {
        let latencies = peers.usual.iter().flat_map(|it| &it.connections).map(|it| it.latency_us);
        let transfer_us = latencies.fold(0.0, f64::max) + 2.0 * self.step_us(0.0);
        if self.least * self.share_bytes() <= 200.0 * transfer_us {
            peers.usual.iter().rev().take(2).try_for_each(|graph| self.try_shallow(graph))?;
        }
        // Where links take little of the time, nothing is gained by evening them out.
        if self.least > 0.0 && self.best.as_ref().is_none_or(|it| it.load_us > 0.05 * it.time_us) {
            self.simulated = 0;
            self.try_balanced(&peers.usual)?;
        }
        if self.best.is_none() && self.least > 0.0 {
            self.try_balanced(&peers.fewest)?;
        }
        if self.best.is_none() {
            peers
                .fewest
                .iter()
                .chain(&peers.usual)
                .try_for_each(|graph| self.try_shallow(graph))?;
        }
        let Some(best) = self.best.take() else {
            let message =
                format!("no plan was found that fits: {}", self.refusal.unwrap_or_default());
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        self.timed_thoroughly(best)
    }

    pub(super) fn share_bytes(&self) -> f64 {
        self.request.bytes as f64 / self.shape.input_shares().max(self.shape.output_shares()) as f64
    }

    fn chunk_bytes(&self, routing: &Routing) -> f64 {
        (self.share_bytes() / routing.chunks as f64).max(1.0)
    }

    /// How long a block takes to load and store its part of a tile.
    fn step_us(&self, tile_bytes: f64) -> f64 {
        let device = &self.request.topology.device;
        device.step_us
            + device.signal_us
            + 2.0 * tile_bytes / USUAL_INSTANCES * device.copy.us_per_byte
    }

    fn best_us(&self) -> f64 {
        self.best.as_ref().map_or(f64::INFINITY, |best| best.time_us)
    }

    fn is_spent(&self) -> bool {
        self.best.is_some() && self.simulated > self.request.effort.simulating
    }

    /// Whether the best plan so far is about as fast as any with this routing can be, or must do.
    fn is_exhausted(&self, routing: &Routing) -> bool {
        self.is_spent() || self.best_us() <= GOOD_TIME * routing.us_per_byte * self.share_bytes()
    }

    /// Tries plans in which every chunk takes as few transfers as it can.
    fn try_shallow(&mut self, graph: &Graph) -> Result<(), Error> {
        let (least, free) = (self.least, vec![0.0; graph.links.len()]);
        let shallow = |errands| Router::new(graph, errands, least, &free).routing();
        if self.shape.collective() == Collective::AllReduce {
            let trip =
                |rank| Trip { chunk: rank, errand: Errand::Spread(rank), connections: Vec::new() };
            self.try_channels(graph, &shallow(((0..graph.ranks).map(trip).collect(), 1)), true)?;
        }
        self.try_channels(graph, &shallow(errands(self.shape, 1)), false)
    }

    fn try_balanced(&mut self, choices: &[Graph]) -> Result<(), Error> {
        let Some(fullest) = choices.last() else { return Ok(()) };
        let optimum = match fullest.connections.len() == self.graph.connections.len() {
            true => self.optimum.clone(),
            false => Optimum::new(fullest, self.shape, self.least),
        };
        let mut least_parts = 1;
        // More chunks leave more room for shallow trees.
        for _ in 0..3 {
            let routings = balance::routings(
                choices,
                (self.shape, least_parts, self.request.effort.routing),
                (&optimum, self.least),
                self.report,
            );
            routings
                .iter()
                .rev()
                .try_for_each(|(graph, routing)| self.try_repeated(graph, routing))?;
            let Some((_, last)) = routings.last() else { break };
            let is_poor = self.best_us() > POOR_TIME * last.us_per_byte * self.share_bytes();
            if !is_poor
                || self.is_spent()
                || self.chunk_bytes(last) < 4.0 * TILE_BYTES
                || 2 * last.transfers() > MAX_TRANSFERS / 4
            {
                break;
            }
            least_parts = 2 * last.chunks / errands(self.shape, 1).1;
        }
        Ok(())
    }

    /// A schedule starts and ends with idle links, which count for less if each way is taken several times.
    fn try_repeated(&mut self, graph: &Graph, routing: &Routing) -> Result<(), Error> {
        for times in [1, 2, 4, 8] {
            let before_us = self.best_us();
            let is_bad = before_us > BAD_TIME * routing.us_per_byte * self.share_bytes();
            let most = if is_bad { MAX_TRANSFERS } else { MAX_TRANSFERS / 4 };
            if self.is_exhausted(routing) || times > 1 && times * routing.transfers() > most {
                break;
            }
            self.try_channels(graph, &routing.repeated(times), false)?;
            if self.best_us() == before_us && times != 2 {
                break;
            }
        }
        Ok(())
    }

    fn try_channels(
        &mut self,
        graph: &Graph,
        routing: &Routing,
        gathers_inputs: bool,
    ) -> Result<(), Error> {
        let (shape, tile_bytes) = (self.shape, self.chunk_bytes(routing).min(TILE_BYTES));
        let transfers = schedule(graph, routing, tile_bytes, self.step_us(tile_bytes));
        let is_rooted = matches!(shape.collective(), Collective::Broadcast | Collective::Reduce);
        let stages = if tile_bytes < TILE_BYTES { &[1, 2][..] } else { &[1, 2, 3, 4, 6] };
        let ways = stages.iter().map(|&it| Channels::Stages(it)).chain([Channels::ByDepth]);
        let ways = ways.chain(is_rooted.then_some(Channels::ByChunk));
        let mut writers =
            Vec::from_iter(ways.map(|channels| Writer::new(graph, &transfers, channels)));
        writers.sort_by_key(Writer::blocks_per_rank);

        let name = format!("{}{SYNTHESISED}", shape.collective());
        let builder =
            Plan::builder(&name, shape.collective(), shape.ranks()).chunks(routing.chunks);
        let builder = if is_rooted { builder.root(shape.root().index()) } else { builder };
        let builder = builder.in_place(shape.in_place()).in_order();
        for writer in writers {
            let (blocks, most) = (writer.blocks_per_rank(), self.max_blocks);
            if blocks > most {
                self.refusal
                    .get_or_insert(format!("a rank needs {blocks} blocks, and may have {most}"));
            } else if !self.is_exhausted(routing) {
                let plan = builder.compile(|p| writer.write(p, shape, gathers_inputs))?;
                self.try_protocols(&plan, routing)?;
            }
        }
        Ok(())
    }

    fn try_protocols(&mut self, plan: &Plan, routing: &Routing) -> Result<(), Error> {
        let topology = self.request.topology;
        self.try_instances(plan, routing)?;
        // LL needs its stores to arrive whole, which a network does not promise.
        let is_one_node = topology.nodes(plan.ranks()).count() == 1;
        if self.chunk_bytes(routing) < TILE_BYTES && !topology.is_host() && is_one_node {
            self.try_instances(&plan.with_protocol(Protocol::LL)?, routing)?;
        }
        let time_us = self.best_us();
        (self.report)(Progress::Simulated { time_us });
        Ok(())
    }

    /// From the most down, for as long as fewer are about as fast.
    fn try_instances(&mut self, plan: &Plan, routing: &Routing) -> Result<(), Error> {
        let Synthesis { topology, bytes, target, .. } = *self.request;
        let fitting = self.max_blocks / plan.blocks_per_rank().max(1);
        let useful = if topology.is_host() {
            1
        } else {
            (self.chunk_bytes(routing) / LEAST_INSTANCE_BYTES) as usize
        };
        let most = fitting.min(useful).clamp(1, MAX_INSTANCES);
        let load_us = routing.us_per_byte * self.share_bytes();
        let (mut fastest_us, mut chosen) = (f64::INFINITY, None);
        for instances in
            std::iter::successors(Some(most), |&it| (it > 1).then(|| it.next_power_of_two() / 2))
        {
            let plan = plan.with_instances(instances)?;
            if let Some(Err(error)) = target.map(|target| plan.export(target).fixed_root().file()) {
                self.refusal = Some(error.to_string());
                continue;
            }
            self.simulated += routing.transfers();
            let time_us = quick_time_us(&plan, bytes, topology)?;
            if time_us > fastest_us * GAIN {
                break;
            }
            fastest_us = fastest_us.min(time_us);
            chosen = Some(Found { plan, time_us, load_us, is_timed_thoroughly: false });
        }
        let Some(mut found) = chosen.filter(|it| it.time_us * GAIN < self.best_us()) else {
            return Ok(());
        };
        // Stages drift apart over many tiles, so a few can flatter a plan that would end the search.
        if found.time_us < 1.1 * load_us {
            found = self.timed_thoroughly(found)?;
        }
        if found.time_us < self.best_us() {
            self.best = Some(found);
        }
        Ok(())
    }

    fn timed_thoroughly(&self, mut found: Found) -> Result<Found, Error> {
        if !std::mem::replace(&mut found.is_timed_thoroughly, true) {
            found.time_us =
                thorough_time_us(&found.plan, self.request.bytes, self.request.topology)?;
        }
        Ok(found)
    }
}
