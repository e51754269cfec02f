//! Launches a call that all ranks of the process have handed over, on each of its GPUs.

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
use ringsmith_kernels::abi::RankBuffers;
use ringsmith_kernels::direct_abi::MAX_RANKS;
use smallvec::SmallVec;

use super::{Part, Plans, Ready, unprepared};
use crate::cuda::comm::registry::Registry;
use crate::cuda::comm::site::Site;
use crate::cuda::comm::stream::launch_jointly;
use crate::cuda::direct::DirectArguments;
use crate::cuda::driver::WARP;
use crate::cuda::launch::Arguments;
use crate::stepping::PlanCall;

impl Plans {
    /// The buffers of this process's ranks, and of the others if the call reaches into them.
    fn all_buffers(
        &self,
        registry: &Registry,
        call: &PlanCall<'_>,
    ) -> Result<SmallVec<[RankBuffers; MAX_RANKS]>, Error> {
        let buffers =
            |(rank, part): (u32, &Option<Part>)| match (part, call.peers.get(rank as usize)) {
                (Some(part), _) => Some(Ok(part.buffers)),
                (None, tokens) => {
                    let [input, output] = tokens?.map(|token| registry.address(Rank(rank), token));
                    Some(input.and_then(|input| {
                        Ok(RankBuffers { rank: rank.into(), input, output: output? })
                    }))
                }
            };
        (0..).zip(&self.parts).filter_map(buffers).collect()
    }

    /// # Safety
    ///
    /// The call must be prepared, and every rank must have vouched for its part.
    pub(super) unsafe fn launch(
        &self,
        site: &Site,
        registry: &Registry,
        call: &PlanCall<'_>,
    ) -> Result<(), Error> {
        let Ready { plan, prepared, direct, status } = &self.ready[&call.fingerprint];
        let direct_call =
            match Some(call.lowering).filter(|&it| it != ringsmith_compiler::Lowering::Fifo) {
                Some(access) => {
                    Some((self.direct_call(plan, access, call), self.all_buffers(registry, call)?))
                }
                None => None,
            };
        for (number, device) in site.devices.all.iter().enumerate() {
            let parts = self.parts_of(&device.ranks);
            launch_jointly(parts.clone().map(|part| &part.submission), |on| {
                site.watch.note_launch(on.timeout);
                site.watch.note_collective(on.is_captured);
                // Counting replays shows whether a rank that has left is needed.
                let replay_words = (on.is_captured && !site.is_one_grid())
                    .then(|| site.mesh.replay_words(&site.watch, number, device.ranks[0]));
                let arguments = Arguments {
                    share_bytes: call.share_bytes,
                    reduction: parts.clone().next().map_or(call.reduction, |part| part.reduction),
                    scalar_address: 0,
                    scratch: self.scratch[number].address(),
                    status: *status,
                    timeout: on.timeout,
                    most_threads: parts.clone().map(|part| part.most_threads).min().unwrap_or(WARP),
                };
                let stream = &*on.stream.stream;
                if let Some((direct_call, buffers)) = &direct_call {
                    let most_blocks = call.blocks.unwrap_or(usize::MAX).min(site.block_budget);
                    let what = DirectArguments {
                        workspace: &self.workspace,
                        call: direct_call,
                        most_blocks,
                        replay_words,
                    };
                    let on = (&site.devices, number, stream);
                    // SAFETY: as below; peers' buffers are mapped until all ranks have dropped them.
                    return unsafe { direct.launch(what, on, &arguments, buffers.iter().copied()) };
                }
                replay_words.map_or(Ok(()), |words| site.mesh.count_replay(words, number, on))?;
                let (prepared, buffers) =
                    (prepared.as_ref().ok_or_else(unprepared)?, parts.map(|part| part.buffers));
                // SAFETY: the caller vouches for the buffers, and all the ranks' streams are joined.
                unsafe { prepared.launch(plan, (number, stream), &arguments, buffers) }
            })?;
        }
        Ok(())
    }
}
