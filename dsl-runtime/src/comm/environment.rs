//! Gives a new communicator the tuning table and the plans that the environment names.

use std::sync::Arc;

use ringsmith_compiler::Error;

use super::agreement::Setting;
use crate::selection::{EnvironmentPlans, TuningTable};
use crate::{Backend, Communicator};

const PLANS: Setting = Setting { any: "the plans", the: "RINGSMITH_PLANS", noun: "plans" };

impl<B: Backend> Communicator<B> {
    /// For a rank that has just joined. All ranks call this together.
    pub(crate) fn configured_from_env(self) -> Result<Self, Error> {
        self.agree_on_table(TuningTable::from_env(self.job_kind()?))?;
        let plans = self.agree_on(&PLANS, Self::load_plans(), |plans| plans.fingerprint())?;
        self.adopt_plans(plans).map(|()| self)
    }

    /// The same for all the ranks of a job within this process.
    pub(crate) fn all_configured_from_env(ranks: Vec<Self>) -> Result<Vec<Self>, Error> {
        let (table, plans) = (TuningTable::from_env(ranks[0].job_kind()?)?, Self::load_plans()?);
        for rank in &ranks {
            rank.with_chooser(|chooser| chooser.set_table(table.clone()))?;
            rank.adopt_plans(plans.clone())?;
        }
        Ok(ranks)
    }

    fn load_plans() -> Result<Option<Arc<EnvironmentPlans>>, Error> {
        let plans = EnvironmentPlans::load()?;
        plans.iter().try_for_each(|plans| plans.check::<B>()).map(|()| plans)
    }

    pub(super) fn adopt_plans(&self, plans: Option<Arc<EnvironmentPlans>>) -> Result<(), Error> {
        plans.iter().filter(|_| self.rank() == 0).for_each(|plans| plans.report_at_the_end());
        self.with_chooser(|chooser| chooser.set_environment(plans))
    }
}
