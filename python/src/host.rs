//! Calls on the memory of CPU tensors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use ringsmith::raw::RawCall;
use ringsmith::{Host, HostRegistered, Operator};

use crate::call::Call;
use crate::error::of_call;
use crate::joining::Invitation;
use crate::plan::Plan;
use crate::rank::Rank;

/// How long a wait goes without running Python's signal handlers.
const SLICE: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "ringsmith._native")]
pub(crate) struct HostCommunicator(pub(crate) Arc<Rank<Host>>);

impl HostCommunicator {
    /// Returns or raises only once the calls have given up their buffers.
    fn call_raw(
        &self,
        py: Python<'_>,
        calls: &[RawCall<'_>],
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        let started = py.detach(|| {
            // SAFETY: the caller keeps the buffers until this returns, and the `Pending` is dropped first.
            let pending = self.0.with(|it| unsafe { it.start_raw_lazily(calls) })?;
            let has_ended = timeout.is_none() && pending.wait_for(SLICE)?;
            Ok((!has_ended).then_some(pending))
        });
        let Some(pending) = started.map_err(of_call)? else { return Ok(()) };
        let pending = Pending { inner: pending, rank: self.0.clone() };
        let outcome = pending.wait_within(py, timeout);
        py.detach(|| {
            if let Ok(Some(timed_out)) = &outcome {
                self.0.handle.end_with(timed_out.clone());
            }
            drop(pending);
        });
        outcome?.map_or(Ok(()), |timed_out| Err(of_call(timed_out)))
    }

    /// A `relative` that has been closed is as good as none.
    pub(crate) fn relate(
        relative: Option<&Self>,
        invitation: &Invitation,
    ) -> ringsmith::Invitation {
        let own = || invitation.inner.clone();
        relative.and_then(|it| it.0.with(|it| Ok(it.relate(own()))).ok()).unwrap_or_else(own)
    }
}

#[pymethods]
impl HostCommunicator {
    #[new]
    fn join(py: Python<'_>, invitation: &Invitation, relative: Option<&Self>) -> PyResult<Self> {
        let join = || ringsmith::HostCommunicator::join(&Self::relate(relative, invitation));
        invitation
            .accept(py, join)
            .map(|joined| Self(Arc::new(Rank::new(joined, invitation.options.clone()))))
    }

    fn call(
        &self,
        py: Python<'_>,
        calls: Vec<Py<Call>>,
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        self.call_raw(py, &Call::all_raw(&calls, &self.0.options), timeout)
    }

    /// The same for one sum in place, with no objects to make.
    fn sum(
        &self,
        py: Python<'_>,
        buffer: u64,
        count: usize,
        of: &str,
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        let call =
            RawCall::all_reduce(buffer, buffer, count, of.parse().map_err(of_call)?, Operator::Sum);
        self.call_raw(py, &[call.with_options(&self.0.options)], timeout)
    }

    fn start(&self, py: Python<'_>, calls: Vec<Py<Call>>) -> PyResult<Pending> {
        let calls = Call::all_raw(&calls, &self.0.options);
        // SAFETY: the caller keeps the buffers for as long as the `Pending`, whose drop waits for the calls.
        let inner = self.0.detached(py, |it| unsafe { it.start_raw(&calls) })?;
        Ok(Pending { inner, rank: self.0.clone() })
    }

    fn refuse(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        self.0.detached(py, |it| it.refuse(reason))
    }

    fn allocate(&self, py: Python<'_>, bytes: usize) -> PyResult<HostMemory> {
        let mut memory = self.0.detached(py, |it| it.alloc_registered::<u8>(bytes))?;
        Ok(HostMemory { address: memory.as_mut_ptr().expose_provenance(), _memory: memory })
    }

    fn register(&self, py: Python<'_>, plan: &Plan, name: String) -> PyResult<()> {
        self.0.register(py, &plan.0, name)
    }

    fn set_timeout(&self, py: Python<'_>, timeout: Duration) -> PyResult<()> {
        self.0.detached(py, |it| it.set_timeout(timeout))
    }

    fn interrupt(&self, py: Python<'_>) {
        py.detach(|| self.0.interrupt());
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.0.handle.abort());
    }

    /// Leaves the job. If it `delivers`, that is once its calls have ended and its sends have arrived.
    fn close(&self, py: Python<'_>, delivers: bool) -> PyResult<()> {
        let close = || {
            self.0
                .take()
                .filter(|_| delivers && self.0.handle.failure().is_none())
                .map(|it| it.close())
        };
        py.detach(close).unwrap_or(Ok(())).map_err(of_call)
    }
}

/// Calls that have been started.
#[pyclass(frozen, module = "ringsmith._native")]
pub(crate) struct Pending {
    inner: ringsmith::Pending,
    rank: Arc<Rank<Host>>,
}

impl Pending {
    /// Returns the error for a wait that has passed `timeout`, in which case the calls go on.
    fn wait_within(
        &self,
        py: Python<'_>,
        timeout: Option<Duration>,
    ) -> PyResult<Option<ringsmith::Error>> {
        let (since, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        loop {
            let slice = SLICE.min(timeout.saturating_sub(since.elapsed()));
            if py.detach(|| self.inner.wait_for(slice)).map_err(of_call)? {
                return Ok(None);
            }
            py.check_signals().inspect_err(|_| py.detach(|| self.rank.interrupt()))?;
            if since.elapsed() >= timeout {
                return self.rank.detached(py, |it| Ok(Some(it.explain_wait(timeout))));
            }
        }
    }
}

#[pymethods]
impl Pending {
    fn test(&self) -> PyResult<bool> {
        self.inner.test().map_err(of_call)
    }

    fn wait(&self, py: Python<'_>, timeout: Option<Duration>) -> PyResult<()> {
        self.wait_within(py, timeout)?.map_or(Ok(()), |timed_out| Err(of_call(timed_out)))
    }

    #[getter]
    fn source(&self) -> Option<usize> {
        self.inner.source()
    }
}

/// Registered memory, which lasts as long as this does.
#[pyclass(frozen, module = "ringsmith._native")]
pub(crate) struct HostMemory {
    #[pyo3(get)]
    address: usize,
    _memory: HostRegistered<u8>,
}
