//! Finding rails and each other.

use ringsmith::UniqueId;
use ringsmith_hosts::Hosts;

use crate::rank::{Rank, assert_all_say};
use crate::roles::LARGE;

/// What host 0 sends on each rail during `job`, in buffers of the large call.
fn shares<const RAILS: usize>(hosts: &Hosts, job: impl FnOnce()) -> [f64; RAILS] {
    let sent = || std::array::from_fn::<_, RAILS, _>(|rail| hosts.bytes_sent(0, rail).unwrap());
    let before = sent();
    job();
    std::array::from_fn(|rail| (sent()[rail] - before[rail]) as f64 / (4 * LARGE) as f64)
}

#[track_caller]
fn assert_near<const RAILS: usize>(found: [f64; RAILS], expected: [f64; RAILS]) {
    assert!(found.iter().zip(expected).all(|(found, it)| (found - it).abs() < 0.1), "{found:?}");
}

pub(crate) fn discovery() {
    let hosts = Hosts::new(2).unwrap();
    // As for containers: the same address on both hosts, which leads to neither. And one host's own.
    for (host, name, address) in
        [(0, "bridge", "172.17.0.1"), (1, "bridge", "172.17.0.1"), (1, "extra", "10.9.0.1")]
    {
        let add = format!(
            "ip link add name {name}0 up type veth peer name {name}1 && ip link set {name}1 up"
        );
        hosts.run(host, &format!("{add} && ip address add {address}/24 dev {name}0")).unwrap();
    }
    let job = |variables, words| {
        shares(&hosts, || assert_all_say(Rank::all(&hosts, 1, "large", variables), words))
    };
    assert_near(job([""; 2], "2 rails"), [0.5, 0.5]);
    assert_near(job(["RINGSMITH_RAILS=rail1", "RINGSMITH_RAILS=10.77.1.2"], "1 rails"), [0.0, 1.0]);
}

pub(crate) fn unique_id() {
    let (hosts, id) = (Hosts::new(2).unwrap(), UniqueId::new().unwrap());
    let rank = |rank| Rank::on(&hosts, rank, &format!("id,{id},{rank}"), "");
    assert_near(shares(&hosts, || assert_all_say([0, 1].map(rank), "right")), [0.25, 0.75]);
}

pub(crate) fn mistakes() {
    let (hosts, broken) = (Hosts::new(2).unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(broken.path().join("libfabric.so.1"), "").unwrap();
    let without = format!("LD_LIBRARY_PATH={}", broken.path().display());
    for (variables, words) in [
        (
            ["", &without],
            "Unsupported Some(1) rank 1 cannot use the network: a job on several hosts needs libfabric",
        ),
        ([&without, ""], "install Debian's libfabric1"),
        (["", "FI_PROVIDER=sockets"], "with the provider sockets, but rank 0 has libfabric"),
        (
            ["", "RINGSMITH_RAILS=rail7"],
            "there is no rail \"rail7\": libfabric has lo, rail0, rail1",
        ),
        (
            ["RINGSMITH_RAILS=rail0,rail1", "RINGSMITH_RAILS=rail0"],
            "rank 1 has 1 rails, but rank 0 has 2",
        ),
        (["", "RINGSMITH_TRANSPORT=fabric"], "with RINGSMITH_TRANSPORT=fabric, but rank 0 runs"),
        (["RINGSMITH_TRANSPORT=tcp"; 2], "is `auto` or `fabric`"),
    ] {
        assert_all_say(Rank::all(&hosts, 1, "large", variables), words);
    }
}

pub(crate) fn two_versions() {
    let hosts = Hosts::new(1).unwrap();
    let ranks = Rank::all(&hosts, 1, "large", ["", &crate::other_libfabric()]);
    assert_all_say(ranks, "Mismatch Some(1) rank 1 has libfabric ");
}

pub(crate) fn strays() {
    let hosts = Hosts::new(1).unwrap();
    let rank =
        |rank, key| Rank::launched(&hosts, [rank, 2], "large", &format!("RINGSMITH_JOB_KEY={key}"));
    let first = rank(0, "ours");
    assert_all_say([rank(1, "theirs")], "belongs to another job");
    let mut strays = Rank::on(&hosts, 1, "strays", "");
    assert_eq!(strays.line(), "connected");
    assert_all_say([first, rank(1, "ours")], "right");
}

pub(crate) fn two_jobs() {
    let hosts = Hosts::new(1).unwrap();
    let rank = |rank, job| Rank::launched(&hosts, [rank, 2], "sum", &format!("PBS_JOBID={job}"));
    let first = rank(0, 1);
    assert_all_say([rank(1, 2)], "belongs to another job");
    assert_all_say([first, rank(1, 1)], "2 from 2 ranks");
}

pub(crate) fn pals() {
    let (hosts, nodes) = (Hosts::new(1).unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&nodes, "10.77.0.1\n10.77.0.2\n").unwrap();
    let job = format!(
        "PMI_SIZE=4 PMI_LOCAL_SIZE=2 PALS_APID=a-1 PBS_NODEFILE={}",
        nodes.path().display()
    );
    let rank = |rank: usize| {
        Rank::on(
            &hosts,
            rank / 2,
            "sum",
            &format!("PMI_RANK={rank} PMI_LOCAL_RANK={} {job}", rank % 2),
        )
    };
    assert_all_say((0..4).map(rank), "4 from 4 ranks on 2 hosts");
}

pub(crate) fn descriptor_limits() {
    let hosts = Hosts::new(1).unwrap();
    crate::edge_cases::descriptor_limits(|limited, limit| {
        let own = [0, 1].map(|rank| {
            format!("RINGSMITH_TIMEOUT=5 {}", if rank == limited { limit } else { "" })
        });
        Rank::all(&hosts, 1, "sum", own.each_ref().map(String::as_str))
    });
}
