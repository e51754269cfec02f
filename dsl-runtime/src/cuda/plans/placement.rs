//! Gives a plan the buffers that it expects, on a rank whose own are placed otherwise.
//!
//! Each rank does that by itself, so ranks need not know each other's placement.

use ringsmith_compiler::internal::{Layout, Rank};
use ringsmith_compiler::{Collective, Error, Lowering, Plan};
use ringsmith_kernels::local_abi::Packing;

use crate::call::{Call, Region};
use crate::cuda::launcher::Launcher;

/// Where a rank's input and output are. In place, a custom collective has only its one buffer.
fn sides(call: &Call, rank: Rank) -> [Region; 2] {
    match call.shape.collective() {
        Collective::Custom => [call.input, call.output],
        _ => call.sides(rank),
    }
}

/// In a plan's one buffer of `whole` bytes, where a side of `bytes` starts.
fn nested_at(rank: Rank, bytes: usize, whole: usize) -> usize {
    if bytes < whole { rank.index() * bytes } else { 0 }
}

/// A whole call, with copies before and after it.
#[derive(Clone, Copy, Default)]
pub(super) struct Fit {
    /// What the kernel is given as input and output.
    pub(super) buffers: [Region; 2],
    /// How much it uses of the staging memory.
    pub(super) staged_bytes: usize,
    /// Each is from a region to an address.
    before: (Region, u64),
    after: (Region, u64),
}

impl Fit {
    /// `staging` is the address of as many bytes as the result says.
    pub(super) fn new(
        plan: &Plan,
        lowering: Lowering,
        (rank, call): (Rank, &Call),
        staging: u64,
    ) -> Self {
        let as_given = |buffers| Self { buffers, ..Self::default() };
        if plan.in_place() == call.shape.in_place() {
            return as_given([call.input, call.output]);
        }
        let [input, output] = call.sides(rank);
        if !plan.in_place() {
            if input.bytes == 0 || output.bytes == 0 || plan.tolerates_in_place(lowering) {
                return as_given([input, output]);
            }
            let copy = Region { address: staging, ..input };
            return Self {
                staged_bytes: input.bytes,
                before: (input, staging),
                ..as_given([copy, output])
            };
        }
        let bytes = plan.input_shares().max(plan.output_shares()) * call.share_bytes();
        let is_staged = output.bytes < bytes;
        let buffer = if is_staged { Region { address: staging, bytes } } else { output };
        let place = |side: Region| buffer.part(nested_at(rank, side.bytes, bytes), side.bytes);
        Self {
            buffers: [buffer; 2],
            staged_bytes: if is_staged { bytes } else { 0 },
            before: (input, place(input).address),
            after: if is_staged { (place(output), output.address) } else { Default::default() },
        }
    }

    pub(super) fn needs_copies(&self) -> bool {
        self.before.0.bytes + self.after.0.bytes > 0
    }

    pub(super) fn copy_in(&self, launcher: Launcher<'_>) -> Result<(), Error> {
        launcher.copy(self.before.1, self.before.0.address, self.before.0.bytes)
    }

    pub(super) fn copy_out(&self, launcher: Launcher<'_>) -> Result<(), Error> {
        launcher.copy(self.after.1, self.after.0.address, self.after.0.bytes)
    }
}

/// Which parts of a share lie side by side in a [`Slice`].
#[derive(Clone, Copy)]
pub(super) enum Arrangement {
    /// The chunks of an instance, as in a caller's buffer.
    ByInstance,
    /// The instances of a chunk.
    ByChunk,
}

/// The same part of every chunk, packed into buffers of the plan's own placement.
#[derive(Clone, Copy)]
pub(super) struct Slice<'a> {
    pub(super) plan: &'a Plan,
    /// Of the whole call.
    pub(super) layout: Layout,
    pub(super) arrangement: Arrangement,
    /// Where in each chunk it starts.
    pub(super) offset: usize,
    /// Of each chunk.
    pub(super) bytes: usize,
}

impl<'a> Slice<'a> {
    /// All of a call, in slices of up to `most` bytes of each chunk.
    pub(super) fn all(
        plan: &'a Plan,
        layout: Layout,
        arrangement: Arrangement,
        most: usize,
    ) -> impl Iterator<Item = Self> {
        let slice = move |offset| Self {
            plan,
            layout,
            arrangement,
            offset,
            bytes: most.min(layout.chunk_bytes - offset),
        };
        (0..layout.chunk_bytes).step_by(most).map(slice)
    }

    /// The chunks of one instance in the packed buffers.
    pub(super) fn chunks(plan: &Plan) -> usize {
        Self::output_chunk(plan)
            + if plan.in_place() {
                plan.executable().shape.buffer_chunks()
            } else {
                plan.executable().shape.output_chunks()
            }
    }

    /// The chunk at which the output starts, as a plan names it.
    pub(super) fn output_chunk(plan: &Plan) -> usize {
        if plan.in_place() { 0 } else { plan.executable().shape.input_chunks() }
    }

    /// What a kernel takes its `count` to be.
    pub(super) fn share_bytes(self) -> usize {
        self.plan.executable().shape.chunks() * self.plan.instances() * self.bytes
    }

    /// The plan's input and output, when they are packed at `address`.
    pub(super) fn buffers(self, address: u64) -> [u64; 2] {
        [
            address,
            address + (Self::output_chunk(self.plan) * self.plan.instances() * self.bytes) as u64,
        ]
    }

    pub(super) fn pack(
        self,
        launcher: Launcher<'_>,
        part: (Rank, &Call),
        address: u64,
    ) -> Result<(), Error> {
        self.convey(launcher, part, address, (0, false))?;
        // A custom collective need not write all of its output.
        match self.plan.collective() == Collective::Custom && !self.plan.in_place() {
            true => self.convey(launcher, part, address, (1, false)),
            false => Ok(()),
        }
    }

    pub(super) fn unpack(
        self,
        launcher: Launcher<'_>,
        part: (Rank, &Call),
        address: u64,
    ) -> Result<(), Error> {
        self.convey(launcher, part, address, (1, true))
    }

    /// Side 0 is the input, and side 1 the output.
    fn convey(
        self,
        launcher: Launcher<'_>,
        (rank, call): (Rank, &Call),
        address: u64,
        (side, unpacks): (usize, bool),
    ) -> Result<(), Error> {
        let Self { plan, layout, bytes, .. } = self;
        let buffer = sides(call, rank)[side];
        let (shares, share) = (buffer.bytes / layout.share_bytes, self.share_bytes());
        if shares == 0 {
            return Ok(());
        }
        let whole = plan.input_shares().max(plan.output_shares()) * share;
        let nested = if plan.in_place() { nested_at(rank, shares * share, whole) } else { 0 };
        let (instances, chunks) = (plan.instances(), plan.executable().shape.chunks());
        let strides = match self.arrangement {
            Arrangement::ByInstance => [share, chunks * bytes, bytes],
            Arrangement::ByChunk => [share, bytes, instances * bytes],
        };
        launcher.pack(&Packing {
            buffer: buffer.address,
            packed: self.buffers(address)[side] + nested as u64,
            unpacks: unpacks.into(),
            shares: shares as u64,
            instances: instances as u64,
            chunks: chunks as u64,
            share_bytes: layout.share_bytes as u64,
            body_bytes: layout.body_bytes as u64,
            offset: self.offset as u64,
            bytes: bytes as u64,
            strides: strides.map(|stride| stride as u64),
        })
    }
}
