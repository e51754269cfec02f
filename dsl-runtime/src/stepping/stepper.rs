//! What the stepping of calls needs of a backend.

use ringsmith_compiler::{Error, Lowering, Plan};

use crate::call::{Region, Transfer};
use crate::element::Reduction;
use crate::failure::Waiting;
use crate::job::Member;
use crate::policy::Machine;

/// One rank's part of a call.
pub(crate) struct PlanCall<'a> {
    pub(crate) plan: &'a Plan,
    /// Equal on all ranks, and for all copies of the plan.
    pub(crate) fingerprint: u64,
    pub(crate) lowering: Lowering,
    /// Whether every rank has [exposed](Stepper::expose) its buffers.
    pub(crate) is_registered: bool,
    /// For [`Lowering::Direct`], once all ranks have agreed: the tokens of each rank's input and
    /// output, or their addresses if they are not registered.
    pub(crate) peers: &'a [[u64; 2]],
    /// In place, both are the rank's one buffer.
    pub(crate) input: Region,
    pub(crate) output: Region,
    pub(crate) share_bytes: usize,
    pub(crate) reduction: Reduction,
    /// The most threads in a block, if the caller has set it.
    pub(crate) threads: Option<usize>,
    /// The most blocks of a direct form, likewise.
    pub(crate) blocks: Option<usize>,
}

/// What a poll came to. On a GPU, work is done once it is on the stream.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    Done,
    Pending {
        moved: bool,
        /// The part of a plan that waits, if it is one.
        stall: Option<Waiting>,
    },
}

impl Progress {
    /// Of a plan, which is done unless it waits.
    #[inline]
    pub(crate) fn of(moved: bool, stall: Option<Waiting>) -> Self {
        stall.map_or(Self::Done, |_| Self::Pending { moved, stall })
    }
}

/// One rank's means of moving data. Only `open` may block: one thread may be polling several ranks.
/// Whoever lets a rank go on must wake it, through its [`Member`]. Any error ends the job.
pub(crate) trait Stepper<Place>: Sized + Send {
    /// All ranks call this together.
    fn open(member: &mut Member, place: &Place) -> Result<Self, Error>;

    /// The same on all ranks.
    fn machine(&self) -> Machine;

    /// Whether its work queues up behind other communicators' and waits there for other processes,
    /// which must therefore all start a group's communicators in the same order.
    fn waits_for_processes(&self) -> bool {
        false
    }

    /// A token by which peers can find a region that is not empty, if they can address it.
    fn expose(&self, _: Region) -> Option<u64> {
        None
    }

    /// The job has failed, and the loans are about to end: nothing may start using them now.
    fn withdraw(&mut self) {}

    /// Copies `region` to memory of its own, which is good until the next such call.
    ///
    /// # Safety
    ///
    /// Here and below, every region must be on loan until the work on it is done.
    unsafe fn stage(&mut self, region: Region) -> Result<Region, Error>;

    /// This rank is about to announce `call`. Until all agree, it may write no buffer of any rank.
    ///
    /// # Safety
    ///
    /// The regions must also be as long as the plan and `share_bytes` imply.
    unsafe fn offer_plan(&mut self, _: &Member, _: &PlanCall<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// This rank is about to look for the other ranks' announcements of a call with packets.
    fn expect_packets(&self) {}

    /// All ranks have agreed on `call`.
    ///
    /// # Safety
    ///
    /// As for `offer_plan`, to which it must have been given last.
    unsafe fn start_plan(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error>;

    /// # Safety
    ///
    /// `call` must be the one that was last started.
    unsafe fn poll_plan(
        &mut self,
        member: &mut Member,
        call: &PlanCall<'_>,
    ) -> Result<Progress, Error>;

    /// Advances them all together.
    ///
    /// # Safety
    ///
    /// As for `stage`.
    unsafe fn poll_transfers(
        &mut self,
        member: &mut Member,
        transfers: &mut [Transfer],
    ) -> Result<Progress, Error>;

    /// All ranks have called the barrier.
    fn poll_barrier(&mut self, member: &mut Member) -> Result<Progress, Error>;

    /// Whether work that was done, in the sense above, has also finished.
    fn is_idle(&mut self, member: &mut Member) -> Result<bool, Error>;
}
