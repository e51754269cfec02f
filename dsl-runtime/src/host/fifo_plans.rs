//! One rank's runs of plans through FIFOs, on connections in its job's shared memory.

use std::sync::Arc;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Tuning;
use rustc_hash::FxHashMap;

use super::Round;
use super::memory::{Arithmetic, Fifo, FifoKey, PlanCall, fifo_tuning};
use super::rank::RankState;
use crate::job::Member;

pub(super) struct FifoPlans {
    rank: RankState,
    /// Where every connection of every plan so far is, between any ranks. All ranks run the same
    /// plans in the same order, so each works this out alone.
    offsets: FxHashMap<FifoKey, u64>,
    /// This rank's own.
    fifos: FxHashMap<FifoKey, Arc<Fifo>>,
    /// In place of the sizes that suit each plan. It is the same on all ranks.
    pub(super) tuning: Option<Tuning>,
}

impl FifoPlans {
    pub(super) fn new(member: &Member) -> Self {
        let (offsets, fifos) = Default::default();
        Self { rank: RankState::new(member.rank()), offsets, fifos, tuning: None }
    }

    pub(super) fn start(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        let plan = call.plan();
        let suited = || fifo_tuning(member.job(), plan.executable().blocks_per_rank());
        let tuning = self.tuning.unwrap_or_else(suited);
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
        self.rank.start(call, tuning, open)
    }

    pub(super) fn poll(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Round {
        self.rank.advance(call, arithmetic, &member.sleeper)
    }
}
