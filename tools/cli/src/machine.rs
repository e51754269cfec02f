//! The simulated machine.

use std::path::Path;

use ringsmith::{Lowering, Plan};
use ringsmith_topology::{Simulation, Topology, simulate};

use crate::failure::{Failure, tell};
use crate::file::File;

/// What `--topology` names.
pub(crate) struct Machine {
    pub(crate) name: String,
    topology: Topology,
}

pub(crate) fn topology_help() -> String {
    format!("A topology file, or one of {}", Vec::from_iter(Topology::preset_names()).join(", "))
}

impl Machine {
    /// A preset's name always means the preset, as a built-in's does.
    pub(crate) fn load(name: &str) -> Result<Self, Failure> {
        let topology = match Topology::preset(name) {
            Ok(preset) if preset.is_host() => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                Topology::host(preset.ranks_per_node(), cores)?
            }
            Err(_) if name.contains(['.', '/']) || Path::new(name).exists() => {
                let file = File::read(name)?;
                Topology::parse(&file.text).map_err(|error| file.failure(error))?
            }
            preset => preset?,
        };
        Ok(Self { name: name.to_owned(), topology })
    }

    pub(crate) fn simulate(
        &self,
        plan: &Plan,
        lowering: Lowering,
        bytes: usize,
    ) -> Result<Simulation, Failure> {
        Ok(simulate(plan, lowering, bytes, &self.topology)?)
    }

    /// A plan keeps its own nodes, so a machine with others hides what it was written to save.
    pub(crate) fn note_other_nodes(&self, plan: &Plan) {
        let own = self.topology.ranks_per_node().min(plan.ranks());
        if let Some(planned) = plan.ranks_per_node().filter(|&it| it != own && it < plan.ranks()) {
            tell(format_args!(
                "note: `{}` is for nodes of {planned} ranks, but {} puts {own} on a node: \
                 `--ranks-per-node` or a topology file can make them agree",
                plan.name(),
                self.name
            ));
        }
    }

    /// Its name, and how many of its nodes `plan` takes.
    pub(crate) fn describe(&self, plan: &Plan) -> String {
        match plan.ranks().div_ceil(self.topology.ranks_per_node()) {
            1 => self.name.clone(),
            nodes => format!("{nodes} nodes of {}", self.name),
        }
    }
}
