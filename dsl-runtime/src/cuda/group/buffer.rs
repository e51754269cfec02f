//! The buffers and operators that a group's calls accept.
//!
//! The traits are sealed: anyone can implement cudarc's `DevicePtr`, with any address.

use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use ringsmith_compiler::Error;

use crate::cuda::comm::follow;
use crate::cuda::driver::{Memory, Stream};
use crate::element::{Erased, Reduction};
use crate::{CudaRegistered, Element, PreMulSumOnDevice, ReduceOp};
use sealed::Lent;

/// An input of a [`CudaGroup`](crate::CudaGroup)'s call: a `CudaSlice`, a [`CudaRegistered`] or a
/// view on the rank's GPU, or a `Vec`, which is copied there for the call. It is sealed.
pub trait CudaBuffer<T>: sealed::Input<T> {}

/// An output of a [`CudaGroup`](crate::CudaGroup)'s call: a `CudaSlice`, a [`CudaRegistered`] or a
/// mutable view on the rank's GPU, or a `Vec`, which is copied there and back. It is sealed.
///
/// ```no_run
/// use ringsmith::algorithms::allreduce_ring;
/// use ringsmith::prelude::*;
/// use ringsmith::{CudaBuffer, CudaBufferMut, Error};
///
/// fn sum(
///     group: &mut CudaGroup,
///     inputs: &[impl CudaBuffer<f32>],
///     outputs: &mut [impl CudaBufferMut<f32>],
/// ) -> Result<(), Error> {
///     group.run(allreduce_ring::plan(2)?, inputs, outputs, ReduceOp::Sum)
/// }
///
/// let mut group = CudaGroup::new(2)?;
/// let mut on_gpus = [group.alloc_registered::<f32>(0, 8)?, group.alloc_registered(1, 8)?];
/// sum(&mut group, &[vec![1.0; 8], vec![2.0; 8]], &mut on_gpus)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait CudaBufferMut<T>: sealed::Output<T> {}

/// The operator of a [`CudaGroup`](crate::CudaGroup)'s call: a [`ReduceOp`] or a
/// [`PreMulSumOnDevice`]. It is sealed.
pub trait CudaOp<T>: sealed::Op<T> {}

pub(super) mod sealed {
    use super::{Arc, CudaSlice, CudaStream, Erased, Error, Memory, Reduction, Stream, SyncOnDrop};

    /// Device memory that a kernel on the lending stream may use for as long as this lives.
    pub struct Lent<'a> {
        pub(in crate::cuda) address: u64,
        pub(super) source: Source<'a>,
    }

    pub(super) enum Source<'a> {
        Device { _guard: SyncOnDrop<'a> },
        Host { copy: Memory, stream: Stream, returns_to: Erased<'a> },
    }

    pub trait Input<T> {
        fn elements(&self) -> usize;
        fn lend<'a>(&'a self, stream: &'a Arc<CudaStream>) -> Result<Lent<'a>, Error>;
    }

    pub trait Output<T>: Input<T> {
        fn lend_mut<'a>(&'a mut self, stream: &'a Arc<CudaStream>) -> Result<Lent<'a>, Error>;
    }

    pub trait Op<T> {
        fn reduction(&self) -> Reduction;
        fn device_scalars(&self) -> Option<&[CudaSlice<T>]>;
    }
}

use sealed::Source;

impl Lent<'_> {
    /// Whether it is a copy, which unlike cudarc's memory every GPU of a group can reach.
    pub(super) fn is_staged(&self) -> bool {
        matches!(self.source, Source::Host { .. })
    }

    /// Copies a staged output back.
    pub(super) fn give_back(self) -> Result<(), Error> {
        match self.source {
            Source::Host { copy, stream, returns_to } => {
                returns_to.fill(|bytes| copy.read(&stream, 0, bytes))
            }
            Source::Device { .. } => Ok(()),
        }
    }
}

macro_rules! device_buffers {
    (inputs: $($input:ty),+; outputs: $($output:ty),+) => {
        $(
            impl<T: Element> CudaBuffer<T> for $input {}

            impl<T: Element> sealed::Input<T> for $input {
                fn elements(&self) -> usize {
                    self.len()
                }

                fn lend<'a>(&'a self, stream: &'a Arc<CudaStream>) -> Result<Lent<'a>, Error> {
                    follow(stream, DeviceSlice::stream(self))?;
                    let (address, _guard) = self.device_ptr(stream);
                    Ok(Lent { address, source: Source::Device { _guard } })
                }
            }
        )+
        $(
            impl<T: Element> CudaBufferMut<T> for $output {}

            impl<T: Element> sealed::Output<T> for $output {
                fn lend_mut<'a>(&'a mut self, stream: &'a Arc<CudaStream>) -> Result<Lent<'a>, Error> {
                    follow(stream, DeviceSlice::stream(self))?;
                    let (address, _guard) = self.device_ptr_mut(stream);
                    Ok(Lent { address, source: Source::Device { _guard } })
                }
            }
        )+
    };
}

device_buffers! {
    inputs: CudaSlice<T>, CudaRegistered<T>, CudaView<'_, T>, CudaViewMut<'_, T>;
    outputs: CudaSlice<T>, CudaRegistered<T>, CudaViewMut<'_, T>
}

fn upload<T: Copy>(stream: &Arc<CudaStream>, values: &[T]) -> Result<(Memory, Stream), Error> {
    let (copy, stream) =
        (Memory::on_device(stream.context(), size_of_val(values))?, Stream::from(stream));
    copy.write(&stream, 0, values).map(|()| (copy, stream))
}

impl<T: Element> CudaBuffer<T> for Vec<T> {}
impl<T: Element> CudaBufferMut<T> for Vec<T> {}

impl<T: Element> sealed::Input<T> for Vec<T> {
    fn elements(&self) -> usize {
        self.len()
    }

    fn lend<'a>(&'a self, stream: &'a Arc<CudaStream>) -> Result<Lent<'a>, Error> {
        let (copy, stream) = upload(stream, self)?;
        Ok(Lent {
            address: copy.address(),
            source: Source::Host { copy, stream, returns_to: Erased::Bytes(&mut []) },
        })
    }
}

impl<T: Element> sealed::Output<T> for Vec<T> {
    fn lend_mut<'a>(&'a mut self, stream: &'a Arc<CudaStream>) -> Result<Lent<'a>, Error> {
        let (copy, stream) = upload(stream, self)?;
        let returns_to = T::erase(self);
        Ok(Lent { address: copy.address(), source: Source::Host { copy, stream, returns_to } })
    }
}

impl<T: Element> CudaOp<T> for ReduceOp<T> {}
impl<T: Element> CudaOp<T> for PreMulSumOnDevice<'_, T> {}

impl<T: Element> sealed::Op<T> for ReduceOp<T> {
    fn reduction(&self) -> Reduction {
        (*self).into()
    }

    fn device_scalars(&self) -> Option<&[CudaSlice<T>]> {
        None
    }
}

impl<T: Element> sealed::Op<T> for PreMulSumOnDevice<'_, T> {
    fn reduction(&self) -> Reduction {
        ReduceOp::PreMulSum(T::zeroed()).into()
    }

    fn device_scalars(&self) -> Option<&[CudaSlice<T>]> {
        Some(self.0)
    }
}
