//! The topology file: a version, and then one setting on each line. `docs/simulate.md` lists them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{MAX_RANKS, Rank, Text, Tuning, quoted, words};

use super::{Bandwidth, Cache, Cpu, Device, Fabric, Speed, Topology};

const MAGIC: &str = "ringsmith-topology";
const VERSION: &str = "1";
const MAX_BYTES: usize = 1 << 20;
/// Of a node whose links are listed. Its lower bounds search them from every rank.
const MAX_LISTED_RANKS: usize = 128;

type Apply = fn(&mut Reader<'_>, &mut Line<'_>) -> Result<(), Error>;

/// Each one's name, its values, and what it does.
const SETTINGS: &[(&str, &[&str], Apply)] = &[
    ("preset", &["NAME"], |reader, line| reader.start_from_preset(line)),
    ("ranks_per_node", &["RANKS"], |reader, line| {
        line.count().map(|ranks| reader.topology.ranks_per_node = ranks)
    }),
    ("nodes", &["NODES"], |reader, line| {
        line.count().map(|nodes| reader.topology.most_nodes = Some(nodes))
    }),
    ("switch", &["GB/s", "µs"], |reader, line| {
        reader.set_fabric(Fabric::Switch(line.speed()?), line)
    }),
    ("mesh", &["GB/s", "µs"], |reader, line| reader.set_fabric(Fabric::Mesh(line.speed()?), line)),
    ("shared_memory", &["µs"], |reader, line| {
        reader.set_fabric(Fabric::SharedMemory { latency_us: line.time()? }, line)
    }),
    ("link", &["RANK", "RANK", "GB/s", "µs"], |reader, line| reader.add_links(line, 2)),
    ("one_way_link", &["FROM", "TO", "GB/s", "µs"], |reader, line| reader.add_links(line, 1)),
    ("uplink", &["RANKS", "GB/s", "µs"], |reader, line| {
        reader.topology.uplinks = Some((line.count()?, line.speed()?));
        Ok(())
    }),
    ("rails", &["RAILS", "GB/s", "µs"], |reader, line| {
        reader.topology.rails = Some((line.count()?, line.speed()?));
        Ok(())
    }),
    ("memory", &["GB/s"], |reader, line| {
        line.bandwidth().map(|it| reader.topology.device.memory = it)
    }),
    ("copy", &["GB/s"], |reader, line| line.bandwidth().map(|it| reader.topology.device.copy = it)),
    ("call", &["µs"], |reader, line| line.time().map(|it| reader.topology.device.call_us = it)),
    ("step", &["µs"], |reader, line| line.time().map(|it| reader.topology.device.step_us = it)),
    ("signal", &["µs"], |reader, line| {
        line.time().map(|it| reader.topology.device.signal_us = it)
    }),
    ("blocks", &["BLOCKS"], |reader, line| {
        line.count().map(|it| reader.topology.device.blocks = it)
    }),
    ("fifo", &["KiB", "TILES"], |reader, line| {
        let (fifo_bytes, fifo_tiles) =
            (line.number(1..=1_usize << 18)? << 10, line.number(2..=1024)?);
        reader.topology.device.tuning = Some(Tuning { fifo_bytes, fifo_tiles });
        Ok(())
    }),
    ("cores", &["CORES"], |reader, line| line.count().map(|it| reader.cpu().cores = it)),
    ("yield", &["µs"], |reader, line| line.time().map(|it| reader.cpu().yield_us = it)),
    ("crossing", &["GB/s"], |reader, line| line.bandwidth().map(|it| reader.cpu().crossing = it)),
    ("core_cache", &["KiB", "GB/s"], |reader, line| {
        line.cache().map(|it| reader.cpu().core_cache = it)
    }),
    ("shared_cache", &["KiB", "GB/s"], |reader, line| {
        line.cache().map(|it| reader.cpu().shared_cache = it)
    }),
];

struct Reader<'a> {
    text: Text<'a>,
    topology: Topology,
    /// The settings so far, each with its offset in the text.
    given: Vec<(&'static str, usize)>,
    /// The setting that chose the fabric, unless a preset did.
    fabric: Option<&'static str>,
    /// The highest rank in any link, and its offset.
    highest_linked: Option<(Rank, usize)>,
}

/// A setting whose values are being read.
struct Line<'a> {
    text: Text<'a>,
    name: &'static str,
    offset: usize,
    values: std::slice::Iter<'a, &'a str>,
    units: std::slice::Iter<'static, &'static str>,
}

impl Topology {
    /// Reads a topology file. An error has the place of its cause.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (length, text) = (text.len(), Text::new(text)?);
        if length > MAX_BYTES {
            return Err(text.malformed(MAX_BYTES, "the topology passes the limit of 1 MiB"));
        }
        let mut lines =
            text.body().split(['\n', '\r']).map(words).filter(|words| !words.is_empty());
        check_version(text, &lines.next().unwrap_or_default())?;
        let topology = Self {
            ranks_per_node: 0,
            most_nodes: None,
            fabric: Fabric::Links(BTreeMap::new()),
            uplinks: None,
            rails: None,
            device: Device::default(),
        };
        let mut reader =
            Reader { text, topology, given: Vec::new(), fabric: None, highest_linked: None };
        lines.try_for_each(|words| reader.read(&words))?;
        reader.check()?;
        Ok(reader.topology)
    }
}

fn check_version(text: Text<'_>, words: &[&str]) -> Result<(), Error> {
    match *words {
        [MAGIC, VERSION] => Ok(()),
        [MAGIC, other] => Err(text.malformed(
            text.offset_of(other),
            format!("version {} is unknown: this release reads {VERSION}", quoted(other)),
        )),
        _ => Err(text.malformed(
            words.first().map_or(0, |word| text.offset_of(word)),
            format!("a topology must start with `{MAGIC} {VERSION}`"),
        )),
    }
}

impl Reader<'_> {
    fn read(&mut self, words: &[&str]) -> Result<(), Error> {
        let (text, Some((word, values))) = (self.text, words.split_first()) else { return Ok(()) };
        let offset = text.offset_of(word);
        let Some(&(name, units, apply)) =
            SETTINGS.iter().find(|it| it.0.eq_ignore_ascii_case(word))
        else {
            let names = Vec::from_iter(SETTINGS.iter().map(|it| it.0)).join(", ");
            let reason = format!("unknown setting {}", quoted(word));
            return Err(text.malformed(offset, reason).with_hint(format!("use one of {names}")));
        };
        if values.len() != units.len() {
            let reason =
                format!("expected `{name} {}`, but found {} values", units.join(" "), values.len());
            return Err(text.malformed(offset, reason));
        }
        match self.offset_of(&[name]) {
            None => self.given.push((name, offset)),
            Some(_) if matches!(name, "link" | "one_way_link") => {}
            Some(_) => return Err(text.malformed(offset, format!("`{name}` is given twice"))),
        }
        apply(self, &mut Line { text, name, offset, values: values.iter(), units: units.iter() })
    }

    /// Where the last of these settings is, if any is in this file.
    fn offset_of(&self, names: &[&str]) -> Option<usize> {
        self.given.iter().rfind(|(name, _)| names.contains(name)).map(|&(_, offset)| offset)
    }

    fn cpu(&mut self) -> &mut Cpu {
        self.topology.device.cpu.get_or_insert_default()
    }

    fn start_from_preset(&mut self, line: &mut Line<'_>) -> Result<(), Error> {
        if self.given.len() > 1 {
            return Err(line.refuse("`preset` must come before the settings that change it"));
        }
        let name = line.value();
        self.topology = Topology::preset(name)
            .map_err(|error| self.text.place_limit(self.text.offset_of(name), error))?;
        Ok(())
    }

    fn set_fabric(&mut self, fabric: Fabric, line: &Line<'_>) -> Result<(), Error> {
        if let Some(earlier) = self.fabric.replace(line.name) {
            return Err(
                line.refuse(format!("a node cannot have both `{earlier}` and `{}`", line.name))
            );
        }
        self.topology.fabric = fabric;
        Ok(())
    }

    fn add_links(&mut self, line: &mut Line<'_>, directions: usize) -> Result<(), Error> {
        let mut rank = || line.number(0..=MAX_LISTED_RANKS as u32 - 1).map(Rank);
        let (from, to, speed) = (rank()?, rank()?, line.speed()?);
        if from == to {
            return Err(line.refuse(format!("rank {from} cannot have a link to itself")));
        }
        if self.highest_linked.is_none() {
            self.set_fabric(Fabric::Links(BTreeMap::new()), line)?;
        }
        self.highest_linked = self.highest_linked.max(Some((from.max(to), line.offset)));
        for (from, to) in [(from, to), (to, from)].into_iter().take(directions) {
            if let Fabric::Links(links) = &mut self.topology.fabric
                && links.insert((from, to), speed).is_some()
            {
                return Err(
                    line.refuse(format!("the link from rank {from} to rank {to} is given twice"))
                );
            }
        }
        Ok(())
    }

    /// Whether the settings fit together. The last of those that do not is blamed.
    fn check(&self) -> Result<(), Error> {
        let Topology { ranks_per_node: ranks, most_nodes, uplinks, rails, .. } = self.topology;
        let blame = |names: &[&str], reason: String| {
            Err(self.text.malformed(self.offset_of(names).unwrap_or(self.text.end()), reason))
        };
        let has_fabric = self.fabric.is_some() || self.offset_of(&["preset"]).is_some();
        if ranks == 0 {
            blame(&[], "`ranks_per_node` is missing".into())
        } else if ranks > 1 && !has_fabric {
            let reason =
                "nothing joins a node's ranks: give `switch`, `mesh`, `shared_memory` or links";
            blame(&["ranks_per_node"], reason.into())
        } else if let Some((rank, offset)) = self.highest_linked.filter(|it| it.0.index() >= ranks)
        {
            let reason = format!("there is no rank {rank} in a node of {ranks} ranks");
            Err(self.text.malformed(offset, reason))
        } else if let Some((size, _)) = uplinks.filter(|&(size, _)| !ranks.is_multiple_of(size)) {
            let reason =
                format!("a node's {ranks} ranks do not make groups of {size} for `uplink`");
            blame(&["ranks_per_node", "uplink"], reason)
        } else if let Some((rails, _)) = rails.filter(|&(rails, _)| rails > ranks) {
            let reason = format!(
                "a node's {ranks} ranks cannot use {rails} `rails`: give at most {ranks}, in a line such as `rails {ranks} 50 5`"
            );
            blame(&["ranks_per_node", "rails"], reason)
        } else if rails.is_none() && most_nodes.is_some_and(|nodes| nodes > 1) {
            blame(&["nodes"], "nothing joins the nodes: give `rails`".into())
        } else if self.topology.device.cpu.as_ref().is_some_and(|cpu| cpu.cores == 0) {
            let reason = "this setting is for CPUs, and `cores` is missing";
            blame(&["yield", "crossing", "core_cache", "shared_cache"], reason.into())
        } else {
            Ok(())
        }
    }
}

impl<'a> Line<'a> {
    fn refuse(&self, reason: impl Display) -> Error {
        self.text.malformed(self.offset, reason)
    }

    /// The values were counted before any was read.
    fn value(&mut self) -> &'a str {
        self.values.next().unwrap_or(&self.text.body())
    }

    fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        range: RangeInclusive<T>,
    ) -> Result<T, Error> {
        let (value, unit) = (self.value(), self.units.next().unwrap_or(&""));
        value.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "a whole number" };
            let reason = format!(
                "{unit} of `{}` must be {kind} from {} to {}, not {}",
                self.name,
                range.start(),
                range.end(),
                quoted(value)
            );
            self.text.malformed(self.text.offset_of(value), reason)
        })
    }

    fn count(&mut self) -> Result<usize, Error> {
        self.number(1..=MAX_RANKS)
    }

    fn time(&mut self) -> Result<f64, Error> {
        // −0 is in the range, and would sort last by its bits.
        self.number(0.0..=1e9).map(f64::abs)
    }

    fn bandwidth(&mut self) -> Result<Bandwidth, Error> {
        self.number(1e-6..=1e9).map(Bandwidth::from_gbs)
    }

    fn speed(&mut self) -> Result<Speed, Error> {
        Ok(Speed { bandwidth: self.bandwidth()?, latency_us: self.time()? })
    }

    fn cache(&mut self) -> Result<Cache, Error> {
        Ok(Cache {
            bytes: f64::from(self.number(1..=1_u32 << 30)?) * 1024.0,
            bandwidth: self.bandwidth()?,
        })
    }
}
