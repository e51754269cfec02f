//! Calls as Python describes them.

use std::ops::Range;

use pyo3::prelude::*;
use ringsmith::raw::{RawCall, RawOp};
use ringsmith::{DataType, Error, Operator, Options};

use crate::error::of_call;

/// A [`RawCall`] that owns its ranges. Each constructor is like the one of that type.
#[pyclass(frozen, module = "ringsmith._native")]
pub(crate) struct Call(Kind);

enum Kind {
    Plain(RawCall<'static>),
    AllToAllV { input: Cut, output: Cut, data_type: DataType },
    AllGatherV { input: u64, output: Cut, data_type: DataType },
    ReduceScatterV { input: Cut, output: u64, data_type: DataType, op: RawOp },
}

/// A buffer's address, and a range of its elements for each rank.
struct Cut(u64, Vec<Range<usize>>);

impl Cut {
    fn new(address: u64, parts: Vec<(usize, usize)>) -> Self {
        Self(address, parts.into_iter().map(|(start, end)| start..end).collect())
    }
}

/// An operator's name; or for a pre-multiplied sum, its scalar's bytes or their address on the GPU.
#[derive(FromPyObject)]
enum Op {
    Named(String),
    Scalar(Vec<u8>),
    OnDevice(u64),
}

fn data_type(name: &str) -> PyResult<DataType> {
    name.parse().map_err(of_call)
}

fn arithmetic(name: &str, op: Op) -> PyResult<(DataType, RawOp)> {
    let data_type = data_type(name)?;
    let op: Result<_, Error> = match op {
        Op::Named(name) => name.parse::<Operator>().map(RawOp::from),
        Op::Scalar(bytes) => RawOp::pre_mul_sum_of_bytes(data_type, &bytes),
        Op::OnDevice(address) => Ok(RawOp::pre_mul_sum_on_device(address)),
    };
    Ok((data_type, op.map_err(of_call)?))
}

impl From<RawCall<'static>> for Call {
    fn from(call: RawCall<'static>) -> Self {
        Self(Kind::Plain(call))
    }
}

impl Call {
    pub(crate) fn all_raw<'a>(calls: &'a [Py<Self>], options: &'a Options) -> Vec<RawCall<'a>> {
        let raw = |call: &'a Py<Self>| match &call.get().0 {
            Kind::Plain(call) => *call,
            Kind::AllToAllV { input, output, data_type } => {
                RawCall::all_to_all_v(input.0, &input.1, output.0, &output.1, *data_type)
            }
            Kind::AllGatherV { input, output, data_type } => {
                RawCall::all_gather_v(*input, output.0, &output.1, *data_type)
            }
            Kind::ReduceScatterV { input, output, data_type, op } => {
                RawCall::reduce_scatter_v(input.0, &input.1, *output, *data_type, *op)
            }
        };
        calls.iter().map(|call| raw(call).with_options(options)).collect()
    }
}

#[pymethods]
impl Call {
    #[staticmethod]
    fn all_reduce(buffer: u64, count: usize, of: &str, op: Op) -> PyResult<Self> {
        let (of, op) = arithmetic(of, op)?;
        Ok(RawCall::all_reduce(buffer, buffer, count, of, op).into())
    }

    #[staticmethod]
    fn reduce(
        input: u64,
        output: u64,
        count: usize,
        of: &str,
        op: Op,
        root: usize,
    ) -> PyResult<Self> {
        let (of, op) = arithmetic(of, op)?;
        Ok(RawCall::reduce(input, output, count, of, op, root).into())
    }

    #[staticmethod]
    fn broadcast(buffer: u64, count: usize, of: &str, root: usize) -> PyResult<Self> {
        Ok(RawCall::broadcast(buffer, buffer, count, data_type(of)?, root).into())
    }

    #[staticmethod]
    fn all_gather(input: u64, output: u64, count: usize, of: &str) -> PyResult<Self> {
        Ok(RawCall::all_gather(input, output, count, data_type(of)?).into())
    }

    #[staticmethod]
    fn reduce_scatter(input: u64, output: u64, count: usize, of: &str, op: Op) -> PyResult<Self> {
        let (of, op) = arithmetic(of, op)?;
        Ok(RawCall::reduce_scatter(input, output, count, of, op).into())
    }

    #[staticmethod]
    fn all_to_all(input: u64, output: u64, count: usize, of: &str) -> PyResult<Self> {
        Ok(RawCall::all_to_all(input, output, count, data_type(of)?).into())
    }

    #[staticmethod]
    fn gather(input: u64, output: u64, count: usize, of: &str, root: usize) -> PyResult<Self> {
        Ok(RawCall::gather(input, output, count, data_type(of)?, root).into())
    }

    #[staticmethod]
    fn scatter(input: u64, output: u64, count: usize, of: &str, root: usize) -> PyResult<Self> {
        Ok(RawCall::scatter(input, output, count, data_type(of)?, root).into())
    }

    #[staticmethod]
    fn all_to_all_v(
        input: u64,
        input_parts: Vec<(usize, usize)>,
        output: u64,
        output_parts: Vec<(usize, usize)>,
        of: &str,
    ) -> PyResult<Self> {
        let (input, output) = (Cut::new(input, input_parts), Cut::new(output, output_parts));
        Ok(Self(Kind::AllToAllV { input, output, data_type: data_type(of)? }))
    }

    #[staticmethod]
    fn all_gather_v(
        input: u64,
        output: u64,
        parts: Vec<(usize, usize)>,
        of: &str,
    ) -> PyResult<Self> {
        let (output, data_type) = (Cut::new(output, parts), data_type(of)?);
        Ok(Self(Kind::AllGatherV { input, output, data_type }))
    }

    #[staticmethod]
    fn reduce_scatter_v(
        input: u64,
        parts: Vec<(usize, usize)>,
        output: u64,
        of: &str,
        op: Op,
    ) -> PyResult<Self> {
        let (data_type, op) = arithmetic(of, op)?;
        Ok(Self(Kind::ReduceScatterV { input: Cut::new(input, parts), output, data_type, op }))
    }

    #[staticmethod]
    fn send(buffer: u64, count: usize, of: &str, peer: usize, tag: u32) -> PyResult<Self> {
        Ok(RawCall::send(buffer, count, data_type(of)?, peer).with_tag(tag).into())
    }

    #[staticmethod]
    fn recv(buffer: u64, count: usize, of: &str, peer: Option<usize>, tag: u32) -> PyResult<Self> {
        let call = match peer {
            Some(peer) => RawCall::recv(buffer, count, data_type(of)?, peer),
            None => RawCall::recv_from_any(buffer, count, data_type(of)?),
        };
        Ok(call.with_tag(tag).into())
    }

    #[staticmethod]
    fn barrier() -> Self {
        RawCall::barrier().into()
    }
}
