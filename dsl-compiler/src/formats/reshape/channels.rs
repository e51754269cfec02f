//! Numbers channels afresh, to use few of them and crowd none.

use std::collections::HashMap;

use crate::ir::{Channel, Draft, Rank};

/// A rank's end of a connection, without its channel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct End {
    rank: Rank,
    peer: Rank,
    sends: bool,
}

impl End {
    fn opposite(self) -> Self {
        Self { rank: self.peer, peer: self.rank, sends: !self.sends }
    }
}

/// Blocks that connections join must share a channel. Each such group takes the first channel that
/// has its connections free and leaves no rank with over `most_peers` to send to or receive from.
pub(crate) fn pack_channels(draft: &mut Draft, most_peers: usize) {
    let mut blocks = Vec::new();
    let mut owners = HashMap::new();
    for (rank, _, block) in draft.blocks() {
        let peers = block.used_peers().into_iter().zip([true, false]);
        let ends = Vec::from_iter(
            peers.filter_map(|(peer, sends)| Some(End { rank, peer: peer?, sends })),
        );
        owners.extend(ends.iter().map(|&end| ((end, block.channel), blocks.len())));
        blocks.push((block.channel, ends));
    }

    let mut chosen = vec![None; blocks.len()];
    let mut peers = HashMap::<(Channel, Rank, bool), Vec<Rank>>::new();
    for first in 0..blocks.len() {
        let (mut group, mut ends, mut pending) = (Vec::new(), Vec::<End>::new(), vec![first]);
        while let Some(at) = pending.pop() {
            if chosen[at].is_none() {
                chosen[at] = Some(Channel(0));
                group.push(at);
                let (channel, own) = &blocks[at];
                ends.extend(own);
                pending
                    .extend(own.iter().filter_map(|end| owners.get(&(end.opposite(), *channel))));
            }
        }
        let mut needed = HashMap::<_, usize>::new();
        ends.iter().for_each(|end| *needed.entry((end.rank, end.sends)).or_default() += 1);
        let fits = |channel: Channel, end: &End| {
            peers.get(&(channel, end.rank, end.sends)).is_none_or(|taken| {
                taken.len() + needed[&(end.rank, end.sends)] <= most_peers
                    && !taken.contains(&end.peer)
            })
        };
        let channel = (0..u32::MAX).map(Channel).find(|&c| ends.iter().all(|end| fits(c, end)));
        group.into_iter().for_each(|at| chosen[at] = channel);
        for (end, channel) in ends.into_iter().filter_map(|end| Some((end, channel?))) {
            peers.entry((channel, end.rank, end.sends)).or_default().push(end.peer);
        }
    }
    for (block, channel) in draft.ranks.iter_mut().flat_map(|rank| &mut rank.blocks).zip(chosen) {
        block.channel = channel.unwrap_or(block.channel);
        [block.send_to, block.recv_from] = block.used_peers();
    }
}
