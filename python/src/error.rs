//! Ringsmith's errors as Python's exceptions.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use ringsmith::{Error, ErrorKind};
use ringsmith_cli::plans::Problem;

// Neither is looked up before it is raised, so plans need no PyTorch.
pyo3::import_exception!(torch.distributed, DistBackendError);
pyo3::import_exception!(ringsmith._errors, ArgumentError);

pyo3::create_exception!(ringsmith, PlanError, PyValueError, "No plan or prediction can be had.");
pyo3::create_exception!(ringsmith, FaultyPlanError, PlanError, "The algorithm itself is wrong.");

pub(crate) fn of_call(error: Error) -> PyErr {
    match error.kind() {
        ErrorKind::InvalidArgument => ArgumentError::new_err(error.to_string()),
        // People search their logs for these words.
        ErrorKind::Timeout => {
            DistBackendError::new_err(format!("ringsmith: Timed out after {error}"))
        }
        _ => DistBackendError::new_err(format!("ringsmith: {error}")),
    }
}

pub(crate) fn of_plan(Problem { is_fault, messages }: Problem) -> PyErr {
    let new = if is_fault { FaultyPlanError::new_err } else { PlanError::new_err };
    new(messages.join("\n"))
}
