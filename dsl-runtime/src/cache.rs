//! What is kept between calls, for as long as the plans that need it exist.

use ringsmith_compiler::internal::WeakPlan;
use ringsmith_compiler::{Error, Plan};

/// State prepared for each plan.
pub(crate) struct PlanCache<T>(Vec<(WeakPlan, T)>);

impl<T> PlanCache<T> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn get(&mut self, plan: &Plan) -> Option<&mut T> {
        self.0.iter_mut().find(|(key, _)| key.is(plan)).map(|(_, prepared)| prepared)
    }

    /// A miss also drops what was prepared for plans that are gone.
    pub(crate) fn get_or_prepare(
        &mut self,
        plan: &Plan,
        prepare: impl FnOnce() -> Result<T, Error>,
    ) -> Result<&mut T, Error> {
        let position = match self.0.iter().position(|(key, _)| key.is(plan)) {
            Some(position) => position,
            None => {
                self.0.retain(|(key, _)| key.is_alive());
                self.0.push((plan.downgrade(), prepare()?));
                self.0.len() - 1
            }
        };
        Ok(&mut self.0[position].1)
    }
}
