//! A host from the matrix that `nvidia-smi topo -m` prints.
//!
//! The matrix says how far apart each pair of devices is, so the PCIe tree is rebuilt by grouping
//! them at each distance. It has no speeds at all.

use std::collections::BTreeMap;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Text, quoted};

use super::host::{End, Host, MAX_CPUS, MAX_GPUS, MAX_NICS, Port, SwitchKind};
use super::lines;
use super::speeds::{ASSUMED_NIC, ASSUMED_PCIE, Processor, USUAL_NVLINK};

/// No GPU has more. Behind an NVSwitch every pair shows all of a GPU's links, so a row passes this.
const MOST_NVLINKS: u32 = 18;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell {
    Itself,
    /// These hide the pair's distance over PCIe.
    NvLinks(u8),
    Pcie(Distance),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    OneSwitch,
    Switches,
    OneCpu,
    Cpus,
}

impl Cell {
    fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "X" => Self::Itself,
            "PIX" => Self::Pcie(Distance::OneSwitch),
            "PXB" => Self::Pcie(Distance::Switches),
            "PHB" | "NODE" => Self::Pcie(Distance::OneCpu),
            // `SOC` is the older name.
            "SYS" | "SOC" => Self::Pcie(Distance::Cpus),
            _ => Self::NvLinks(word.strip_prefix("NV")?.parse().ok()?),
        })
    }

    fn nvlinks(self) -> u32 {
        match self {
            Self::NvLinks(count) => count.into(),
            Self::Itself | Self::Pcie(_) => 0,
        }
    }
}

struct Matrix<'a> {
    /// The GPUs, and then the NICs.
    devices: Vec<&'a str>,
    gpus: usize,
    /// One for each device, unless a paste left out NICs' rows.
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    cells: Vec<Cell>,
    /// The cores that are near the device.
    affinity: Option<&'a str>,
}

pub(super) fn is_header(line: &str) -> bool {
    let mut words = words(line);
    words.next().is_some_and(is_gpu) && words.next().and_then(Cell::parse).is_none()
}

/// `header` is a line of `text`.
pub(super) fn read(text: Text<'_>, header: &str) -> Result<Host, Error> {
    let matrix = Matrix::read(text, header)?;
    let (gpus, nics) = matrix.devices.split_at(matrix.gpus);
    let mut host = Host::new(gpus.iter().map(|&name| name.into()).collect());
    let legend = legend(text);
    for nic in nics {
        let names = vec![String::from(*legend.get(nic).unwrap_or(nic))];
        host.add_nic(vec![Port { names, bandwidth: ASSUMED_NIC }]);
        host.note(format!("Assumed: NICs have {} Gb/s.", ASSUMED_NIC * 8.0));
    }
    matrix.add_pcie(&mut host);
    if host.switches_of(SwitchKind::Cpu).count() > MAX_CPUS {
        let reason = format!("the host has more than {MAX_CPUS} CPUs");
        return Err(text.malformed(text.offset_of(header), reason));
    }
    host.link_cpus(Processor::Unknown);
    matrix.add_nvlinks(&mut host);
    Ok(host)
}

impl<'a> Matrix<'a> {
    fn read(text: Text<'a>, header: &'a str) -> Result<Self, Error> {
        let refuse = |part: &str, reason: String| text.malformed(text.offset_of(part), reason);
        // The affinity columns' names start with these.
        let is_device = |word: &&str| !matches!(*word, "CPU" | "NUMA" | "GPU");
        let devices = Vec::from_iter(words(header).take_while(is_device));
        let gpus = devices.iter().take_while(|name| is_gpu(name)).count();
        if gpus > MAX_GPUS || devices.len() - gpus > MAX_NICS {
            let reason = format!("the host has more than {MAX_GPUS} GPUs or {MAX_NICS} NICs");
            return Err(refuse(header, reason));
        }
        let mut below = lines(text)
            .filter(|line| text.offset_of(line) > text.offset_of(header))
            .filter(|line| words(line).next().is_some());
        let mut rows = Vec::new();
        for (index, &device) in devices.iter().enumerate() {
            let line = below.next().unwrap_or(&text.body()[text.body().len()..]);
            let mut words = words(line);
            if words.next() != Some(device) {
                if index >= gpus {
                    break;
                }
                return Err(refuse(line, format!("expected the row of {}", quoted(device))));
            }
            let mut cells = Vec::new();
            for (column, other) in devices.iter().enumerate() {
                let word = words.next().unwrap_or(&line[line.len()..]);
                let fits = |&cell: &Cell| (cell == Cell::Itself) == (column == index);
                cells.push(Cell::parse(word).filter(fits).ok_or_else(|| {
                    let expected = if column == index { "X" } else { "a path such as NV4 or SYS" };
                    let (other, found) = (quoted(other), quoted(word));
                    refuse(word, format!("expected {expected} under {other}, but found {found}"))
                })?);
            }
            rows.push(Row { cells, affinity: words.next() });
        }
        Ok(Self { devices, gpus, rows })
    }

    fn end(&self, device: usize) -> End {
        device.checked_sub(self.gpus).map_or(End::Gpu(device), End::Nic)
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, usize, Cell)> {
        let rows = self.rows.iter().enumerate();
        rows.flat_map(|(a, row)| row.cells.iter().enumerate().map(move |(b, &cell)| (a, b, cell)))
    }

    /// For each device, a number that it shares with those within `distance`, directly or not.
    fn groups(&self, distance: Distance) -> Vec<usize> {
        let mut groups = Vec::from_iter(0..self.devices.len());
        for (a, b, cell) in self.pairs() {
            if matches!(cell, Cell::Pcie(apart) if apart <= distance) {
                merge(&mut groups, a, b);
            }
        }
        groups
    }

    /// NVLinks hide distances, so GPUs near the same cores share a CPU unless a cell says no.
    fn cpu_groups(&self) -> Vec<usize> {
        let mut groups = self.groups(Distance::OneCpu);
        for (gpu, row) in self.rows.iter().enumerate().take(self.gpus) {
            let first = self.rows.iter().position(|it| it.affinity == row.affinity).unwrap_or(gpu);
            let parts = |(a, b, cell): (usize, usize, Cell)| {
                cell == Cell::Pcie(Distance::Cpus)
                    && [(a, b), (b, a)]
                        .iter()
                        .any(|&(a, b)| (groups[a], groups[b]) == (groups[gpu], groups[first]))
            };
            if groups[gpu] != groups[first] && !self.pairs().any(parts) {
                merge(&mut groups, gpu, first);
            }
        }
        groups
    }

    fn add_pcie(&self, host: &mut Host) {
        host.note(format!(
            "Assumed: PCIe links have {ASSUMED_PCIE} GB/s, as 16 lanes of PCIe 4.0 do."
        ));
        // The highest end above each device so far.
        let mut tops = Vec::from_iter((0..self.devices.len()).map(|device| self.end(device)));
        for (kind, groups) in [
            (SwitchKind::Pcie, self.groups(Distance::OneSwitch)),
            (SwitchKind::Pcie, self.groups(Distance::Switches)),
            (SwitchKind::Cpu, self.cpu_groups()),
        ] {
            for group in 0..groups.len() {
                let members = Vec::from_iter((0..groups.len()).filter(|&it| groups[it] == group));
                let mut below = Vec::from_iter(members.iter().map(|&device| tops[device]));
                below.sort();
                below.dedup();
                // Nothing shows a PCIe switch that has only one thing below it.
                if below.len() > usize::from(kind == SwitchKind::Pcie) {
                    let switch = host.add_switch(kind, "");
                    below.into_iter().for_each(|end| host.link(end, switch, ASSUMED_PCIE));
                    members.into_iter().for_each(|device| tops[device] = switch);
                }
            }
        }
    }

    fn add_nvlinks(&self, host: &mut Host) {
        for (gpu, row) in self.rows.iter().enumerate().take(self.gpus) {
            let counts = || row.cells.iter().take(self.gpus).map(|cell| cell.nvlinks());
            let Some(most) = counts().max().filter(|&most| most > 0) else { continue };
            host.note(format!(
                "Assumed: each NVLink has {USUAL_NVLINK} GB/s. A B200's have twice that."
            ));
            if counts().sum::<u32>() > MOST_NVLINKS {
                host.note("Assumed: an NVSwitch, since the rows show more NVLinks than a GPU has.");
                let switch = host.nvswitch();
                host.link(End::Gpu(gpu), switch, f64::from(most) * USUAL_NVLINK);
            } else {
                for (peer, count) in counts().enumerate() {
                    host.link_one_way(
                        End::Gpu(gpu),
                        End::Gpu(peer),
                        f64::from(count) * USUAL_NVLINK,
                    );
                }
            }
        }
    }
}

fn merge(groups: &mut [usize], a: usize, b: usize) {
    let (kept, gone) = (groups[a].min(groups[b]), groups[a].max(groups[b]));
    if kept != gone {
        groups.iter_mut().filter(|group| **group == gone).for_each(|group| *group = kept);
    }
}

/// The system's names for NICs, from lines such as `NIC0: mlx5_0`.
fn legend(text: Text<'_>) -> BTreeMap<&str, &str> {
    let entries = lines(text).map(words);
    entries.filter_map(|mut words| words.next()?.strip_suffix(':').zip(words.next())).collect()
}

fn is_gpu(word: &str) -> bool {
    word.strip_prefix("GPU").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Without a terminal's codes for styles, whose escape character a paste may drop or spell out.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let parts = line.split(|c: char| c.is_whitespace() || matches!(c, '\x1b' | '\u{fffd}' | '^'));
    let unstyled = parts.flat_map(|part| {
        let mut pieces = part.split('[');
        pieces.next().into_iter().chain(pieces.map(|piece| {
            let code = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
            code.strip_prefix('m').unwrap_or(piece)
        }))
    });
    unstyled.filter(|word| !word.is_empty())
}
