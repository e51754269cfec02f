//! Hosts as the text of a topology file.
//!
//! Every name is made here. A source's own text appears only in comments, by way of [`commented`].

use super::host::{End, Host, SwitchKind};

pub(crate) const MAGIC: &str = "ringsmith-topology";
pub(crate) const VERSION: u32 = 2;

const DIRECT_US: f64 = 1.0;
/// Two of these, through a switch, take as long as a direct link.
const SWITCHED_US: f64 = 0.5;
const NETWORK_US: f64 = 5.0;
const MAX_COMMENT_CHARS: usize = 120;

pub(super) fn file(source: &str, hosts: &[Host]) -> String {
    joined(source, hosts.iter().map(Host::section))
}

fn joined(source: &str, sections: impl ExactSizeIterator<Item = String>) -> String {
    let are_several = sections.len() > 1;
    let mut file = format!(
        "{MAGIC} {VERSION}\npreset one-gpu\n\
         # From {source}. Latencies are typical ones, and work costs what the preset says.\n"
    );
    for section in sections {
        if are_several {
            file += "\nnode 1\n";
        }
        file += &section;
    }
    file
}

impl Host {
    /// A whole topology file, for any number of hosts like this one.
    pub fn to_file(&self) -> String {
        file("the host's own devices", std::slice::from_ref(self))
    }

    /// A whole topology file, from each host's [`section`](Self::section).
    pub fn file_of(sections: impl ExactSizeIterator<Item = String>) -> String {
        joined("the hosts' own devices", sections)
    }

    /// The lines of a topology file that describe this host, to follow a line `node 1`.
    pub fn section(&self) -> String {
        let mut lines = Vec::from_iter(self.notes.iter().map(|note| commented("", note)));
        lines.push(format!("ranks_per_node {}", self.gpus.len()));
        for (rank, label) in self.gpus.iter().enumerate() {
            lines.push(commented("", &format!("Rank {rank} is {label}")));
        }
        let switches = self.switch_names();
        for (name, switch) in switches.iter().zip(&self.switches) {
            lines.push(commented(&format!("named_switch {name}"), &switch.label));
        }
        for (index, nic) in self.nics.iter().enumerate() {
            let setting = format!("nic nic{index} {} {NETWORK_US}", rounded(nic.bandwidth()));
            let names = nic.ports.iter().flat_map(|port| &port.names).map(String::as_str);
            lines.push(commented(&setting, &Vec::from_iter(names).join(", ")));
        }
        let name = |end| match end {
            End::Gpu(rank) => rank.to_string(),
            End::Nic(index) => format!("nic{index}"),
            End::Switch(index) => switches[index].clone(),
        };
        for (&(from, to), &bandwidth) in &self.links {
            let both_ways = self.links.get(&(to, from)) == Some(&bandwidth);
            if both_ways && to < from {
                continue;
            }
            let setting = if both_ways { "link" } else { "one_way_link" };
            let is_direct = matches!((from, to), (End::Gpu(_), End::Gpu(_)));
            let latency = if is_direct { DIRECT_US } else { SWITCHED_US };
            let (from, to, bandwidth) = (name(from), name(to), rounded(bandwidth));
            lines.push(format!("{setting} {from} {to} {bandwidth} {latency}"));
        }
        lines.join("\n") + "\n"
    }

    fn switch_names(&self) -> Vec<String> {
        let (mut cpus, mut pcie) = (0.., 0..);
        Vec::from_iter(self.switches.iter().map(|switch| match switch.kind {
            SwitchKind::Cpu => format!("cpu{}", cpus.next().unwrap_or(0)),
            SwitchKind::Pcie => format!("pcie{}", pcie.next().unwrap_or(0)),
            SwitchKind::NvSwitch => "nvswitch".into(),
        }))
    }
}

/// Without the digits that sums of fractions leave, and within the format's range.
fn rounded(bandwidth: f64) -> f64 {
    ((bandwidth * 1e6).round() / 1e6).clamp(1e-6, 1e9)
}

/// One line, whatever `comment` holds.
fn commented(setting: &str, comment: &str) -> String {
    let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    let comment = String::from_iter(comment.chars().take(MAX_COMMENT_CHARS).map(printable));
    match (setting, comment.trim()) {
        (setting, "") => setting.into(),
        ("", comment) => format!("# {comment}"),
        (setting, comment) => format!("{setting}  # {comment}"),
    }
}
