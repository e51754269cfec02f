//! Sends and receives that wait on the host for their other ends.
//!
//! Within a process a transfer is launched only together with its other end. So no kernel waits for
//! one that is not launched yet, and ranks that share a GPU need not run kernels side by side.

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_kernels::transfer_abi::Label;

use super::mesh::{Network, Posted, QUEUE_WORDS, TRANSFER_WORDS};
use super::site::Site;
use super::stream::{Submission, launch_jointly};
use crate::call::{Direction, Transfer};

/// One rank's transfers that are not launched yet.
#[derive(Default)]
struct Pending {
    submission: Option<Submission>,
    /// In order of peer, direction and number.
    waiting: Vec<Posted>,
    /// Those for the next launch, likewise.
    matched: Vec<Posted>,
}

pub(super) struct Transfers {
    pub(super) network: Network,
    /// By rank.
    ranks: Vec<Pending>,
    has_news: bool,
    words: Vec<u64>,
}

fn queue_of(transfer: &Posted) -> (Rank, bool) {
    (transfer.peer, transfer.sends)
}

fn queues(transfers: &[Posted]) -> impl Iterator<Item = &[Posted]> + Clone {
    transfers.chunk_by(|a, b| queue_of(a) == queue_of(b))
}

impl Transfers {
    pub(super) fn new(network: Network, ranks: usize) -> Self {
        let ranks = (0..ranks).map(|_| Pending::default()).collect();
        Self { network, ranks, has_news: false, words: Vec::new() }
    }

    pub(super) fn post(
        &mut self,
        site: &Site,
        rank: Rank,
        submission: Submission,
        transfers: &[Transfer],
    ) -> Result<(), Error> {
        let (count, most) = (transfers.len(), site.mesh.most_transfers);
        if count > most {
            let message = format!("a group has {count} sends and receives, but at most {most} fit");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let pending = &mut self.ranks[rank.index()];
        pending.submission = Some(submission);
        pending.waiting.extend(transfers.iter().enumerate().map(|(number, transfer)| Posted {
            peer: transfer.peer,
            sends: transfer.direction == Direction::Send,
            number,
            address: transfer.region.address,
            label: Label::new(transfer.type_number(), transfer.region.bytes as u64),
        }));
        pending.waiting.sort_unstable_by_key(|transfer| (queue_of(transfer), transfer.number));
        // Which transfers meet when depends on timing, and must not decide what is allocated.
        pending.matched.reserve(count);
        let most_at_once: usize = self.ranks.iter().map(|pending| pending.waiting.capacity()).sum();
        self.words.clear();
        self.words.reserve(most_at_once * (QUEUE_WORDS + TRANSFER_WORDS));
        self.has_news = true;
        Ok(())
    }

    pub(super) fn withdraw(&mut self, rank: Rank) {
        self.ranks[rank.index()] = Pending::default();
    }

    pub(super) fn waiting(&self, rank: Rank) -> &[Posted] {
        &self.ranks[rank.index()].waiting
    }

    /// Launches all that have met their other ends, and returns whether any had.
    ///
    /// # Safety
    ///
    /// Whatever was posted and not withdrawn must still be on loan.
    pub(super) unsafe fn launch_matched(&mut self, site: &Site) -> Result<bool, Error> {
        if !std::mem::take(&mut self.has_news) || !self.find_matches(site) {
            return Ok(false);
        }
        let _turn = site.take_turn();
        for (number, device) in site.devices.all.iter().enumerate() {
            let ranks = device.ranks.iter().map(|&rank| (rank, &self.ranks[rank.index()]));
            let ranks = ranks.filter(|(_, pending)| !pending.matched.is_empty());
            let all_queues = ranks.clone().flat_map(|(rank, pending)| {
                queues(&pending.matched).map(move |queue| (rank, queue))
            });
            launch_jointly(
                ranks.filter_map(|(_, pending)| pending.submission.as_ref()),
                // SAFETY: the caller vouches for the buffers, and the ranks' streams are joined.
                |on| unsafe {
                    site.mesh.launch(
                        (self.network, &site.watch),
                        (number, on),
                        all_queues,
                        &mut self.words,
                    )
                },
            )?;
        }
        for Pending { submission, waiting, matched } in &mut self.ranks {
            let mut launched = matched.drain(..).peekable();
            waiting.retain(|transfer| {
                launched.next_if(|next| next.number == transfer.number).is_none()
            });
            submission.take_if(|_| waiting.is_empty());
        }
        Ok(true)
    }

    fn find_matches(&mut self, site: &Site) -> bool {
        for rank in 0..self.ranks.len() {
            let mut matched = std::mem::take(&mut self.ranks[rank].matched);
            matched.clear();
            for queue in queues(&self.ranks[rank].waiting) {
                let (peer, sends) = queue_of(&queue[0]);
                let (theirs, other_end) = (self.waiting(peer), (Rank(rank as u32), !sends));
                let met = theirs.partition_point(|transfer| queue_of(transfer) <= other_end)
                    - theirs.partition_point(|transfer| queue_of(transfer) < other_end);
                matched.extend(queue.iter().take(if site.has_all_ranks {
                    met
                } else {
                    usize::MAX
                }));
            }
            self.ranks[rank].matched = matched;
        }
        self.ranks.iter().any(|pending| !pending.matched.is_empty())
    }
}
