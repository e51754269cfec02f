//! Finds which sites of a host reach each other's GPUs, by moving real data.
//!
//! Some PCIe systems claim peer access and then corrupt what crosses, so the driver is not believed.

use ringsmith_compiler::Error;

use super::windows::Space;
use super::{Contents, Payload, Setup, Sites};
use crate::cuda::driver::{self, Memory};
use crate::cuda::launcher::{Launcher, OnLoan};

const WORDS: usize = 128;
const BYTES: usize = 8 * WORDS;

/// What a site gives its peers.
fn pattern(site: usize) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(site as u64);
    (0..WORDS).map(|_| rng.u64(..)).collect()
}

/// A site's memory starts with its own pattern. Then comes, for each site of the host, the pattern as
/// that one has written it, and as this one has read it.
fn written_by(number: usize) -> usize {
    (1 + 2 * number) * BYTES
}

fn read_from(number: usize) -> usize {
    written_by(number) + BYTES
}

impl Setup<'_> {
    /// The same sites, with their transports known.
    pub(in crate::cuda) fn probe(&mut self) -> Result<Sites, Error> {
        let (sites, gpu) = (self.sites, self.gpu);
        let peers = Vec::from_iter(sites.others());
        let allocate = || {
            let bytes = written_by(peers.len() + 1);
            let memory = self.allocate(Space::Device, Contents::Zeros, bytes, &peers)?;
            memory.write(&gpu.stream, 0, &pattern(sites.own)).map(|()| memory)
        };
        let own = (!peers.is_empty()).then(allocate).and_then(Result::ok);
        let mapped = self.share(Space::Device, own.as_ref(), &peers)?;
        let mut reached = Vec::new();
        for (&site, theirs) in peers.iter().zip(&mapped) {
            // Memory that a caller registers is reached through the contexts' access, not a mapping's.
            let has_access = |theirs: &Memory| {
                !sites.is_in_this_process(site) || theirs.open_context_to(&gpu.context).is_ok()
            };
            if let (Some(own), Ok(Some(theirs))) = (&own, theirs)
                && has_access(theirs)
            {
                let [here, there] = [sites.own, site].map(|site| sites.all[site].number);
                self.copy(theirs.address() + written_by(here) as u64, own.address())?;
                self.copy(own.address() + read_from(there) as u64, theirs.address())?;
                reached.push((site, own));
            }
        }
        gpu.stream.synchronize(&gpu.context)?;
        self.round(&[])?;
        let mut reaches: Payload = [0; _];
        for (site, own) in reached {
            let (number, mut found) = (sites.all[site].number, [0; 2 * WORDS]);
            own.read(&gpu.stream, written_by(number), &mut found)?;
            let is_right = found.chunks(WORDS).all(|copy| copy == pattern(site));
            if let Some(bits) = reaches.get_mut(number / 64) {
                *bits |= u64::from(is_right) << (number % 64);
            }
        }
        let mut probed = sites.clone();
        for (site, reaches) in probed.all.iter_mut().zip(self.round(&reaches)?) {
            site.reaches = reaches;
        }
        for site in peers {
            let [rank, peer] = [sites.own, site].map(|site| sites.all[site].ranks[0].0);
            tracing::info!(rank, peer, transport = ?probed.between(sites.own, site), "probed a peer");
        }
        Ok(probed)
    }

    /// The driver's own copies would take another way if need be.
    fn copy(&self, to: u64, from: u64) -> Result<(), Error> {
        let (common, bytes) = (self.gpu.common_kernels(self.sites.scope())?, BYTES as u64);
        driver::bind(&self.gpu.context)?;
        Launcher::new(&self.gpu.stream, &common, OnLoan::NOTHING).copy_by_kernel(to, from, bytes)
    }
}
