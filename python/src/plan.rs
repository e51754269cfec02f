//! Verified plans.

use std::path::PathBuf;

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use ringsmith_cli::plans;

use crate::error::of_plan;

#[pyclass(frozen, module = "ringsmith._native")]
pub(crate) struct Plan(pub(crate) ringsmith::Plan);

#[pymethods]
impl Plan {
    #[new]
    fn load(py: Python<'_>, algo: &str, flags: Vec<String>) -> PyResult<Self> {
        py.detach(|| plans::load(algo, &flags)).map(Self).map_err(of_plan)
    }

    #[staticmethod]
    fn faults(py: Python<'_>, algo: &str) -> PyResult<Vec<String>> {
        py.detach(|| plans::faults(algo)).map_err(of_plan)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn collective(&self) -> &str {
        self.0.collective().name()
    }

    #[getter]
    fn ranks(&self) -> usize {
        self.0.ranks()
    }

    #[getter]
    fn in_place(&self) -> bool {
        self.0.in_place()
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        plans::save(&self.0, &path).map_err(|problem| PyOSError::new_err(problem.messages.concat()))
    }

    fn simulate(
        &self,
        py: Python<'_>,
        topology: &str,
        lowering: &str,
        bytes: usize,
    ) -> PyResult<String> {
        py.detach(|| plans::simulate(&self.0, topology, lowering, bytes)).map_err(of_plan)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}
