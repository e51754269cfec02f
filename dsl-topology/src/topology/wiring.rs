//! The links, switches and NICs that a file lists for a node, and the ways through them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::device::{Bandwidth, Speed};
use super::link::End;

/// By a link's ends: its lower bandwidth, or `None` if it is gone.
pub(super) type Faults = BTreeMap<(End, End), Option<Bandwidth>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Wiring {
    /// Nodes that differ only in their faults share it.
    listed: Arc<Listed>,
    /// Found when a route is first asked for.
    ways: OnceLock<Arc<Ways>>,
}

#[derive(Clone, Debug, Default)]
struct Listed {
    /// Each with its link to the network, if it is a NIC.
    named: Vec<(String, Option<Speed>)>,
    links: BTreeMap<(End, End), Speed>,
}

#[derive(Debug)]
pub(super) struct Ways {
    /// From each rank and NIC, to whatever it reaches.
    ways: BTreeMap<End, BTreeMap<End, Way>>,
    /// By place, the NIC that it uses.
    pub(super) nics: Vec<Option<End>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Way {
    previous: End,
    links: u32,
    /// That of its narrowest link.
    us_per_byte: f64,
    pub(super) latency_us: f64,
}

impl Wiring {
    pub(super) fn add_named(&mut self, name: &str, nic: Option<Speed>) {
        Arc::make_mut(&mut self.listed).named.push((name.to_owned(), nic));
    }

    /// Returns whether it is new.
    pub(super) fn add_link(&mut self, from: End, to: End, speed: Speed) -> bool {
        Arc::make_mut(&mut self.listed).links.insert((from, to), speed).is_none()
    }

    pub(super) fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.listed.named.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn end_named(&self, name: &str) -> Option<End> {
        self.names().position(|it| it.eq_ignore_ascii_case(name)).map(|at| End::Named(at as u32))
    }

    pub(super) fn link(&self, from: End, to: End) -> Option<Speed> {
        self.listed.links.get(&(from, to)).copied()
    }

    pub(super) fn links_from(&self, from: End) -> impl Iterator<Item = (End, Speed)> {
        let leaving = self.listed.links.range((from, End::Place(0))..=(from, End::Memory));
        leaving.map(|(&(_, to), &speed)| (to, speed))
    }

    pub(super) fn links(&self) -> impl Iterator<Item = (End, End, Speed)> {
        self.listed.links.iter().map(|(&(from, to), &speed)| (from, to, speed))
    }

    /// Its link to the network, if `end` is a NIC.
    pub(super) fn nic(&self, end: End) -> Option<Speed> {
        let End::Named(at) = end else { return None };
        self.listed.named.get(at as usize)?.1
    }

    pub(super) fn nics(&self) -> impl Iterator<Item = (End, Speed)> {
        let named = (0..).map(End::Named).zip(&self.listed.named);
        named.filter_map(|(end, &(_, speed))| Some((end, speed?)))
    }

    /// The arguments are its node's, and so the same each time.
    pub(super) fn ways(&self, ranks: usize, faults: &Faults) -> &Ways {
        self.ways.get_or_init(|| {
            let starts = (0..ranks as u32).map(End::Place).chain(self.nics().map(|(end, _)| end));
            let ways = starts.map(|start| (start, self.ways_from(start, faults))).collect();
            let mut ways = Ways { ways, nics: Vec::new() };
            for place in (0..ranks as u32).map(End::Place) {
                ways.nics.push(self.best_nic(place, &ways, faults));
            }
            Arc::new(ways)
        })
    }

    /// Of the ways with the fewest links, the widest. Only switches forward.
    fn ways_from(&self, start: End, faults: &Faults) -> BTreeMap<End, Way> {
        let here = Way { previous: start, links: 0, us_per_byte: 0.0, latency_us: 0.0 };
        let (mut ways, mut frontier) = (BTreeMap::from([(start, here)]), vec![start]);
        while !frontier.is_empty() {
            for from in std::mem::take(&mut frontier) {
                let before = ways[&from];
                for (to, speed) in self.links_from(from) {
                    let Some(bandwidth) = working(faults, (from, to), speed) else { continue };
                    let way = Way {
                        previous: from,
                        links: before.links + 1,
                        us_per_byte: before.us_per_byte.max(bandwidth.us_per_byte),
                        latency_us: before.latency_us + speed.latency_us,
                    };
                    let known = ways.entry(to).or_insert_with(|| {
                        let forwards = matches!(to, End::Named(_)) && self.nic(to).is_none();
                        frontier.extend(forwards.then_some(to));
                        way
                    });
                    if known.links == way.links && way.us_per_byte < known.us_per_byte {
                        *known = way;
                    }
                }
            }
        }
        ways
    }

    /// The one that gives it most, then the nearest, then the one that the fewest ranks have taken.
    fn best_nic(&self, place: End, ways: &Ways, faults: &Faults) -> Option<End> {
        let rated = self.nics().filter_map(|(nic, speed)| {
            let own = working(faults, (nic, End::Network), speed)?.us_per_byte;
            let (out, back) = (ways.way(place, nic)?, ways.way(nic, place)?);
            let narrowest = own.max(out.us_per_byte).max(back.us_per_byte);
            let users = ways.nics.iter().filter(|&&it| it == Some(nic)).count();
            Some((narrowest.to_bits(), out.links, users, nic))
        });
        rated.min().map(|(.., nic)| nic)
    }
}

fn working(faults: &Faults, ends: (End, End), speed: Speed) -> Option<Bandwidth> {
    faults.get(&ends).copied().unwrap_or(Some(speed.bandwidth))
}

impl Ways {
    pub(super) fn way(&self, from: End, to: End) -> Option<Way> {
        self.ways.get(&from)?.get(&to).copied()
    }

    /// The links of that way, last first.
    pub(super) fn links(&self, from: End, to: End) -> impl Iterator<Item = (End, End)> {
        let into = move |to: End| Some((self.way(from, to).filter(|_| to != from)?.previous, to));
        std::iter::successors(into(to), move |&(previous, _)| into(previous))
    }
}
