//! One rank's runs of plans through FIFOs, on connections in its job's shared memory.

use std::sync::Arc;

use ringsmith_compiler::Error;
use rustc_hash::FxHashMap;

use super::arithmetic::Arithmetic;
use super::fifo::{self, Fifo, FifoKey};
use super::rank::RankState;
use super::regions::pointer;
use crate::failure::Waiting;
use crate::job::Member;
use crate::stepping::{PlanCall, Progress};

pub(super) struct FifoPlans {
    rank: RankState,
    /// Where every connection of every plan so far is, between any ranks. All ranks run the same
    /// plans in the same order, so each works this out alone.
    offsets: FxHashMap<FifoKey, u64>,
    /// This rank's own.
    fifos: FxHashMap<FifoKey, Arc<Fifo>>,
}

impl FifoPlans {
    pub(super) fn new(member: &Member) -> Self {
        let (offsets, fifos) = Default::default();
        Self { rank: RankState::new(member.rank()), offsets, fifos }
    }

    pub(super) fn start(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        let PlanCall { plan, share_bytes, .. } = *call;
        let tuning = fifo::tuning(member.job(), plan.executable().blocks_per_rank());
        if !self.rank.is_prepared(plan) {
            let capacity = tuning.pipeline(plan).fifo_bytes;
            for (from, blocks) in member.all_ranks().zip(&plan.executable().ranks) {
                for key in blocks
                    .iter()
                    .filter_map(|block| Some((from, block.send_to?, block.channel, capacity)))
                {
                    self.offsets
                        .entry(key)
                        .or_insert_with(|| member.reserve(Fifo::bytes(capacity)));
                }
            }
        }
        let open = |key: FifoKey| {
            if let Some(fifo) = self.fifos.get(&key) {
                return Ok(fifo.clone());
            }
            let fifo = Fifo::of_job(member.job(), [key.0, key.1], key.3, self.offsets[&key])?;
            self.fifos.insert(key, fifo.clone());
            Ok(fifo)
        };
        self.rank.prepare(plan, share_bytes, tuning, open)?;
        self.rank.rewind(plan, share_bytes);
        (self.rank.input, self.rank.output) = (pointer(call.input), pointer(call.output));
        Ok(())
    }

    /// # Safety
    ///
    /// `call` must be the one that was started, and its regions on loan and as long as it implies.
    pub(super) unsafe fn poll(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Progress {
        // SAFETY: `start` readied the rank for this call, whose regions the caller vouches for.
        let round =
            unsafe { self.rank.advance(call.plan, call.share_bytes, arithmetic, &member.sleeper) };
        Progress::of(round.moved, round.stall.map(Waiting::Step))
    }
}
