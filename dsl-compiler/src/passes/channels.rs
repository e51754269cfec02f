//! Chooses which transfers will fuse into chains, and a channel for each chain.
//!
//! A fused step ties the connection it receives on to the one it sends on: they must share a block,
//! and a connection's end has only one. Chains that would tie an end in two ways go on different
//! channels, or are cut.

use std::collections::HashMap;

use super::{Transfer, TransferId};
use crate::ir::{Channel, Rank};

/// Each further channel costs blocks, and so multiprocessors.
const MAX_CHANNELS: u32 = 8;

/// Afterwards, `forwards` is set only where fusing would keep one block per connection end.
pub(super) fn assign(transfers: &mut [Transfer]) {
    let next = keep_longest_continuations(transfers);
    let mut channels = vec![Ties::default()];
    for first in 0..transfers.len() {
        if transfers[first].forwards.is_some() {
            continue;
        }
        let chain = || std::iter::successors(Some(first), |&at| next[at].map(TransferId::index));
        let hops = || {
            chain().zip(chain().skip(1)).map(|(incoming, outgoing)| Hop {
                from: transfers[incoming].connection.from,
                through: transfers[incoming].connection.to,
                to: transfers[outgoing].connection.to,
            })
        };
        let (channel, fused) = best_channel(&mut channels, hops);
        for (place, at) in chain().enumerate() {
            if place > fused {
                // The rest is a chain of its own, which the outer loop has yet to reach.
                transfers[at].forwards = None;
                break;
            }
            transfers[at].connection.channel = channel;
        }
    }
}

/// Leaves each transfer with at most one that forwards it, and returns those.
fn keep_longest_continuations(transfers: &mut [Transfer]) -> Vec<Option<TransferId>> {
    let mut next: Vec<Option<TransferId>> = vec![None; transfers.len()];
    let mut hops_after = vec![0_u32; transfers.len()];
    for at in (0..transfers.len()).rev() {
        let Some(previous) = transfers[at].forwards.map(TransferId::index) else { continue };
        let loser = if hops_after[at] + 1 >= hops_after[previous] {
            hops_after[previous] = hops_after[at] + 1;
            next[previous].replace(TransferId(at as u32)).map(TransferId::index)
        } else {
            Some(at)
        };
        if let Some(loser) = loser {
            transfers[loser].forwards = None;
        }
    }
    next
}

/// Ties as long a start of the chain as any channel can take; returns the channel and that length.
fn best_channel<I: Iterator<Item = Hop>>(
    channels: &mut Vec<Ties>,
    hops: impl Fn() -> I,
) -> (Channel, usize) {
    let mut best = (Channel(0), 0);
    for channel in (0..MAX_CHANNELS).map(Channel) {
        if channel.index() == channels.len() {
            channels.push(Ties::default());
        }
        let ties = &mut channels[channel.index()];
        let (fused, added) = ties.tie(hops());
        if hops().nth(fused).is_none() {
            return (channel, fused);
        }
        ties.untie(added);
        if fused > best.1 {
            best = (channel, fused);
        }
    }
    channels[best.0.index()].tie(hops());
    best
}

#[derive(Clone, Copy)]
struct Hop {
    from: Rank,
    through: Rank,
    to: Rank,
}

/// The connections of one channel that share a block, by (rank, peer).
#[derive(Clone, Default)]
struct Ties {
    passes_to: HashMap<(Rank, Rank), Rank>,
    takes_from: HashMap<(Rank, Rank), Rank>,
}

impl Ties {
    /// Ties hops until one conflicts. Returns how many hold, and the ties that are new.
    fn tie(&mut self, hops: impl Iterator<Item = Hop>) -> (usize, Vec<Hop>) {
        let (mut held, mut added) = (0, Vec::new());
        for hop @ Hop { from, through, to } in hops {
            match self.passes_to.get(&(through, from)) {
                Some(&tied) if tied == to => {}
                None if !self.takes_from.contains_key(&(through, to)) => {
                    self.passes_to.insert((through, from), to);
                    self.takes_from.insert((through, to), from);
                    added.push(hop);
                }
                _ => break,
            }
            held += 1;
        }
        (held, added)
    }

    fn untie(&mut self, hops: Vec<Hop>) {
        for Hop { from, through, to } in hops {
            self.passes_to.remove(&(through, from));
            self.takes_from.remove(&(through, to));
        }
    }
}
