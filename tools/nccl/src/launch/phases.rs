//! Cuts a group into phases, which the fallback and Ringsmith launch in turn.
//!
//! Each GPU must get its collectives in the order of their calls. A launch can also block until all ranks
//! of a collective have made it, so those that one thread drives must have it in one phase. Sends and
//! receives wait for each other, so all go together in the last.

use std::collections::HashMap;

/// What decides a call's phase.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) gpu: usize,
    /// Tell its rank from any other, and its communicator from any other.
    pub(crate) rank: usize,
    pub(crate) clique: u64,
    pub(crate) is_collective: bool,
    pub(crate) is_ringsmiths: bool,
}

/// By call. Ringsmith's are the odd ones. `None` if two GPUs have collectives in opposite orders.
pub(crate) fn assign(calls: &[Entry]) -> Option<Vec<usize>> {
    let from =
        |least: usize, call: &Entry| least + usize::from((least % 2 == 1) != call.is_ringsmiths);
    let (mut phases, mut of_collective) = (vec![0; calls.len()], HashMap::new());
    loop {
        let (mut of_gpu, mut counts, mut has_moved) = (HashMap::new(), HashMap::new(), false);
        for (call, phase) in calls.iter().zip(&mut phases).filter(|(call, _)| call.is_collective) {
            let count = counts.entry(call.rank).and_modify(|it| *it += 1).or_insert(0_usize);
            let shared = of_collective.entry((call.clique, *count)).or_insert(0);
            let latest = of_gpu.entry(call.gpu).or_insert(0);
            let least = from((*shared).max(*latest), call);
            has_moved |= least != *phase;
            (*phase, *shared, *latest) = (least, least, least);
        }
        let last = phases.iter().copied().max().unwrap_or(0);
        if last > calls.len() {
            return None;
        }
        if !has_moved {
            let place = |(call, phase): (&Entry, usize)| {
                if call.is_collective { phase } else { from(last, call) }
            };
            return Some(calls.iter().zip(phases).map(place).collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call is a communicator's letter, its GPU, and `r` for Ringsmith, `n` for NCCL or `s` for a send.
    fn phases(calls: &str) -> Option<Vec<usize>> {
        let entry = |call: &str| {
            let [clique, gpu, kind] = call.as_bytes().try_into().unwrap();
            let (gpu, rank) = (gpu.into(), usize::from(clique) << 8 | usize::from(gpu));
            Entry {
                gpu,
                rank,
                clique: clique.into(),
                is_collective: kind != b's',
                is_ringsmiths: kind == b'r',
            }
        };
        assign(&Vec::from_iter(calls.split(' ').map(entry)))
    }

    #[test]
    fn a_gpu_keeps_its_order_and_sends_go_last() {
        assert_eq!(phases("a0n a0s a0r b0r a0n a0r a0s").unwrap(), [0, 4, 1, 1, 2, 3, 4]);
    }

    #[test]
    fn the_ranks_of_a_collective_share_its_phase() {
        assert_eq!(phases("a0r a0n a1r a1n").unwrap(), [1, 2, 1, 2]);
        assert_eq!(phases("c2r a0r b0n c0r a1r b1n c1r").unwrap(), [3, 1, 2, 3, 1, 2, 3]);
    }

    #[test]
    fn opposite_orders_are_refused() {
        assert_eq!(phases("a0r b0n b1n a1r"), None);
    }
}
