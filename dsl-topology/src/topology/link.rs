//! Links, and what they join.

/// What a link joins, within its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum End {
    /// A rank, counted from its node's first.
    Place(u32),
    /// That of the `switch` setting.
    Switch,
    /// The ranks that share an uplink, and where the uplinks meet.
    Group(u32),
    Root,
    Rail(u32),
    /// A switch or a NIC that a file has named.
    Named(u32),
    Network,
    Memory,
}

/// Something that transfers share, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    /// The first rank of the node that it belongs to.
    pub(super) first_rank: u32,
    pub(super) from: End,
    pub(super) to: End,
}

/// One end of a link, as a picture shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vertex {
    /// `None` for the network.
    pub node: Option<u32>,
    /// What it is.
    pub kind: VertexKind,
    /// A rank's number, or the name that a topology file has for it.
    pub name: String,
}

/// What a [`Vertex`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VertexKind {
    /// With its number.
    Rank(u32),
    /// Anything else in a node that is no NIC.
    Switch,
    /// A NIC or a rail.
    Nic,
    /// What joins the nodes.
    Network,
}

impl End {
    /// A place, or one of the names that settings give.
    pub(super) fn built_in(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let numbered = |prefix| name.strip_prefix(prefix)?.parse().ok();
        match name.as_str() {
            "switch" => Some(Self::Switch),
            "root" => Some(Self::Root),
            "network" => Some(Self::Network),
            _ => (numbered("").map(Self::Place))
                .or(numbered("rail").map(Self::Rail))
                .or(numbered("group").map(Self::Group)),
        }
    }
}

impl Link {
    /// Whether it is a memory rather than a wire.
    pub(crate) fn is_memory(self) -> bool {
        self.to == End::Memory
    }
}
