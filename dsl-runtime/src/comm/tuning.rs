//! A communicator's tuning table.

use ringsmith_compiler::Error;

use super::agreement::Setting;
use crate::fingerprint::fingerprint;
use crate::selection::{JobKind, TuningTable};
use crate::{Backend, Communicator};

const TABLE: Setting = Setting { any: "a tuning table", the: "the tuning table", noun: "table" };

impl<B: Backend> Communicator<B> {
    pub(crate) fn job_kind(&self) -> Result<JobKind, Error> {
        Ok(JobKind::new(self.machine()?, self.ranks(), self.job.is_one_process()))
    }

    /// Replaces the tuning table, which at first is the one that `RINGSMITH_TUNING` names.
    ///
    /// All ranks call this together.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` on a rank whose table is for another kind of job, and `Mismatch` on the
    /// others or if the tables differ. Then nothing has changed on any rank.
    pub fn set_tuning_table(&self, table: Option<&TuningTable>) -> Result<(), Error> {
        let job = self.job_kind()?;
        let checked = table.map(|table| table.check_is_for(job).map(|()| table.clone()));
        self.agree_on_table(checked.transpose())
    }

    /// Takes over the table of the communicator that it was split from, if that suits it too.
    pub(super) fn inherit_tuning(&self, table: Option<&TuningTable>) -> Result<(), Error> {
        let job = self.job_kind()?;
        self.with_chooser(|it| it.set_table(table.filter(|table| table.job == job).cloned()))
    }

    pub(super) fn agree_on_table(
        &self,
        own: Result<Option<TuningTable>, Error>,
    ) -> Result<(), Error> {
        let table = self.agree_on(&TABLE, own, |table| fingerprint(table.to_string()))?;
        self.with_chooser(|chooser| chooser.set_table(table))
    }
}
