//! Start-up through PyTorch's store.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringsmith::{Error, ErrorKind, Host, Options, Store};

use crate::error::{ArgumentError, of_call};
use crate::rank::Rank;

/// What a rank needs to join one communicator.
#[pyclass(frozen, module = "ringsmith._native")]
pub(crate) struct Invitation {
    pub(crate) inner: ringsmith::Invitation,
    store: Arc<TorchStore>,
    /// Those of all its calls.
    pub(crate) options: Options,
}

#[pymethods]
impl Invitation {
    /// `job_ranks` has each rank's number in the whole job.
    #[new]
    fn new(
        store: Py<PyAny>,
        rank: usize,
        job_ranks: Vec<usize>,
        timeout: Duration,
        batch_invariant: Option<bool>,
        wide_partials: bool,
    ) -> Self {
        let store =
            Arc::new(TorchStore { store, raised: Mutex::default(), watched: OnceLock::new() });
        let inner = ringsmith::Invitation::through_store(store.clone(), rank, job_ranks.len());
        let options = Options::new().with_wide_partials(wide_partials);
        let options = batch_invariant.into_iter().fold(options, Options::with_batch_invariance);
        Self { inner: inner.with_job_ranks(job_ranks).with_timeout(timeout), store, options }
    }
}

impl Invitation {
    /// Has the wait for the others end if `group` does, or if one of these ranks of it goes.
    pub(crate) fn watch(&self, group: Arc<Rank<Host>>, ranks: Vec<usize>) {
        self.store.watched.get_or_init(|| (group, ranks));
    }

    /// Runs `join` without the GIL. An exception of the store's, or a signal's, comes out as it is.
    pub(crate) fn accept<T: Send>(
        &self,
        py: Python<'_>,
        join: impl FnOnce() -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        ringsmith_cli::start_logging("warn").map_err(ArgumentError::new_err)?;
        py.detach(join).map_err(|error| {
            let raised = self.store.raised.lock().unwrap_or_else(PoisonError::into_inner).take();
            raised.unwrap_or_else(|| of_call(error))
        })
    }
}

struct TorchStore {
    store: Py<PyAny>,
    raised: Mutex<Option<PyErr>>,
    watched: OnceLock<(Arc<Rank<Host>>, Vec<usize>)>,
}

impl TorchStore {
    fn with<T>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T, Error> {
        let outcome = Python::try_attach(|py| {
            work(self.store.bind(py)).map_err(|raised| {
                let message = format!("a rank's start-up has ended with {raised}");
                *self.raised.lock().unwrap_or_else(PoisonError::into_inner) = Some(raised);
                message
            })
        });
        let outcome = outcome.unwrap_or_else(|| Err("Python is exiting".to_owned()));
        outcome.map_err(|message| Error::new(ErrorKind::Aborted, message))
    }
}

impl Store for TorchStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.with(|store| {
            store.call_method1("set", (key, PyBytes::new(store.py(), value))).map(drop)
        })
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.with(|store| {
            let is_set = store.call_method1("check", ([key],))?.is_truthy()?;
            is_set.then(|| store.call_method1("get", (key,))?.extract()).transpose()
        })
    }

    fn keep_waiting(&self) -> Result<(), Error> {
        if let Some((group, ranks)) = self.watched.get() {
            group.with(|it| it.check_present(ranks))?;
        }
        self.with(|store| store.py().check_signals())
    }
}
