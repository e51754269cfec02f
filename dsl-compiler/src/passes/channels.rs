//! Chooses which transfers will fuse into chains, and a channel for each chain.
//!
//! A fused step ties the connection it receives on to the one it sends on: they must share a block,
//! and a connection's end has only one. Chains that would tie an end in two ways go on different
//! channels, or are cut.

use rustc_hash::FxHashMap;

use super::hints::{HintedBlock, HintedBlocks};
use super::{Track, Transfer, TransferId};
use crate::ir::{Channel, Rank};

/// Stands for the peer of a hinted block's unused end, to which nothing can be tied.
const NOBODY: Rank = Rank(u32::MAX);

/// Chains without a hint get one of the first `limit` channels. Afterwards, `forwards` is set only
/// where fusing would keep one block per connection end.
pub(super) fn assign(transfers: &mut [Transfer], hinted: &HintedBlocks, limit: u32) {
    let next = keep_longest_continuations(transfers);
    let pins = first_pins(transfers, &next);
    let mut tracks = FxHashMap::<Track, Ties>::default();
    for (label, &HintedBlock { track, recv_from, send_to }) in &hinted.blocks {
        let [from, to] = [recv_from, send_to].map(|peer| peer.unwrap_or(NOBODY));
        tracks.entry(track).or_default().insert(Hop { from, through: label.rank, to });
    }
    for first in 0..transfers.len() {
        if transfers[first].forwards.is_some() || next[first].is_none() {
            continue;
        }
        let chain = || std::iter::successors(Some(first), |&at| next[at].map(TransferId::index));
        let hops = || {
            let pairs = chain().zip(chain().skip(1)).map(|(a, b)| (&transfers[a], &transfers[b]));
            pairs
                .take_while(|(_, out)| {
                    !out.is_pinned || Some(out.connection.track.channel) == pins[first]
                })
                .map(|(incoming, outgoing)| Hop {
                    from: incoming.connection.from,
                    through: incoming.connection.to,
                    to: outgoing.connection.to,
                })
        };
        let channels = pins[first].map_or(0..limit, |pin| pin.0..pin.0 + 1).map(Channel);
        let instance = transfers[first].connection.track.instance;
        let (track, fused) =
            best_track(&mut tracks, channels.map(|channel| Track { instance, channel }), hops);
        for (place, at) in chain().enumerate() {
            if place > fused {
                // The rest is a chain of its own, which the outer loop has yet to reach.
                transfers[at].forwards = None;
                break;
            }
            transfers[at].connection.track = track;
        }
    }
}

/// By transfer: the first channel that a hint asks for, from there to the end of its chain.
fn first_pins(transfers: &[Transfer], next: &[Option<TransferId>]) -> Vec<Option<Channel>> {
    let mut pins = vec![None; transfers.len()];
    for (at, transfer) in transfers.iter().enumerate().rev() {
        let own = transfer.is_pinned.then_some(transfer.connection.track.channel);
        pins[at] = own.or_else(|| pins[next[at]?.index()]);
    }
    pins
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

/// Ties as long a start of the chain as any candidate can take; returns it and that length.
fn best_track<I: Iterator<Item = Hop>>(
    tracks: &mut FxHashMap<Track, Ties>,
    candidates: impl Iterator<Item = Track>,
    hops: impl Fn() -> I,
) -> (Track, usize) {
    let mut best = None;
    for track in candidates {
        let ties = tracks.entry(track).or_default();
        let Tied { held, is_whole, added } = ties.tie(hops());
        if is_whole {
            return (track, held);
        }
        ties.untie(added);
        if best.is_none_or(|(_, most)| held > most) {
            best = Some((track, held));
        }
    }
    let best = best.unwrap_or((Track { instance: 0, channel: Channel(0) }, 0));
    tracks.entry(best.0).or_default().tie(hops());
    best
}

#[derive(Clone, Copy)]
struct Hop {
    from: Rank,
    through: Rank,
    to: Rank,
}

/// The connections of one track that share a block, by (rank, peer).
#[derive(Default)]
struct Ties {
    passes_to: FxHashMap<(Rank, Rank), Rank>,
    takes_from: FxHashMap<(Rank, Rank), Rank>,
}

struct Tied {
    /// How many hops hold.
    held: usize,
    is_whole: bool,
    /// The ties that are new.
    added: Vec<Hop>,
}

impl Ties {
    /// Ties hops until one conflicts.
    fn tie(&mut self, hops: impl Iterator<Item = Hop>) -> Tied {
        let (mut held, mut added) = (0, Vec::new());
        for hop @ Hop { from, through, to } in hops {
            match self.passes_to.get(&(through, from)) {
                Some(&tied) if tied == to => {}
                None if !self.takes_from.contains_key(&(through, to)) => {
                    self.insert(hop);
                    added.push(hop);
                }
                _ => return Tied { held, is_whole: false, added },
            }
            held += 1;
        }
        Tied { held, is_whole: true, added }
    }

    fn insert(&mut self, Hop { from, through, to }: Hop) {
        self.passes_to.insert((through, from), to);
        self.takes_from.insert((through, to), from);
    }

    fn untie(&mut self, hops: Vec<Hop>) {
        for Hop { from, through, to } in hops {
            self.passes_to.remove(&(through, from));
            self.takes_from.remove(&(through, to));
        }
    }
}
