//! Detection, on a made-up sysfs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ringsmith_compiler::ErrorKind;
use ringsmith_topology::{Architecture, Gpu, Host, describe_host, pci_gpus};
use tempfile::TempDir;

use crate::{assert_has, assert_parses};

struct Sysfs(TempDir);

impl Sysfs {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, directory: impl AsRef<Path>, files: &[(&str, &str)]) -> PathBuf {
        let directory = self.0.path().join(directory);
        fs::create_dir_all(&directory).unwrap();
        for (name, text) in files {
            fs::write(directory.join(name), format!("{text}\n")).unwrap();
        }
        directory
    }

    /// A device and the bridges above it, each as `bus:device.function`, on PCIe 4.0 × 16.
    fn device(&self, chain: &str, class: &str, numa_node: &str) -> PathBuf {
        let mut path = PathBuf::from("devices/pci0000:00");
        for id in chain.split(' ').map(|id| format!("0000:{id}")) {
            let speed = ("max_link_speed", "16.0 GT/s PCIe");
            path = self.write(
                path.join(&id),
                &[speed, ("max_link_width", "16"), ("numa_node", numa_node)],
            );
            let link = self.write("bus/pci/devices", &[]).join(id);
            if !link.exists() {
                symlink(&path, link).unwrap();
            }
        }
        self.write(path, &[("class", class)])
    }

    fn rdma(&self, name: &str, device: &Path, state: &str) {
        let port = [("state", state), ("rate", "200 Gb/sec (4X HDR)")];
        self.write(format!("class/infiniband/{name}/ports/1"), &port);
        symlink(device, self.0.path().join(format!("class/infiniband/{name}/device"))).unwrap();
    }

    fn net(&self, name: &str, device: Option<&Path>, state: &str, speed: &str) {
        let path =
            self.write(format!("class/net/{name}"), &[("operstate", state), ("speed", speed)]);
        device.into_iter().for_each(|device| symlink(device, path.join("device")).unwrap());
    }

    fn describe(&self, gpus: &[Gpu]) -> Host {
        let host = describe_host(self.0.path(), gpus).unwrap();
        assert_parses(&host.to_file());
        host
    }
}

fn a100(bus_id: &str, links: &[&str]) -> Gpu {
    Gpu {
        bus_id: bus_id.into(),
        architecture: Architecture::Nvidia { compute_capability: 80 },
        links: links.iter().map(|&link| link.into()).collect(),
    }
}

#[test]
fn bridges_numa_nodes_and_nics_are_found() {
    let sysfs = Sysfs::new();
    sysfs.write(
        "devices/system/cpu",
        &[("modalias", "cpu:type:x86,ven0000fam0006mod008F:feature:")],
    );
    sysfs.device("00:01.0 01:00.0 02:00.0 0a:00.0", "0x030200", "0");
    let second = sysfs.device("80:01.0 81:00.0", "0x030200", "1");
    sysfs.write(second.parent().unwrap(), &[("max_link_width", "8")]);
    let near = sysfs.device("00:01.0 01:00.0 02:01.0 0b:00.0", "0x020700", "0");
    sysfs.rdma("mlx5_0", &near, "4: ACTIVE");
    sysfs.net("ib0", Some(&near), "up", "200000");
    sysfs.rdma("mlx5_1", &sysfs.device("00:02.0 0c:00.0", "0x020700", "0"), "4: ACTIVE");
    sysfs.rdma("mlx5_2", &sysfs.device("80:02.0 82:00.0", "0x020700", "1"), "1: DOWN");
    sysfs.net("eno1", Some(&sysfs.device("80:03.0 83:00.0", "0x020000", "1")), "up", "1000");
    sysfs.net("docker0", None, "up", "10000");

    let host = sysfs.describe(&[a100("00000000:0A:00.0", &[]), a100("0000:81:00.0", &[])]);
    let file = host.to_file();
    assert_has(&file, "link 0 pcie0 32 0.5, link pcie0 cpu0 32 0.5, link 1 cpu1 16 0.5");
    assert_has(
        &file,
        "link cpu0 cpu1 22 0.5, nic nic0 25 5, link nic0 pcie0 32 0.5, nic nic2 0.125 5",
    );
    assert!(!file.contains("mlx5_2") && !file.contains("docker0"), "{file}");
    assert_eq!(host.nearest_nics(0), ["mlx5_0", "ib0"]);
    // The slow port on its own CPU loses to the nearer of the fast ones.
    assert_eq!(host.nearest_nics(1), ["mlx5_1"]);
    assert!(host.nearest_nics(2).is_empty());
    assert_parses(&format!("ringsmith-topology 2\nnode 1\n{0}node 1\n{0}", host.section()));
}

#[test]
fn a_cards_functions_are_one_nic() {
    let sysfs = Sysfs::new();
    for (name, chain) in [("eth0", "00:02.0 0c:00.0"), ("eth1", "00:02.0 0c:00.1")] {
        let inner = sysfs.write(sysfs.device(chain, "0x020000", "-1").join("virtio0"), &[]);
        sysfs.net(name, Some(&inner), "up", "100000");
    }
    let host = sysfs.describe(&[a100("0000:0a:00.0", &[])]);
    assert_has(&host.to_file(), "nic nic0 25 5, link nic0 cpu0 32 0.5");
    assert_eq!(host.nearest_nics(0), ["eth0", "eth1"]);
}

#[test]
fn nvlinks_lead_to_ranks_and_switches_but_not_to_other_gpus() {
    let sysfs = Sysfs::new();
    sysfs.device("00:03.0 0c:00.0", "0x030200", "0");
    sysfs.device("00:04.0 0d:00.0", "0x068000", "0");
    let links =
        ["0000:0B:00.0", "0000:0b:00.0", "0000:0c:00.0", "0000:0d:00.0", "FFFFFFFF:FF:FF.0", ""];
    let gpus = [a100("0000:0a:00.0", &links), a100("0000:0b:00.0", &["0000:0a:00.0"; 2])];
    assert_has(&sysfs.describe(&gpus).to_file(), "link 0 1 50 1, link 0 nvswitch 75 0.5");
}

#[test]
fn a_container_that_hides_devices_is_still_described() {
    let sysfs = Sysfs::new();
    sysfs.net("lo", None, "unknown", "");
    sysfs.net("eth0", None, "up", "-1");
    let host = sysfs.describe(&[a100("0000:0a:00.0", &[])]);
    assert_has(&host.to_file(), "link 0 cpu0 16 0.5, nic nic0 1.25 5");
    assert!(host.section().contains("# Assumed: GPUs that sysfs does not show"));
    assert_eq!(host.nearest_nics(0), ["eth0"]);
    assert!(pci_gpus(sysfs.0.path()).is_empty());
}

#[test]
fn unusable_lists_of_gpus_are_refused() {
    for (ids, reason) in [
        (&[][..], "from 1 to 128 GPUs"),
        (&["GPU-1"], "is not a PCI bus id"),
        (&["0000:0a:00.0", "00000000:0A:00.0"], "ranks 0 and 1 share the GPU at 0000:0a:00.0"),
    ] {
        let gpus = Vec::from_iter(ids.iter().map(|id| a100(id, &[])));
        let error = describe_host(Sysfs::new().0.path(), &gpus).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn amd_gpus_have_their_direct_links() {
    let sysfs = Sysfs::new();
    let write = |path: String, text: String| {
        sysfs.write(format!("class/kfd/kfd/topology/nodes/{path}"), &[("properties", &text)]);
    };
    write("0".into(), "simd_count 0\nlocation_id 0".into());
    for node in [9, 10, 11] {
        let place = node << 8;
        write(
            node.to_string(),
            format!("simd_count 440\nlocation_id {place}\ngfx_target_version 90010"),
        );
    }
    for (from, to, kind, weight) in
        [(9, 0, 2, 20), (9, 10, 11, 15), (10, 9, 11, 15), (9, 11, 11, 30)]
    {
        let speeds = "min_bandwidth 50000\nmax_bandwidth 200000";
        write(
            format!("{from}/io_links/{to}"),
            format!("type {kind}\nnode_to {to}\nweight {weight}\n{speeds}"),
        );
    }
    let gpus = pci_gpus(sysfs.0.path());
    assert_eq!(Vec::from_iter(gpus.iter().map(|gpu| gpu.links.len())), [4, 4, 0]);
    assert_eq!(gpus[1].bus_id, "0000:0a:00.0");
    assert_eq!(gpus[1].architecture, Architecture::Amd { gfx: 0x90a });
    assert_has(&sysfs.describe(&gpus).to_file(), "link 0 1 200 1");
}
