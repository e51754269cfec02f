//! Finds a plan for a collective on a topology.
//!
//! The [`router`] gives each [`chunk`] a tree or a path among some [`peers`], as often as it takes to [`balance`] the links.
//! [`schedule`] times the transfers, and [`program`] writes them in the language. The [`search`] tries these in several ways, and keeps what the simulator
//! finds fastest. The result goes through the compiler and the verifier like any other program.

mod balance;
mod chunk;
mod peers;
mod program;
mod router;
mod schedule;
mod search;

use ringsmith_compiler::internal::Shape;
use ringsmith_compiler::{Collective, Error, ErrorKind, Plan, Target};

use crate::optimum::Optimum;
use crate::simulate::{Bounds, cuts_us_per_byte};
use crate::topology::{Graph, MAX_GRAPH_RANKS, Topology};
use peers::{Peers, unconnected};
use search::{Found, Search};

/// Those that can be synthesised.
pub const COLLECTIVES: [Collective; 6] = [
    Collective::AllGather,
    Collective::ReduceScatter,
    Collective::AllReduce,
    Collective::AllToAll,
    Collective::Broadcast,
    Collective::Reduce,
];

/// What follows its collective in the name of a synthesised plan.
pub const SYNTHESISED: &str = "_synthesised";

/// One for each multiprocessor of an H100.
const USUAL_BLOCKS: usize = 132;
/// So many can be named.
const MAX_BLOCKS: usize = 1024;

/// A search that is yet to be run, from [`Topology::synthesis`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Synthesis<'a> {
    topology: &'a Topology,
    collective: Collective,
    ranks: Option<usize>,
    bytes: usize,
    root: Option<usize>,
    in_place: bool,
    max_blocks: Option<usize>,
    target: Option<Target>,
    effort: Effort,
}

/// How much a search may do once it has some plan. It is counted, so that every machine finds the same one.
#[derive(Clone, Copy, Debug)]
struct Effort {
    /// Of all routers together, for each rank up to 64.
    routing: usize,
    /// The transfers of all the plans that are simulated.
    simulating: usize,
}

impl Effort {
    const FULL: Self = Self { routing: 1 << 24, simulating: 1 << 23 };
    const BRIEF: Self = Self { routing: 1 << 21, simulating: 1 << 17 };
}

/// A plan that a [`Synthesis`] has found, and how good it is. Times are in µs, for the size that it aimed at.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Synthesised {
    /// It has been verified.
    pub plan: Plan,
    /// What the simulator predicts.
    pub time_us: f64,
    /// How long its busiest link is busy.
    pub load_us: f64,
    /// The least that any plan's busiest link can be.
    pub least_load_us: f64,
    /// The least time that any plan can take, with latency and memory too.
    pub bound_us: f64,
}

/// What a [`Synthesis`] has just done.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// It has routed every chunk once more.
    Routed {
        /// In a share.
        chunks: usize,
        /// The busiest link's load in its best routing so far, over the least.
        ratio: f64,
    },
    /// It has simulated another plan.
    Simulated {
        /// That of its best plan so far.
        time_us: f64,
    },
}

impl Topology {
    /// Starts the search for a plan that suits this topology. The same request always gives the same plan.
    ///
    /// ```
    /// use ringsmith::Collective;
    /// # use ringsmith_topology::Topology;
    ///
    /// let square = "ringsmith-topology 2\nranks_per_node 4\nmesh 50 1\ncut 0 2\ncut 1 3";
    /// let found = Topology::parse(square)?.synthesis(Collective::AllGather).run()?;
    /// assert!(found.time_us < 1.1 * found.bound_us);
    /// # Ok::<(), ringsmith::Error>(())
    /// ```
    pub fn synthesis(&self, collective: Collective) -> Synthesis<'_> {
        let (ranks, root, in_place, max_blocks, target) = Default::default();
        Synthesis {
            topology: self,
            collective,
            ranks,
            bytes: 1 << 30,
            root,
            in_place,
            max_blocks,
            target,
            effort: Effort::FULL,
        }
    }
}

impl Synthesis<'_> {
    /// Uses only the first so many ranks. It must be given if the topology has as many nodes as a plan needs.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// The size of a rank's larger buffer that the plan should be fastest for, which is otherwise 1 GiB.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// The root of a broadcast or a reduce, which is otherwise rank 0.
    pub fn root(self, root: usize) -> Self {
        Self { root: Some(root), ..self }
    }

    /// Whether input and output alias. By default they do not.
    pub fn in_place(self, in_place: bool) -> Self {
        Self { in_place, ..self }
    }

    /// The most thread blocks that a rank may run, counting instances. It is otherwise 132, or the topology's
    /// `blocks` if that is less.
    pub fn max_blocks(self, max_blocks: usize) -> Self {
        Self { max_blocks: Some(max_blocks), ..self }
    }

    /// Takes only a plan that can be [exported](Plan::export) to `target`.
    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Settles for less on a hard topology, since a job is waiting.
    pub fn briefly(self) -> Self {
        Self { effort: Effort::BRIEF, ..self }
    }

    /// Searches, and verifies what it finds.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) if ranks cannot reach each other, or if no plan keeps to the limits
    /// that were given. [`InvalidArgument`](ErrorKind::InvalidArgument) for a gather, a scatter or a custom
    /// collective, and for more than 256 ranks or more than the topology has.
    pub fn run(&self) -> Result<Synthesised, Error> {
        self.run_with_progress(|_| ())
    }

    /// The same, calling `report` many times a second.
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run).
    pub fn run_with_progress(
        &self,
        mut report: impl FnMut(Progress),
    ) -> Result<Synthesised, Error> {
        let shape = self.shape()?;
        let graph = Graph::new(self.topology, shape.ranks());
        if let Some((from, to)) = unconnected(&graph, shape) {
            let message = format!("rank {from} cannot reach rank {to}, even through other ranks");
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint(
                "the topology needs another link, or NICs if they are on different nodes",
            ));
        }
        let usual_blocks = self.topology.blocks().map_or(USUAL_BLOCKS, |it| it.min(USUAL_BLOCKS));
        let max_blocks = self.max_blocks.unwrap_or(usual_blocks).min(MAX_BLOCKS);
        let (optimum, least) = Optimum::of_topology(
            self.topology,
            &graph,
            shape,
            cuts_us_per_byte(shape, self.topology),
        );
        let (graph, report) = (&graph, &mut report);
        let search = Search {
            request: self,
            shape,
            max_blocks,
            graph,
            optimum,
            least,
            report,
            best: None,
            refusal: None,
            simulated: 0,
        };
        let least_load_us = least * search.share_bytes();
        let Found { plan, time_us, load_us, .. } =
            search.run(&Peers::new(self.topology, graph, shape, max_blocks))?;
        let bound_us = Bounds::of(&plan, self.bytes, self.topology).lower_us();
        Ok(Synthesised { plan, time_us, load_us, least_load_us, bound_us })
    }

    fn shape(&self) -> Result<Shape, Error> {
        if !COLLECTIVES.contains(&self.collective) {
            let names = COLLECTIVES.map(Collective::name).join(", ");
            let message = format!("{} cannot be synthesised: use one of {names}", self.collective);
            return Err(Error::invalid(message));
        }
        let ranks = self.ranks.or(self.topology.ranks()).ok_or_else(|| {
            Error::invalid("the topology has as many nodes as a plan needs, so the number of ranks must be given")
        })?;
        self.topology.check_ranks(ranks)?;
        if ranks > MAX_GRAPH_RANKS {
            return Err(Error::invalid(format!(
                "{ranks} ranks are too many to synthesise for; the limit is {MAX_GRAPH_RANKS}"
            )));
        }
        let shape = Shape::new(self.collective, ranks, 1, self.in_place)?;
        self.root.map_or(Ok(shape), |root| shape.with_root(root))
    }
}
