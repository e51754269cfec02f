//! The GPUs that this process runs ranks on, and which ranks each one runs.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaContext, CudaStream};
use ringsmith_compiler::internal::{Rank, Scope};
use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_kernels::abi::MAX_RANKS_PER_DEVICE;

use super::driver::{self, Doing};

pub(super) struct Device {
    pub(super) stream: Arc<CudaStream>,
    pub(super) name: String,
    pub(super) multiprocessors: usize,
    /// In the order of the grid's z.
    pub(super) ranks: Vec<Rank>,
}

pub(super) struct Devices {
    pub(super) all: Vec<Device>,
    /// By rank from `first`: its place in `all`.
    homes: Vec<usize>,
    first: Rank,
}

/// What a device's own stream is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Kernels, and callers' buffers.
    Calls,
    /// Only filling tables, while kernels may be running on other streams.
    SetUp,
}

impl Devices {
    /// `ordinals` has the GPU of each rank from `first` on.
    pub(super) fn open(first: Rank, ordinals: &[usize], purpose: Purpose) -> Result<Self, Error> {
        let available = driver::device_count()?;
        let mut this = Self { all: Vec::new(), homes: Vec::new(), first };
        for (rank, &ordinal) in (first.0..).map(Rank).zip(ordinals) {
            if ordinal >= available {
                return Err(Error::invalid(format!(
                    "there is no GPU {ordinal}: they are 0..{available}"
                )));
            }
            let known = this.all.iter().position(|device| device.context().ordinal() == ordinal);
            let home = known.unwrap_or(this.all.len());
            if known.is_none() {
                this.all.push(Device::open(ordinal, purpose)?);
            }
            this.homes.push(home);
            this.all[home].ranks.push(rank);
            if this.all[home].ranks.len() > MAX_RANKS_PER_DEVICE {
                return Err(Error::invalid(format!(
                    "at most {MAX_RANKS_PER_DEVICE} ranks can share a GPU"
                )));
            }
        }
        for from in this.all.iter().map(Device::context) {
            for to in this.all.iter().map(Device::context).filter(|&to| to != from) {
                if !driver::can_reach(from, to)? {
                    let (from, to) = (from.ordinal(), to.ordinal());
                    let message = format!("GPU {from} has no peer access to GPU {to}");
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
                driver::enable_peer_access(from, to)?;
            }
        }
        Ok(this)
    }

    pub(super) fn ranks(&self) -> usize {
        self.homes.len()
    }

    /// The place in `all` of a rank that is here.
    pub(super) fn home(&self, rank: Rank) -> usize {
        self.homes[rank.index() - self.first.index()]
    }

    pub(super) fn of(&self, rank: Rank) -> &Device {
        &self.all[self.home(rank)]
    }

    /// How far apart the `ranks` of a job are.
    pub(super) fn scope(&self, ranks: usize) -> Scope {
        if self.all.len() == 1 && self.ranks() == ranks { Scope::Gpu } else { Scope::System }
    }

    /// Waits for every device, even if one has failed.
    pub(super) fn synchronize(&self) -> Result<(), Error> {
        let wait = |device: &Device| device.stream.synchronize().doing("finish its work");
        self.all.iter().map(wait).fold(Ok(()), Result::and)
    }
}

impl Device {
    pub(super) fn open(ordinal: usize, purpose: Purpose) -> Result<Self, Error> {
        let context = CudaContext::new(ordinal).doing(&format!("open GPU {ordinal}"))?;
        let name = context.name().doing("name a GPU")?;
        let (major, minor) = context.compute_capability().doing("describe a GPU")?;
        if major < 8 {
            let message = format!(
                "GPU {ordinal} ({name}) has compute capability {major}.{minor}; 8.0 is needed"
            );
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        let multiprocessors =
            context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).doing("describe a GPU")?;
        if purpose == Purpose::SetUp {
            // SAFETY: no slice is made from this handle. With tracking, cudarc would synchronise
            // the whole device as it creates the stream.
            unsafe { context.disable_event_tracking() };
        }
        let stream = context.new_stream().doing("create a stream")?;
        Ok(Self { stream, name, multiprocessors: multiprocessors as usize, ranks: Vec::new() })
    }

    pub(super) fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }
}
