//! Fills and reads each backend's kinds of buffer.

use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_runtime::cudarc::driver::{CudaSlice, DriverError};
use ringsmith_runtime::{
    Backend, Communicator, Cuda, CudaGroup, CudaRegistered, Element, Host, HostRegistered, Options,
    Sink, Source,
};

/// A kind of buffer on backend `B` that can be filled and read from here.
pub trait Measurable<B: Backend, T>: Source<B, T> + Sink<B, T> + Sized {
    /// One for `rank` that holds `values`. All ranks call this together.
    fn upload(rank: &Communicator<B>, values: Vec<T>) -> Result<Self, Error>;

    /// What it holds once the calls so far have finished.
    fn download(&self, rank: &Communicator<B>) -> Result<Vec<T>, Error>;

    /// Waits for the calls so far.
    fn finish(_rank: &Communicator<B>) -> Result<(), Error> {
        Ok(())
    }
}

/// A backend that can be measured.
pub trait Buffers: Backend {
    /// Its ordinary buffers.
    type Ordinary<T: Element>: Measurable<Self, T>;
    /// Those that peers can address.
    type Registered<T: Element>: Measurable<Self, T>;

    /// `options`, with whatever selection must be told of all ranks' buffers.
    fn declaring(options: Options, in_place: bool, registered: bool) -> Options;
}

impl Buffers for Host {
    type Ordinary<T: Element> = Vec<T>;
    type Registered<T: Element> = HostRegistered<T>;

    /// It sees for itself, and calls with no options are the fastest.
    fn declaring(options: Options, _: bool, _: bool) -> Options {
        options
    }
}

impl Buffers for Cuda {
    type Ordinary<T: Element> = CudaSlice<T>;
    type Registered<T: Element> = CudaRegistered<T>;

    fn declaring(options: Options, in_place: bool, registered: bool) -> Options {
        options.with_in_place(in_place).with_registered(registered)
    }
}

impl<T: Element> Measurable<Host, T> for Vec<T> {
    fn upload(_: &Communicator<Host>, values: Vec<T>) -> Result<Self, Error> {
        Ok(values)
    }

    fn download(&self, _: &Communicator<Host>) -> Result<Vec<T>, Error> {
        Ok(self.clone())
    }
}

impl<T: Element> Measurable<Host, T> for HostRegistered<T> {
    fn upload(rank: &Communicator<Host>, values: Vec<T>) -> Result<Self, Error> {
        let mut buffer = rank.alloc_registered(values.len())?;
        buffer.copy_from_slice(&values);
        Ok(buffer)
    }

    fn download(&self, _: &Communicator<Host>) -> Result<Vec<T>, Error> {
        Ok(self.to_vec())
    }
}

impl<T: Element> Measurable<Cuda, T> for CudaSlice<T> {
    fn upload(rank: &Communicator<Cuda>, values: Vec<T>) -> Result<Self, Error> {
        rank.stream().clone_htod(&values).map_err(failed_copy)
    }

    fn download(&self, rank: &Communicator<Cuda>) -> Result<Vec<T>, Error> {
        let values = rank.stream().clone_dtoh(self).map_err(failed_copy)?;
        rank.synchronize().map(|()| values)
    }

    fn finish(rank: &Communicator<Cuda>) -> Result<(), Error> {
        rank.synchronize()
    }
}

impl<T: Element> Measurable<Cuda, T> for CudaRegistered<T> {
    fn upload(rank: &Communicator<Cuda>, values: Vec<T>) -> Result<Self, Error> {
        holding(rank.alloc_registered(values.len())?, &values)
    }

    fn download(&self, rank: &Communicator<Cuda>) -> Result<Vec<T>, Error> {
        CudaSlice::download(self, rank)
    }

    fn finish(rank: &Communicator<Cuda>) -> Result<(), Error> {
        rank.synchronize()
    }
}

/// Copies each rank's buffer to its GPU.
pub fn upload<T: Element>(
    group: &CudaGroup,
    buffers: &[Vec<T>],
) -> Result<Vec<CudaSlice<T>>, Error> {
    let streams = group.streams();
    buffers
        .iter()
        .zip(&streams)
        .map(|(buffer, stream)| stream.clone_htod(buffer).map_err(failed_copy))
        .collect()
}

/// The same, into buffers that the other GPUs can address.
pub fn upload_registered<T: Element>(
    group: &mut CudaGroup,
    buffers: &[Vec<T>],
) -> Result<Vec<CudaRegistered<T>>, Error> {
    let upload = |(rank, values): (usize, &Vec<T>)| {
        holding(group.alloc_registered(rank, values.len())?, values)
    };
    buffers.iter().enumerate().map(upload).collect()
}

fn holding<T: Element>(
    mut buffer: CudaRegistered<T>,
    values: &[T],
) -> Result<CudaRegistered<T>, Error> {
    let stream = buffer.stream().clone();
    stream.memcpy_htod(values, &mut buffer).map_err(failed_copy).map(|()| buffer)
}

fn failed_copy(error: DriverError) -> Error {
    Error::new(ErrorKind::Cuda, format!("CUDA cannot copy to or from the GPU: {:?}", error.0))
}
