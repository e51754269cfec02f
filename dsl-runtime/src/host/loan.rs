//! A caller's buffers while a launched call has them on loan. Here alone does an address become memory.

use ringsmith_compiler::{Error, Lowering, Plan};

use super::Host;
use crate::Element;
use crate::call::{Call, Region, Transfer};
use crate::candidate::Candidate;
use crate::element::Reduction;
use crate::native::NativeCall;

pub(super) fn region<T>(start: *mut T, length: usize) -> Region {
    Region { address: start.expose_provenance() as u64, bytes: length * size_of::<T>() }
}

pub(super) fn pointer(region: Region) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(region.address as usize)
}

/// An empty region may have any address, which a slice may not.
fn slice<T>(region: Region) -> *mut [T] {
    let start = if region.bytes == 0 { std::ptr::dangling_mut() } else { pointer(region).cast() };
    std::ptr::slice_from_raw_parts_mut(start, region.bytes / size_of::<T>())
}

/// One rank's part in a run of a plan, on buffers that are usable and as long as it implies.
pub(super) struct PlanCall<'a> {
    call: &'a Call,
    plan: &'a Plan,
    lowering: Lowering,
    is_registered: bool,
}

impl<'a> PlanCall<'a> {
    /// `None` for a native algorithm.
    ///
    /// # Safety
    ///
    /// `candidate` must have been chosen for `call`, whose regions must stay on loan until this
    /// rank has finished the plan or withdrawn from it.
    #[inline(always)]
    pub(super) unsafe fn new(
        call: &'a Call,
        candidate: &'a Candidate,
        is_registered: bool,
    ) -> Option<Self> {
        let plan = candidate.plan.as_ref()?;
        Some(Self { call, plan, lowering: candidate.lowering, is_registered })
    }

    pub(super) fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub(super) fn lowering(&self) -> Lowering {
        self.lowering
    }

    /// Whether peers can load and store on its buffers.
    pub(super) fn is_registered(&self) -> bool {
        self.is_registered
    }

    /// In place, it is the output.
    pub(super) fn input(&self) -> Region {
        self.call.input
    }

    pub(super) fn output(&self) -> Region {
        self.call.output
    }

    #[inline]
    pub(super) fn share_bytes(&self) -> usize {
        self.call.share_bytes()
    }

    pub(super) fn reduction(&self) -> Reduction {
        self.call.reduction
    }
}

/// A send whose buffer can be read, or a receive whose buffer can be written.
pub(super) struct LentTransfer(Transfer);

impl LentTransfer {
    /// # Safety
    ///
    /// Its region must be on loan for as long as this lives. Nothing may write it meanwhile, and if
    /// it receives, nothing may read it.
    pub(super) unsafe fn new(transfer: Transfer) -> Self {
        Self(transfer)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the region is on loan, and nothing else writes it.
        unsafe { &*slice(self.0.region) }
    }

    /// Puts `data` in a receive's buffer, from `offset` on. It must fit.
    pub(super) fn write(&mut self, offset: usize, data: &[u8]) {
        assert_eq!(self.0.direction, crate::call::Direction::Receive);
        // SAFETY: a receive's region is on loan to it alone.
        let buffer = unsafe { &mut *slice::<u8>(self.0.region) };
        buffer[offset..][..data.len()].copy_from_slice(data);
    }
}

impl std::ops::Deref for LentTransfer {
    type Target = Transfer;

    fn deref(&self) -> &Transfer {
        &self.0
    }
}

impl NativeCall<'_, Host> {
    /// The input and the output, if the elements are `T`s. In place, there is no input and the
    /// output is the rank's one buffer. What a rank has no use for is empty.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the elements are of another type.
    pub fn buffers<T: Element>(&mut self) -> Result<(Option<&[T]>, &mut [T]), Error> {
        self.check_type::<T>()?;
        let [input, output] = [self.input, self.output].map(slice::<T>);
        // SAFETY: they are `T`s that are on loan for the call, and out of place they do not overlap.
        Ok(unsafe { ((!self.request().in_place).then(|| &*input), &mut *output) })
    }
}
