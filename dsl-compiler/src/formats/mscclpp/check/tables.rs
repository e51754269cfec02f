//! Resolves the two levels of ids: an operation's into its block's lists, and those into the GPU's.

use rustc_hash::FxHashMap;

use super::document::{BufferType, ChannelType, Document, Gpu, Threadblock};

/// Of each type in a block, and likewise of remote buffers.
const MAX_CHANNELS: usize = 16;
const TYPES: [ChannelType; 2] = [ChannelType::Memory, ChannelType::Port];

#[derive(Clone, Copy)]
pub(super) struct Channel {
    pub(super) peer: u32,
    /// The counter that its signals raise.
    pub(super) outgoing: usize,
    /// The counter that its waits take from.
    pub(super) incoming: usize,
}

pub(super) struct GpuTables {
    /// Memory, then port.
    channels: [Vec<Channel>; 2],
    pub(super) semaphores: std::ops::Range<usize>,
}

/// Memory, then port.
#[derive(Default)]
pub(super) struct BlockTables {
    pub(super) channels: [Vec<Channel>; 2],
    pub(super) buffers: [Vec<(u32, BufferType)>; 2],
}

/// Also gives every counter's first value. The `k`th channel from A to B pairs with the `k`th of
/// its type from B to A.
pub(super) fn connect(document: &Document<'_>) -> (Vec<GpuTables>, Vec<i32>) {
    let (mut counters, mut ids, mut all) = (Vec::new(), FxHashMap::default(), Vec::new());
    for (rank, gpu) in (0_u32..).zip(&document.gpus) {
        let channels = TYPES.map(|of| {
            let lists = gpu.channels.iter().filter(|list| list.channel_type == of);
            let mut earlier = FxHashMap::<u32, u32>::default();
            Vec::from_iter(lists.flat_map(|list| &list.connected_to).map(|peer| {
                let nth = earlier.entry(peer.0).or_default();
                *nth += 1;
                let [outgoing, incoming] = [(rank, peer.0), (peer.0, rank)].map(|direction| {
                    *ids.entry((of, direction, *nth)).or_insert_with(|| {
                        counters.push(0);
                        counters.len() - 1
                    })
                });
                Channel { peer: peer.0, outgoing, incoming }
            }))
        });
        let first = counters.len();
        counters.extend(gpu.semaphores.iter().map(|semaphore| semaphore.init_value.0));
        all.push(GpuTables { channels, semaphores: first..counters.len() });
    }
    (all, counters)
}

/// A rank that the GPU names and the plan lacks.
pub(super) fn missing_peer(gpu: &Gpu<'_>, ranks: u32) -> Option<u32> {
    let connected = gpu.channels.iter().flat_map(|list| &list.connected_to);
    let peers = connected.chain(gpu.remote_buffers.iter().map(|buffer| &buffer.rank));
    peers.map(|peer| peer.0).find(|&peer| peer >= ranks)
}

/// An error completes a sentence that begins with the block's name.
pub(super) fn of_block(
    block: &Threadblock<'_>,
    gpu: &Gpu<'_>,
    tables: &GpuTables,
) -> Result<BlockTables, String> {
    let mut found = BlockTables::default();
    for (side, of) in TYPES.into_iter().enumerate() {
        let lists = block.channels.iter().filter(|list| list.channel_type == of);
        for id in lists.flat_map(|list| &list.channel_ids) {
            let channel = tables.channels[side].get(id.0 as usize);
            let missing = || format!("lists channel {}, which its rank does not have", id.0);
            found.channels[side].push(*channel.ok_or_else(missing)?);
        }
        let lists = block.remote_buffer_refs.iter().filter(|list| list.access_channel_type == of);
        for id in lists.flat_map(|list| &list.remote_buffer_ids).take(MAX_CHANNELS + 1) {
            let buffer = (gpu.remote_buffers.get(id.0 as usize))
                .filter(|buffer| buffer.access_channel_types.iter().take(4).any(|&it| it == of))
                .ok_or_else(|| {
                    format!("lists remote buffer {}, which that type of channel lacks", id.0)
                })?;
            found.buffers[side].push((buffer.rank.0, buffer.buffer));
        }
        if found.channels[side].len().max(found.buffers[side].len()) > MAX_CHANNELS {
            return Err(format!("has over {MAX_CHANNELS} channels or remote buffers of one type"));
        }
    }
    Ok(found)
}
