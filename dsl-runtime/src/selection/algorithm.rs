//! What a collection holds: algorithms that say when they apply, and are built when first chosen.

use ringsmith_compiler::internal::Placement;
use ringsmith_compiler::{DslAlgorithm, Error, Plan};

use super::description::{BufferMode, Description, Kind};
use crate::native::{self, Hosted, Native};
use crate::{Backend, Request, policy};

/// A way to carry out a collective on backend `B`.
///
/// A [`Plan`] is one, and so is a `#[collective]` function's `algorithm()`. For others, see
/// [`Collection::register_on_demand`](super::Collection::register_on_demand).
pub trait Algorithm<B: Backend>: Send + Sync + 'static {
    /// Its name, and the calls that it is for. This is asked once, when it is registered.
    fn description(&self) -> Description;

    /// Called when it is first chosen for a request that it fits. A communicator keeps a plan for
    /// each root and placement, and one value of a native algorithm for all calls.
    ///
    /// # Errors
    ///
    /// An error does not fail the call: it is logged, and another algorithm is chosen for that root
    /// and placement from then on. So it must happen on all ranks or on none.
    fn build(&self, request: &Request<'_>) -> Result<Built<B>, Error>;
}

/// An algorithm that is ready to run.
pub struct Built<B: Backend> {
    pub(super) plan: Option<Plan>,
    /// If it has no plan.
    pub(super) native: Option<Box<dyn Hosted<B>>>,
}

impl<B: Backend> Built<B> {
    /// A plan, which must be for the request's collective, ranks, root and placement.
    pub fn plan(plan: Plan) -> Self {
        Self { plan: Some(plan), native: None }
    }

    /// The user's own code.
    pub fn native(native: impl Native<B>) -> Self {
        Self { plan: None, native: Some(native::host(native)) }
    }
}

impl<B: Backend> std::fmt::Debug for Built<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.plan {
            Some(plan) => write!(f, "Built({plan})"),
            None => f.write_str("Built(native)"),
        }
    }
}

impl<B: Backend> Algorithm<B> for Plan {
    fn description(&self) -> Description {
        Description::of_plan(self)
    }

    fn build(&self, _: &Request<'_>) -> Result<Built<B>, Error> {
        Ok(Built::plan(self.clone()))
    }
}

/// It is compiled for the communicator's ranks and hosts, unless `cargo build` has done so.
impl<B: Backend> Algorithm<B> for DslAlgorithm {
    fn description(&self) -> Description {
        let declared = self.declaration();
        Description {
            byte_range: declared.min_bytes..=declared.max_bytes.unwrap_or(u64::MAX),
            buffer_mode: match declared.placement {
                Placement::Any => BufferMode::Any,
                Placement::InPlace => BufferMode::InPlace,
                Placement::OutOfPlace => BufferMode::OutOfPlace,
            },
            tags: declared.tags.iter().map(|&(name, value)| (name.to_owned(), value)).collect(),
            ..Description::new(self.name(), Kind::Dsl, self.collective())
        }
    }

    fn build(&self, request: &Request<'_>) -> Result<Built<B>, Error> {
        let variant = policy::variant(*self, request.ranks, request.ranks_per_node)
            .in_place(request.in_place);
        let variant =
            if request.collective.is_rooted() { variant.root(request.root) } else { variant };
        policy::plan_of(&variant).map(Built::plan)
    }
}

/// An algorithm that a closure builds.
pub(super) struct OnDemand<F>(pub(super) Description, pub(super) F);

impl<B: Backend, F> Algorithm<B> for OnDemand<F>
where
    F: Fn(&Request<'_>) -> Result<Built<B>, Error> + Send + Sync + 'static,
{
    fn description(&self) -> Description {
        self.0.clone()
    }

    fn build(&self, request: &Request<'_>) -> Result<Built<B>, Error> {
        self.1(request)
    }
}
