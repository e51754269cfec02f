//! The output of `nvidia-smi topo -m`.

use crate::{assert_has, assert_refused, converted, settings};

pub(crate) const SWITCHED: &str = "\
\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tNV18\tNV18\tPIX\tSYS\t0-47\t0\t\tN/A
GPU1\tNV18\t X \tNV18\tPXB\tSYS\t0-47\t0\t\tN/A
GPU2\tNV18\tNV18\t X \tSYS\tNODE\t48-95\t1\t\tN/A
NIC0\tPIX\tPXB\tSYS\t X \tSYS\t\t\t\t
NIC1\tSYS\tSYS\tNODE\tSYS\t X \t\t\t\t

Legend:

  X    = Self

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_4
";

#[test]
fn distances_become_a_tree_and_full_rows_a_switch() {
    let file = converted(SWITCHED);
    let links = [
        "link 0 pcie0 32 0.5",
        "link 0 nvswitch 450 0.5",
        "link 1 pcie1 32 0.5",
        "link 1 nvswitch 450 0.5",
        "link 2 cpu1 32 0.5",
        "link 2 nvswitch 450 0.5",
        "link nic0 pcie0 32 0.5",
        "link nic1 cpu1 32 0.5",
        "link pcie0 pcie1 32 0.5",
        "link pcie1 cpu0 32 0.5",
        "link cpu0 cpu1 16 0.5",
    ];
    assert_eq!(settings(&file)[8..], links);
    assert!(file.contains("nic nic1 25 5  # mlx5_4") && file.contains("# Assumed: PCIe"), "{file}");
}

#[test]
fn pasting_changes_nothing() {
    for text in [
        SWITCHED.replace('\t', "    "),
        SWITCHED.replace('\n', "\r\n\r\n"),
        SWITCHED.replace('\x1b', ""),
        SWITCHED.replace('\x1b', "^["),
        SWITCHED.replace("\x1b[4m", "").replace("\x1b[0m", "").trim().into(),
        format!("\u{feff}# Our box\n\x1b[01;32mme@box\x1b[00m:~$ nvidia-smi topo -m\n{SWITCHED}$ "),
        SWITCHED.lines().filter(|line| !line.starts_with("NIC")).collect::<Vec<_>>().join("\n"),
    ] {
        assert_eq!(converted(&text), converted(SWITCHED), "{text}");
    }
}

#[test]
fn older_output_with_direct_links_is_read() {
    let file = converted(
        "GPU0 GPU1 GPU2 mlx5_0 CPU Affinity
        GPU0 X NV2 SOC PHB 0-19
        GPU1 NV2 X NV1 PHB 0-19
        GPU2 SOC NV1 X SOC 20-39
        mlx5_0 PHB PHB SOC X",
    );
    assert_has(&file, "link 0 1 50 1, link 1 2 25 1, link 1 cpu0 32 0.5, link 2 cpu1 32 0.5");
    assert!(file.contains("# mlx5_0") && !file.contains("nvswitch"), "{file}");
}

#[test]
fn affinity_places_gpus_whose_distance_is_hidden() {
    let matrix =
        |cell, cores| format!("GPU0 GPU1 CPU Affinity\nGPU0 X {cell} 0-7\nGPU1 {cell} X {cores}");
    assert_has(&converted(&matrix("NV12", "0-7")), "link 0 1 300 1, link 1 cpu0 32 0.5");
    assert_has(&converted(&matrix("NV12", "8-15")), "link 1 cpu1 32 0.5");
    assert_has(&converted(&matrix("SYS", "0-7")), "link 1 cpu1 32 0.5");
    assert_has(&converted("\tGPU0\tCPU Affinity\nGPU0\t X \t0-7"), "ranks_per_node 1");
}

#[test]
fn mistakes_are_named_and_placed() {
    assert_refused("GPU0 GPU1\nGPU0 X PIX", r#"expected the row of "GPU1" at line 2"#);
    assert_refused("GPU0 GPU1\nGPU0 X far", r#"under "GPU1", but found "far" at line 2 column 8"#);
    assert_refused("GPU0 GPU1\nGPU0 PIX X", r#"expected X under "GPU0""#);
    assert_refused(&"GPU0 ".repeat(129), "more than 128 GPUs");
}
