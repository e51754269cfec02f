//! Gives every rank the bytes of all, through their mailboxes.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use ringsmith_compiler::Error;

use super::Member;
use crate::job::board::MAILBOX_BYTES;
use crate::job::{Exposure, Signature};

impl Member {
    /// Blocks until all ranks have given as many bytes, and returns them by rank. Unless this is
    /// part of a larger call, [`finish_call`](Self::finish_call) must follow.
    pub(crate) fn exchange(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let mut all = vec![Vec::new(); self.ranks()];
        self.exchange_with(own, |rank, _, part| all[rank].extend_from_slice(part))?;
        Ok(all)
    }

    /// [`exchange`](Self::exchange) of one plain value from each rank.
    pub(crate) fn exchange_value<T: bytemuck::Pod>(&mut self, own: T) -> Result<Vec<T>, Error> {
        let mut all = vec![own; self.ranks()];
        self.exchange_with(bytemuck::bytes_of(&own), |rank, start, part| {
            bytemuck::bytes_of_mut(&mut all[rank])[start..][..part.len()].copy_from_slice(part);
        })?;
        Ok(all)
    }

    /// An [`exchange`](Self::exchange) that keeps nothing. `take` is given a rank, a place in that
    /// rank's bytes, and one mailbox of them from there.
    pub(crate) fn exchange_with(
        &mut self,
        own: &[u8],
        mut take: impl FnMut(usize, usize, &[u8]),
    ) -> Result<(), Error> {
        self.job.check()?;
        for start in (0..own.len().max(1)).step_by(MAILBOX_BYTES) {
            let part = &own[start..own.len().min(start + MAILBOX_BYTES)];
            let signature = Signature::of_exchange(own.len(), start);
            self.announce_with_mail(&signature, Exposure::default(), part);
            self.hear_all()?;
            // Pairs with the fence in `Board::mail_ahead`.
            fence(Release);
            if !self.all_agree(&signature) {
                self.check_agreement(Signature::eq)?;
            }
            let mail = &mut [0; MAILBOX_BYTES][..part.len()];
            for rank in self.all_ranks() {
                let mailbox = self.job.board.mailbox(rank, self.call);
                mail.iter_mut().zip(mailbox).for_each(|(byte, cell)| *byte = cell.load(Relaxed));
                take(rank.index(), start, mail);
            }
        }
        Ok(())
    }
}
