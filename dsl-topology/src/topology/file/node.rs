//! The settings of one kind of node, and whether they fit together.

use std::collections::BTreeMap;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Text, quoted};

use super::line::Line;
use crate::topology::wiring::Wiring;
use crate::topology::{Bandwidth, End, Fabric, Node};

/// Of a node whose links are listed. Routes are searched from each of its ranks and NICs.
const MAX_LISTED_RANKS: u32 = 128;
const MAX_NAMES: usize = 1024;
const MAX_NAME_BYTES: usize = 32;
const MAX_FAULTS: usize = 1024;

/// Settings, each with its latest offset in the text.
#[derive(Clone, Default)]
pub(super) struct Given(pub(super) BTreeMap<&'static str, usize>);

impl Given {
    pub(super) fn last_of(&self, names: &[&str]) -> Option<usize> {
        names.iter().filter_map(|name| self.0.get(name)).copied().max()
    }
}

/// A line `slow` or `cut`. Its ends are looked up once the whole node is known.
#[derive(Clone)]
struct Fault<'a> {
    ends: [&'a str; 2],
    bandwidth: Option<Bandwidth>,
    offset: usize,
}

#[derive(Clone)]
pub(super) struct Draft<'a> {
    pub(super) node: Node,
    pub(super) given: Given,
    has_fabric: bool,
    /// The setting that chose the fabric, unless that is inherited.
    fabric: Option<&'static str>,
    /// The highest place in any link, and its offset.
    highest_linked: Option<(u32, usize)>,
    faults: Vec<Fault<'a>>,
}

impl Default for Draft<'_> {
    fn default() -> Self {
        let (fabric, faults) = (Fabric::Listed(Wiring::default()), BTreeMap::new());
        let node = Node { ranks: 0, fabric, uplinks: None, rails: None, faults };
        Self { has_fabric: false, ..Self::like(node) }
    }
}

impl<'a> Draft<'a> {
    pub(super) fn like(node: Node) -> Self {
        let (given, fabric, highest_linked, faults) = Default::default();
        Self { node, given, has_fabric: true, fabric, highest_linked, faults }
    }

    /// The same, with any setting free to be given again.
    pub(super) fn inherited(&self) -> Self {
        Self { given: Given::default(), fabric: None, ..self.clone() }
    }

    pub(super) fn set_fabric(&mut self, fabric: Fabric, line: &Line<'_>) -> Result<(), Error> {
        if let Some(earlier) = self.fabric.replace(line.name) {
            let reason = format!("a node cannot have both `{earlier}` and `{}`", line.name);
            return Err(line.refuse(reason));
        }
        (self.node.fabric, self.has_fabric, self.highest_linked) = (fabric, true, None);
        Ok(())
    }

    /// The first line that lists anything adds to inherited links, but replaces any other fabric.
    fn wiring(&mut self, line: &Line<'_>) -> Result<&mut Wiring, Error> {
        if self.node.wiring().is_none() {
            self.set_fabric(Fabric::Listed(Wiring::default()), line)?;
        }
        (self.fabric, self.has_fabric) = (self.fabric.or(Some(line.name)), true);
        match &mut self.node.fabric {
            Fabric::Listed(wiring) => Ok(wiring),
            _ => Err(line.refuse("this node's links are not listed")),
        }
    }

    pub(super) fn add_named(&mut self, line: &mut Line<'_>) -> Result<(), Error> {
        let name = line.word();
        let nic = (line.name == "nic").then(|| line.speed()).transpose()?;
        let wiring = self.wiring(line)?;
        let is_plain = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let problem = if !is_plain {
            format!("must be a letter and up to {} letters, digits or `_-.`", MAX_NAME_BYTES - 1)
        } else if End::built_in(name).or(wiring.end_named(name)).is_some() {
            "is taken".to_owned()
        } else if wiring.names().len() == MAX_NAMES {
            format!("passes the limit of {MAX_NAMES} switches and NICs in a node")
        } else {
            wiring.add_named(name, nic);
            return Ok(());
        };
        Err(line.refuse(format!("the name {} {problem}", quoted(name))))
    }

    pub(super) fn add_links(
        &mut self,
        line: &mut Line<'_>,
        directions: usize,
    ) -> Result<(), Error> {
        let (words, speed) = ([line.word(), line.word()], line.speed()?);
        let wiring = self.wiring(line)?;
        let [from, to] = words.map(|word| match word.parse() {
            Ok(place) if place < MAX_LISTED_RANKS => Ok((End::Place(place), format!("rank {place}"))),
            _ => wiring.end_named(word).map(|end| (end, word.to_owned())).ok_or_else(|| {
                let reason = format!(
                    "{} is not a rank from 0 to {}, or a name that `named_switch` or `nic` has given",
                    quoted(word),
                    MAX_LISTED_RANKS - 1
                );
                line.text.malformed(line.text.offset_of(word), reason)
            }),
        });
        let (from, to) = (from?, to?);
        if from.0 == to.0 {
            return Err(line.refuse(format!("{} cannot have a link to itself", from.1)));
        }
        for (from, to) in [(&from, &to), (&to, &from)].into_iter().take(directions) {
            if !wiring.add_link(from.0, to.0, speed) {
                return Err(
                    line.refuse(format!("the link from {} to {} is given twice", from.1, to.1))
                );
            }
        }
        for end in [from.0, to.0] {
            if let End::Place(place) = end {
                self.highest_linked = self.highest_linked.max(Some((place, line.offset)));
            }
        }
        Ok(())
    }

    pub(super) fn add_fault(&mut self, line: &mut Line<'a>) -> Result<(), Error> {
        let ends = [line.word(), line.word()];
        let bandwidth = (line.name == "slow").then(|| line.bandwidth()).transpose()?;
        if self.faults.len() == MAX_FAULTS {
            return Err(line.refuse(format!("a node can have {MAX_FAULTS} lines `slow` and `cut`")));
        }
        self.faults.push(Fault { ends, bandwidth, offset: line.offset });
        Ok(())
    }

    /// `end` is where the node's lines end.
    pub(super) fn finish(&self, text: Text<'_>, end: usize) -> Result<Node, Error> {
        let mut node = self.node.clone();
        let has_nics = node.wiring().is_some_and(|wiring| wiring.nics().next().is_some());
        if has_nics && self.given.last_of(&["rails"]).is_none() {
            node.rails = None;
        }
        if let Some((names, reason)) = self.problem(&node, has_nics) {
            return Err(text.malformed(self.given.last_of(names).unwrap_or(end), reason));
        }
        if let Some((place, offset)) = self.highest_linked.filter(|it| it.0 as usize >= node.ranks)
        {
            let reason = format!("there is no rank {place} in a node of {} ranks", node.ranks);
            return Err(text.malformed(offset, reason));
        }
        self.faults.iter().try_for_each(|fault| {
            fault.apply(&mut node).map_err(|reason| text.malformed(fault.offset, reason))
        })?;
        Ok(node)
    }

    /// With the settings that it is about, of which the last is blamed.
    fn problem(&self, node: &Node, has_nics: bool) -> Option<(&'static [&'static str], String)> {
        let Node { ranks, uplinks, rails, .. } = *node;
        Some(if ranks == 0 {
            (&[], "`ranks_per_node` is missing".into())
        } else if ranks > 1 && !self.has_fabric {
            let reason =
                "nothing joins a node's ranks: give `switch`, `mesh`, `shared_memory` or links";
            (&["ranks_per_node"], reason.into())
        } else if let Some((size, _)) = uplinks.filter(|&(size, _)| !ranks.is_multiple_of(size)) {
            let reason =
                format!("a node's {ranks} ranks do not make groups of {size} for `uplink`");
            (&["ranks_per_node", "uplink"], reason)
        } else if has_nics && rails.is_some() {
            (&["rails", "nic"], "a node cannot have both `rails` and `nic`".into())
        } else {
            let (rails, _) = rails.filter(|&(rails, _)| rails > ranks)?;
            let reason = format!(
                "a node's {ranks} ranks cannot use {rails} `rails`: give at most {ranks}, in a line such as `rails {ranks} 50 5`"
            );
            (&["ranks_per_node", "rails"], reason)
        })
    }
}

impl Fault<'_> {
    /// To both directions of its link.
    fn apply(&self, node: &mut Node) -> Result<(), String> {
        let ends = node.end_named(self.ends[0]).zip(node.end_named(self.ends[1]));
        let both = ends.into_iter().flat_map(|(from, to)| [(from, to), (to, from)]);
        let links =
            Vec::from_iter(both.filter_map(|it| Some((it, node.speed_when_sound(it.0, it.1)?))));
        let [from, to] = self.ends.map(quoted);
        if links.is_empty() {
            return Err(format!("this node has no link between {from} and {to}"));
        }
        for (ends, sound) in links {
            // The simple bounds go by a link's sound speed.
            if self.bandwidth.is_some_and(|it| it.us_per_byte < sound.bandwidth.us_per_byte) {
                return Err(format!("`slow` cannot make the link between {from} and {to} faster"));
            }
            node.faults.insert(ends, self.bandwidth);
        }
        Ok(())
    }
}
