//! NCCL's and RCCL's topology XML.

use crate::{assert_has, assert_refused, converted, settings};

pub(crate) const SWITCHED: &str = r#"<system version="1">
<cpu numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
  <pci busid="0000:10:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
    <pci busid="0000:12:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="0" sm="90" rank="1">
        <nvlink target="0000:05:00.0" count="9" tclass="0x068000"/>
        <nvlink target="fffffff:ff:ff.0" count="9" tclass="0x068000"/>
      </gpu>
    </pci>
    <pci busid="0000:13:00.0" class="0x020700" link_speed="32 GT/s" link_width="16">
      <nic><net name="mlx5_0" dev="0" speed="400000"/></nic>
    </pci>
  </pci>
</cpu>
<cpu numaid="1">
  <pci busid="0000:92:00.0" class="0x030200" link_speed="16 GT/s" link_width="8">
    <gpu dev="1" sm="90" rank="0"><nvlink target="0000:05:00.0" count="18" tclass="0x068000"/></gpu>
  </pci>
  <future><pci class="0x030200"><gpu rank="2"/></pci></future>
</cpu>
<cpu numaid="2"><pci busid="0000:a0:00.0" class="0x030200"><gpu dev="2"/></pci></cpu>
</system>"#;

fn system(devices: &str) -> String {
    format!(r#"<system><cpu numaid="-1">{devices}</cpu></system>"#)
}

/// Its bus is its rank.
fn gpu(rank: usize, attributes: &str, links: &str) -> String {
    format!(
        r#"<pci busid="0000:{rank:02x}:00.0" link_speed="16 GT/s" link_width="16">
        <gpu rank="{rank}" {attributes}>{links}</gpu></pci>"#
    )
}

fn link(kind: &str, bus: usize, count: usize) -> String {
    format!(r#"<{kind} target="0000:{bus:02X}:00.0" count="{count}" tclass="0x038000"/>"#)
}

fn nic(nets: &str) -> String {
    format!(r#"<pci class="0x020000" link_speed="16 GT/s" link_width="16"><nic>{nets}</nic></pci>"#)
}

#[test]
fn a_dump_becomes_a_graph() {
    let expected = [
        "ranks_per_node 2",
        "named_switch cpu0",
        "named_switch nvswitch",
        "named_switch cpu1",
        "named_switch pcie0",
        "nic nic0 50 5",
        "link 0 cpu0 16 0.5",
        "link 0 nvswitch 450 0.5",
        "link 1 nvswitch 450 0.5",
        "link 1 pcie0 64 0.5",
        "link nic0 pcie0 64 0.5",
        "link cpu0 cpu1 22 0.5",
        "link cpu1 pcie0 64 0.5",
    ];
    assert_eq!(settings(&converted(SWITCHED)), expected);
}

#[test]
fn what_surrounds_the_xml_is_skipped() {
    for before in ["\u{feff}", "<?xml version=\"1.0\"?><!-- a\n b -->\n", "me@box:~$ cat t.xml\n"] {
        let text = format!("{before}{SWITCHED}\nme@box:~$ <").replace('\n', "\r\n");
        assert_eq!(converted(&text), converted(SWITCHED));
    }
}

#[test]
fn a_direct_link_has_its_generations_speed() {
    for (kind, attributes, speed) in [
        ("nvlink", r#"sm="60""#, 40),
        ("nvlink", r#"sm="86""#, 28),
        ("nvlink", r#"sm="100""#, 100),
        ("xgmi", r#"sm="120" gcn="908""#, 64),
        ("xgmi", r#"sm="110" gcn="910""#, 100),
        ("xgmi", r#"gcn="gfx90a:xnack-""#, 100),
        ("xgmi", r#"gcn="940""#, 128),
        ("xgmi", r#"gcn="gfx942""#, 128),
    ] {
        let gpus = [0, 1].map(|rank| gpu(rank, attributes, &link(kind, 1 - rank, 2)));
        assert_has(&converted(&system(&gpus.concat())), &format!("link 0 1 {speed} 1"));
    }
}

#[test]
fn links_to_itself_and_to_gpus_without_ranks_are_left_out() {
    let links = [0, 1, 7].map(|bus| link("nvlink", bus, 4)).concat();
    let file = converted(&system(&(gpu(0, r#"sm="80""#, &links) + &gpu(1, "", ""))));
    assert_eq!(
        settings(&file)[2..],
        ["one_way_link 0 1 100 1", "link 0 cpu0 32 0.5", "link 1 cpu0 32 0.5"]
    );
}

#[test]
fn links_to_the_cpu_add_to_pcie() {
    let c2c = gpu(0, r#"sm="90""#, r#"<c2c count="10" bw="44712"/>"#);
    let power =
        gpu(1, r#"sm="70""#, r#"<nvlink target="0006:00:00.0" count="3" tclass="0x068001"/>"#);
    assert_has(&converted(&system(&(c2c + &power))), "link 0 cpu0 479.12 0.5, link 1 cpu0 107 0.5");
}

#[test]
fn switches_with_one_bus_id_stay_apart() {
    let switch = |rank| format!(r#"<pci busid="0000:c5:00.0">{}</pci>"#, gpu(rank, "", ""));
    let file = converted(&system(&(switch(0) + &switch(1))));
    assert_has(&file, "link 0 pcie0 32 0.5, link 1 pcie1 32 0.5, link cpu0 pcie1 16 0.5");
}

#[test]
fn ports_add_up_and_odd_speeds_are_mended() {
    let nics = [
        r#"<net dev="0" speed="100000"/><net dev="1" speed="200000"/>"#,
        r#"<net dev="0" speed="200000000"/>"#,
        r#"<net dev="0" speed="1000"/>"#,
        r#"<net speed="-1"/>"#,
        "",
    ];
    let file = converted(&system(&(gpu(0, "", "") + &nics.map(nic).concat())));
    assert_has(&file, "nic nic0 37.5 5, nic nic1 25 5, nic nic2 0.125 5, nic nic3 1.25 5");
    assert!(file.contains("unknown speed have 10 Gb/s") && !file.contains("nic4"), "{file}");
}

#[test]
fn a_virtual_nic_counts_only_without_real_ones() {
    let devices = gpu(0, "", "") + r#"<nic><net name="virbr0" speed="40000"/></nic>"#;
    assert_has(&converted(&system(&devices)), "nic nic0 5 5, link nic0 cpu0 5 0.5");
    assert!(!converted(&system(&(devices + &nic("<net/>")))).contains("virbr0"));
}

#[test]
fn a_partial_file_is_completed_by_stated_assumptions() {
    let file = converted(&system(
        r#"<pci busid="ffff:ff:01.0" class="0x060400" link_speed="16 GT/s" link_width="16">
          <pci busid="0002:00:00.0" class="0x030200" link_speed="" link_width="0"/>
          <pci busid="0101:00:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
        </pci>
        <pci busid="0001:00:00.0" class="0x030200" link_speed="5 GT/s" link_width="16"/>"#,
    ));
    assert_has(&file, "ranks_per_node 2, link 0 cpu0 8 0.5, link 1 pcie0 16 0.5, nic nic0 25 5");
    for note in ["may lack NVLinks", "have 200 Gb/s", "have 8 GT/s", "order of bus ids"] {
        assert!(file.contains(note), "{file}");
    }
}

#[test]
fn each_host_has_a_section_in_the_order_of_ranks() {
    let cpu = |hash, rank| {
        format!(r#"<cpu host_hash="{hash}">{}{}</cpu>"#, gpu(rank, "", ""), nic("<net/>"))
    };
    let xml = |last| format!("<system>{}{}{}</system>", cpu("a", 1), cpu("b", 0), cpu("a", last));
    let file = converted(&xml(2));
    let mut sections = settings(&file);
    sections.retain(|line| line.contains("node"));
    assert_eq!(sections, ["node 1", "ranks_per_node 1", "node 1", "ranks_per_node 2"]);
    assert!(!file.contains("renumbered") && converted(&xml(5)).contains("renumbered"));
}

#[test]
fn a_name_stays_in_its_comment() {
    let file = |name| converted(&SWITCHED.replace("mlx5_0", name));
    for name in ["a\nnodes 3", "a\rnodes 3", "a\u{2028}nodes 3", "a&#10;nodes 3", "\x1b[2J"] {
        assert_eq!(settings(&file(name)), settings(&file("a")));
        assert!(file(name).chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
    }
}

#[test]
fn mistakes_are_named_and_placed() {
    assert_refused("\n <system/>", "describes no GPUs at line 2 column 2");
    assert_refused(&system(&nic("<net/>")), "describes no GPUs");
    assert_refused("<algo/>", "outermost element is not `system`");
    assert_refused("<system><cpu>", "cut short");
    assert_refused("<system>\n</cpu>", "at line 2 column 1");
    assert_refused(&SWITCHED.replace(r#""9""#, r#""x""#), r#"not "x" at line 6 column 9"#);
    assert_refused(&SWITCHED.replace(r#"rank="1""#, r#"rank="0""#), "two GPUs have rank 0");
    assert_refused(&SWITCHED.replace("92:00", "12:00"), "several ranks share a GPU");
}

#[test]
fn limits_are_named() {
    assert_refused(&system(&"<pci>".repeat(100_000)), "nest more than 32 deep");
    let gpus = |count| String::from_iter((0..count).map(|rank| gpu(rank, "", "")));
    assert_has(&converted(&system(&gpus(128))), "ranks_per_node 128");
    assert_refused(&system(&gpus(129)), "more than 128 GPUs");
    assert_refused(&system(&(gpus(1) + &nic("<net/>").repeat(257))), "more than 256 NICs");
    assert_refused(&system(&(gpus(1) + &"</cpu><cpu>".repeat(64))), "more than 64 CPUs");
}
