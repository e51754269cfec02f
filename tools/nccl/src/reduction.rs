//! NCCL's element types and operators, and those that a communicator has created.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ringsmith::raw::RawOp;
use ringsmith::{DataType, Operator};

use crate::abi::{DATA_TYPES, OPERATORS};
use crate::failure::{Failure, Outcome};

/// An `ncclDataType_t` that is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Element {
    pub(crate) number: c_int,
    pub(crate) data_type: DataType,
}

impl Element {
    pub(crate) const BYTE: Self = Self { number: 1, data_type: DataType::U8 };

    pub(crate) fn new(number: c_int) -> Outcome<Self> {
        let known = usize::try_from(number).ok().and_then(|at| DATA_TYPES.get(at));
        let unknown = || Failure::argument(format!("there is no element type {number}"));
        known.map(|&data_type| Self { number, data_type }).ok_or_else(unknown)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Scalar {
    /// An element's bytes, and then zeros.
    Value([u8; 8]),
    OnDevice(u64),
}

/// A call has its own copy, so an operator may be destroyed before its group ends.
#[derive(Clone, Copy)]
pub(crate) enum Reduction {
    /// With its `ncclRedOp_t`.
    BuiltIn(c_int, Operator),
    PreMulSum(Scalar),
}

impl Reduction {
    pub(crate) fn operator(self) -> Operator {
        match self {
            Self::BuiltIn(_, operator) => operator,
            Self::PreMulSum(_) => Operator::PreMulSum,
        }
    }

    pub(crate) fn raw(self, data_type: DataType) -> Outcome<RawOp> {
        Ok(match self {
            Self::BuiltIn(_, operator) => operator.into(),
            Self::PreMulSum(Scalar::Value(bytes)) => {
                RawOp::pre_mul_sum_of_bytes(data_type, &bytes[..data_type.size()])?
            }
            Self::PreMulSum(Scalar::OnDevice(address)) => RawOp::pre_mul_sum_on_device(address),
        })
    }
}

/// Those that one communicator has created.
#[derive(Default)]
pub(crate) struct Operators(BTreeMap<c_int, (Element, Scalar)>);

impl Operators {
    pub(crate) fn create(&mut self, element: Element, scalar: Scalar) -> c_int {
        // One count serves all communicators, so another's operator is as unknown as a destroyed one.
        static COUNT: AtomicI32 = AtomicI32::new(0);
        loop {
            let number = COUNT.fetch_add(1, Relaxed) & c_int::MAX;
            if number >= OPERATORS.len() as c_int && !self.0.contains_key(&number) {
                self.0.insert(number, (element, scalar));
                return number;
            }
        }
    }

    pub(crate) fn destroy(&mut self, number: c_int) -> Outcome {
        self.0.remove(&number).map(drop).ok_or_else(|| not_created(number))
    }

    pub(crate) fn find(&self, number: c_int, element: Element) -> Outcome<Reduction> {
        if let Some(meanings) = usize::try_from(number).ok().and_then(|at| OPERATORS.get(at)) {
            return Ok(Reduction::BuiltIn(
                number,
                meanings[usize::from(element.data_type.is_float())],
            ));
        }
        let &(own, scalar) = self.0.get(&number).ok_or_else(|| not_created(number))?;
        if own != element {
            let (own, given) = (own.data_type, element.data_type);
            return Err(Failure::argument(format!("the operator is for {own}, not {given}")));
        }
        Ok(Reduction::PreMulSum(scalar))
    }
}

fn not_created(number: c_int) -> Failure {
    Failure::argument(format!("this communicator has no operator {number} of its own"))
}
