//! The verified plan.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock, Weak};

use crate::checks::check_range;
use crate::direct;
use crate::executable::Executable;
use crate::ir::Draft;
use crate::ir::direct::DirectDraft;
use crate::ir::postcondition::Postcondition;
use crate::ir::rounding::{Precision, Rounding};
use crate::ir::shape::MAX_INSTANCES;
use crate::site::Setting;
use crate::verify::{self, Direct, Disagreement, Proof, ReductionOrder, Variance};
use crate::{Collective, DataType, Error, ErrorKind, Lowering, Operator, Protocol, Warning};

/// A collective's thread blocks and steps, proved correct.
///
/// Only the verifier makes one, whether it comes from a `#[collective]` function or from a file.
/// Clones share the plan.
///
/// ```
/// use ringsmith::algorithms::allreduce_ring;
/// use ringsmith::{Collective, Plan};
///
/// let plan = allreduce_ring::plan(4)?.with_instances(2)?;
/// assert_eq!((plan.collective(), plan.ranks(), plan.instances()), (Collective::AllReduce, 4, 2));
/// assert_eq!(Plan::from_json(&plan.to_json())?.to_string(), plan.to_string());
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    verified: Arc<Verified>,
    warnings: Arc<[Warning]>,
}

struct Verified {
    draft: Arc<Draft>,
    facts: Arc<Facts>,
    /// `Element`, unless it was made by [`Plan::specialised`].
    precision: Precision,
    /// By precision: the same plan, specialised. Each is made when first asked for.
    specialised: [OnceLock<Plan>; Precision::COUNT],
    executable: OnceLock<Executable>,
    fingerprint: OnceLock<u64>,
}

/// What holds whatever the instances and protocol are.
struct Facts {
    proof: Proof,
    order: OnceLock<Result<Option<ReductionOrder>, Variance>>,
    /// By precision.
    forms: [Forms; Precision::COUNT],
}

#[derive(Default)]
struct Forms {
    /// On buffers, on buffers by reads alone, and in packets. Each is derived when first asked for.
    direct: [OnceLock<Result<Direct, Error>>; 3],
    /// Whether it tolerates in-place buffers: under Simple, under LL, on buffers and with packets.
    tolerance: [OnceLock<bool>; 4],
}

/// Recognises a plan without keeping it alive, as the key of a cache.
#[derive(Clone, Debug)]
pub struct WeakPlan(Weak<Verified>);

impl WeakPlan {
    /// Whether this is `plan` or a clone of it.
    pub fn is(&self, plan: &Plan) -> bool {
        std::ptr::eq(self.0.as_ptr(), Arc::as_ptr(&plan.verified))
    }

    /// Whether the plan still exists.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Plan {
    pub(crate) fn verify(draft: Draft) -> Result<Self, Error> {
        match verify::verify(&draft) {
            Ok(proof) => {
                let (order, forms) = Default::default();
                let facts = Arc::new(Facts { proof, order, forms });
                Ok(Self::proved(Arc::new(draft), facts, Precision::Element))
            }
            Err(error) if error.findings().is_empty() => Err(error),
            Err(error) => Err(error.with_rejected(draft)),
        }
    }

    /// `facts` must be of `draft`.
    fn proved(draft: Arc<Draft>, facts: Arc<Facts>, precision: Precision) -> Self {
        let (specialised, executable, fingerprint) = Default::default();
        let verified =
            Arc::new(Verified { draft, facts, precision, specialised, executable, fingerprint });
        Self { verified, warnings: Arc::default() }
    }

    /// The same plan with another number of instances.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) unless there are from 1 to 256.
    pub fn with_instances(&self, instances: usize) -> Result<Self, Error> {
        check_range(Setting::Instances, instances, MAX_INSTANCES)?;
        Ok(self.varied(Draft { instances, ..self.draft().clone() }))
    }

    /// The same plan with another protocol.
    ///
    /// # Errors
    ///
    /// None in this release, in which every plan can have every protocol.
    pub fn with_protocol(&self, protocol: Protocol) -> Result<Self, Error> {
        Ok(self.varied(Draft { protocol, ..self.draft().clone() }))
    }

    /// The same plan, meant for other sizes: see [`byte_range`](Self::byte_range).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) if the range has no size above 0.
    pub fn with_byte_range(&self, bytes: RangeInclusive<u64>) -> Result<Self, Error> {
        let mut draft = self.draft().clone();
        draft.metadata.min_bytes = *bytes.start();
        draft.metadata.max_bytes = Some(*bytes.end()).filter(|&most| most < u64::MAX);
        draft.metadata.check(self.ranks())?;
        Ok(self.varied(draft))
    }

    /// `draft` must differ from this plan's only in its instances, protocol and range of sizes.
    fn varied(&self, draft: Draft) -> Self {
        let Verified { ref facts, precision, .. } = *self.verified;
        Self {
            warnings: self.warnings.clone(),
            ..Self::proved(draft.into(), facts.clone(), precision)
        }
    }

    /// The same plan, rounding in other places.
    ///
    /// # Errors
    ///
    /// None in this release, in which every plan can have every rounding.
    pub fn with_rounding(&self, rounding: Rounding) -> Result<Self, Error> {
        let plan = Self::verify(Draft { rounding, ..self.draft().clone() })?;
        Ok(Self { warnings: self.warnings.clone(), ..plan })
    }

    /// The plan as a call with this type and operator runs it: its executable and its direct forms
    /// have room for that call's accumulators. `rounding` takes the place of the plan's own.
    #[doc(hidden)]
    pub fn specialised(
        &self,
        data_type: DataType,
        operator: Operator,
        rounding: Option<Rounding>,
    ) -> &Self {
        let Verified { draft, facts, specialised, .. } = &*self.verified;
        let precision = Precision::of(rounding.unwrap_or(draft.rounding), data_type, operator);
        let reduces = self.collective().reduces() || self.collective() == Collective::Custom;
        if !reduces || precision == Precision::Element || self.precision() != Precision::Element {
            return self;
        }
        let specialise = || Self::proved(draft.clone(), facts.clone(), precision);
        specialised[precision as usize].get_or_init(specialise)
    }

    /// What it has been specialised for.
    #[doc(hidden)]
    #[inline]
    pub fn precision(&self) -> Precision {
        self.verified.precision
    }

    /// The name of the function or file it came from.
    pub fn name(&self) -> &str {
        &self.draft().name
    }

    /// What it computes.
    pub fn collective(&self) -> Collective {
        self.draft().shape.collective()
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.draft().shape.ranks()
    }

    /// The root, if the collective has one.
    pub fn root(&self) -> Option<usize> {
        self.collective().is_rooted().then_some(self.draft().shape.root().index())
    }

    /// How many times `count` elements an input holds.
    pub fn input_shares(&self) -> usize {
        self.draft().shape.input_shares()
    }

    /// How many times `count` elements an output holds.
    pub fn output_shares(&self) -> usize {
        self.draft().shape.output_shares()
    }

    /// Whether it runs on one buffer per rank rather than an input and an output.
    pub fn in_place(&self) -> bool {
        self.draft().shape.in_place()
    }

    /// How many copies of it run side by side, each on its own part of the data.
    pub fn instances(&self) -> usize {
        self.draft().instances
    }

    /// The protocol of its connections.
    pub fn protocol(&self) -> Protocol {
        self.draft().protocol
    }

    /// The most thread blocks that any rank runs, counting instances.
    pub fn blocks_per_rank(&self) -> usize {
        let blocks = self.draft().ranks.iter().map(|rank| rank.blocks.len());
        blocks.max().unwrap_or(0) * self.instances()
    }

    /// How many chunks a connection must hold for the plan to finish.
    pub fn fifo_chunks(&self) -> usize {
        self.verified.facts.proof.fifo_chunks(self.draft())
    }

    /// Whether ranks that get the same reduction get the same bits, even of floats.
    pub fn is_bit_identical(&self) -> bool {
        self.disagreement().is_none()
    }

    /// Where it rounds partial results.
    pub fn rounding(&self) -> Rounding {
        self.draft().rounding
    }

    /// Whether it reduces every element alike. An element's bits then depend neither on the count
    /// nor on where it lies in the buffer.
    pub fn is_batch_invariant(&self) -> bool {
        self.order().is_ok()
    }

    /// The one order in which an allreduce, a reduce or a reduce-scatter reduces every element, if it
    /// [has one](Self::is_batch_invariant).
    pub fn reduction_order(&self) -> Option<&ReductionOrder> {
        self.order().ok()?
    }

    /// The number of ranks on each node, if it was written for a certain one.
    pub fn ranks_per_node(&self) -> Option<usize> {
        self.draft().metadata.ranks_per_node
    }

    /// From `min_bytes` to `max_bytes`: the sizes of a rank's larger buffer that it is meant for.
    /// It is correct at any.
    pub fn byte_range(&self) -> RangeInclusive<u64> {
        let metadata = &self.draft().metadata;
        metadata.min_bytes..=metadata.max_bytes.unwrap_or(u64::MAX)
    }

    /// Its author's labels and their values, by name.
    pub fn tags(&self) -> impl Iterator<Item = (&str, u64)> {
        self.draft().metadata.tags.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// What `compile` noticed in the function. `cargo build` shows those of the plans it embeds.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// What a custom collective promises.
    #[doc(hidden)]
    pub fn postcondition(&self) -> &Postcondition {
        &self.draft().postcondition
    }

    /// The operator that its steps apply in a call with `operator`.
    #[doc(hidden)]
    pub fn effective_operator(&self, operator: Operator) -> Result<Operator, Error> {
        match self.collective() {
            Collective::Custom if operator.scales() => Err(Error::invalid(format!(
                "`{}` is a custom collective, which cannot use {operator}",
                self.name()
            ))),
            collective if collective.reduces() || collective == Collective::Custom => Ok(operator),
            _ => Ok(Operator::Sum),
        }
    }

    /// The plan as backends run it.
    #[doc(hidden)]
    pub fn executable(&self) -> &Executable {
        let Verified { draft, facts, executable, precision, .. } = &*self.verified;
        executable.get_or_init(|| Executable::new(draft, &facts.proof, *precision))
    }

    /// A stable hash of its JSON and precision. All ranks of a process ask for it, so it is worked out once.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> u64 {
        use std::hash::Hasher;
        *self.verified.fingerprint.get_or_init(|| {
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(self.to_json().as_bytes());
            hasher.write_u8(self.precision() as u8);
            hasher.finish()
        })
    }

    /// The plan as loads and stores, derived and verified when first asked for.
    #[doc(hidden)]
    #[inline]
    pub fn direct(&self, lowering: Lowering) -> Result<&Direct, Error> {
        match self.derived(lowering) {
            Some(form) => form.as_ref().map_err(Error::clone),
            None => Err(Error::invalid("FIFOs run a plan as it is, with no direct form")),
        }
    }

    /// The same, with no copy made of the reason if there is none.
    #[doc(hidden)]
    #[inline]
    pub fn direct_if_any(&self, lowering: Lowering) -> Option<&Direct> {
        self.derived(lowering)?.as_ref().ok()
    }

    /// A direct form on buffers in which each rank writes only its own memory.
    #[doc(hidden)]
    pub fn direct_by_reads(&self) -> Result<&Direct, Error> {
        self.derive_once(1, Lowering::Direct, true).as_ref().map_err(Error::clone)
    }

    /// Whether this out-of-place plan gives the same results, with no race, when any of its ranks
    /// pass in-place buffers. Through FIFOs that depends on the protocol. It says nothing of
    /// [`direct_by_reads`](Self::direct_by_reads).
    #[doc(hidden)]
    pub fn tolerates_in_place(&self, lowering: Lowering) -> bool {
        let (proof, [simple, ll, buffers, packets]) =
            (&self.verified.facts.proof, &self.forms().tolerance);
        let through_fifos = |fenced| verify::tolerates_in_place(self.draft(), fenced);
        let directly = || self.direct_if_any(lowering).is_some_and(Direct::tolerates_in_place);
        !self.in_place()
            && *match (lowering, self.protocol()) {
                (Lowering::Fifo, Protocol::Simple) => simple.get_or_init(|| through_fifos(None)),
                (Lowering::Fifo, Protocol::LL | Protocol::LL128) => {
                    ll.get_or_init(|| through_fifos(Some(&proof.orders_others)))
                }
                (Lowering::Direct, _) => buffers.get_or_init(directly),
                (Lowering::Packets, _) => packets.get_or_init(directly),
            }
    }

    /// A quick test that the two are equal, which equal plans that were made apart do not pass.
    #[doc(hidden)]
    #[inline]
    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.verified, &other.verified)
    }

    /// Whether the two differ at most in their instances and protocol.
    #[doc(hidden)]
    pub fn has_steps_of(&self, other: &Self) -> bool {
        self.precision() == other.precision()
            && (Arc::ptr_eq(&self.verified.facts, &other.verified.facts)
                || self.draft().has_steps_of(other.draft()))
    }

    /// What the limit on direct forms counts.
    #[doc(hidden)]
    pub fn direct_size(&self) -> usize {
        direct::size(self.draft())
    }

    /// A plan of so many ranks has no direct form if its size is greater.
    #[doc(hidden)]
    pub fn direct_size_limit(ranks: usize) -> usize {
        direct::size_limit(ranks)
    }

    #[inline]
    fn derived(&self, lowering: Lowering) -> Option<&Result<Direct, Error>> {
        match lowering {
            Lowering::Fifo => None,
            Lowering::Direct => Some(self.derive_once(0, lowering, false)),
            Lowering::Packets => Some(self.derive_once(2, lowering, false)),
        }
    }

    #[inline]
    fn derive_once(
        &self,
        slot: usize,
        lowering: Lowering,
        only_reads: bool,
    ) -> &Result<Direct, Error> {
        let derive = || {
            let draft = direct::derive(
                self.draft(),
                (self.executable(), self.precision()),
                lowering,
                only_reads,
            )?;
            let form = self.verify_direct(draft)?;
            if only_reads && !form.only_reads_peers() {
                let message = format!(
                    "a direct form of `{}` that may only read peers writes one",
                    self.name()
                );
                return Err(Error::new(ErrorKind::Internal, message));
            }
            Ok(form)
        };
        self.forms().direct[slot].get_or_init(derive)
    }

    #[inline]
    fn forms(&self) -> &Forms {
        &self.verified.facts.forms[self.precision() as usize]
    }

    /// Proves that `form` does what this plan does.
    #[doc(hidden)]
    pub fn verify_direct(&self, form: DirectDraft) -> Result<Direct, Error> {
        verify::verify_direct(self.draft(), self.precision(), form)
    }

    #[doc(hidden)]
    pub fn downgrade(&self) -> WeakPlan {
        WeakPlan(Arc::downgrade(&self.verified))
    }

    pub(crate) fn with_warnings(self, warnings: Vec<Warning>) -> Self {
        Self { warnings: warnings.into(), ..self }
    }

    pub(crate) fn disagreement(&self) -> Option<Disagreement> {
        self.verified.facts.proof.disagreement
    }

    pub(crate) fn order(&self) -> Result<Option<&ReductionOrder>, &Variance> {
        let order = self.verified.facts.order.get_or_init(|| verify::order_of(self.draft()));
        order.as_ref().map(Option::as_ref)
    }

    pub(crate) fn draft(&self) -> &Draft {
        &self.verified.draft
    }
}

/// One line, such as `ring: in-place allreduce on 8 ranks (Simple, 1 instance)`.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        let (ranks, instances) = (self.ranks(), self.instances());
        let root = self.root().map_or(String::new(), |root| format!(" with root {root}"));
        write!(
            f,
            "{}: {} {} on {ranks} rank{}{root} ({}, {instances} instance{})",
            self.name(),
            if self.in_place() { "in-place" } else { "out-of-place" },
            self.collective(),
            plural(ranks),
            self.protocol(),
            plural(instances),
        )
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({self})")
    }
}
