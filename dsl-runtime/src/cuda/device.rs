//! The GPUs of a group, and which ranks each one runs.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaContext, CudaStream};
use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_kernels::abi::MAX_RANKS_PER_DEVICE;

use super::driver::{self, Allocation, Doing};

pub(super) struct Device {
    pub(super) stream: Arc<CudaStream>,
    pub(super) name: String,
    pub(super) multiprocessors: usize,
    /// In the order of the grid's z.
    pub(super) ranks: Vec<Rank>,
    scratch: Option<Allocation>,
}

pub(super) struct Devices {
    pub(super) all: Vec<Device>,
    /// By rank: its place in `all`.
    homes: Vec<usize>,
}

impl Devices {
    /// `ordinals` has each rank's GPU.
    pub(super) fn open(ordinals: &[usize]) -> Result<Self, Error> {
        let available = driver::device_count()?;
        let mut this = Self { all: Vec::new(), homes: Vec::new() };
        for (rank, &ordinal) in (0..).map(Rank).zip(ordinals) {
            if ordinal >= available {
                return Err(Error::invalid(format!(
                    "there is no GPU {ordinal}: they are 0..{available}"
                )));
            }
            let known = this.all.iter().position(|device| device.context().ordinal() == ordinal);
            let home = known.unwrap_or(this.all.len());
            if known.is_none() {
                this.all.push(Device::open(ordinal)?);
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

    pub(super) fn of(&self, rank: Rank) -> &Device {
        &self.all[self.homes[rank.index()]]
    }

    /// Waits for every device, even if one has failed.
    pub(super) fn synchronize(&self) -> Result<(), Error> {
        let wait = |device: &Device| device.stream.synchronize().doing("finish its work");
        self.all.iter().map(wait).fold(Ok(()), Result::and)
    }
}

impl Device {
    fn open(ordinal: usize) -> Result<Self, Error> {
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
        let stream = context.new_stream().doing("create a stream")?;
        Ok(Self {
            stream,
            name,
            multiprocessors: multiprocessors as usize,
            ranks: Vec::new(),
            scratch: None,
        })
    }

    pub(super) fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// Grows the scratch to `bytes` for each of its ranks.
    pub(super) fn reserve_scratch(&mut self, bytes: usize) -> Result<(), Error> {
        let needed = bytes.saturating_mul(self.ranks.len());
        if needed > self.scratch.as_ref().map_or(0, Allocation::bytes) {
            self.scratch = None;
            self.scratch = Some(Allocation::uninitialised(&self.stream, needed)?);
        }
        Ok(())
    }

    pub(super) fn scratch_address(&self) -> u64 {
        self.scratch.as_ref().map_or(0, Allocation::address)
    }
}
