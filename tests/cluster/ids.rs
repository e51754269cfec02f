//! Jobs whose ranks have nothing but an id, with any number of them in a process.

use std::fs;
use std::time::Duration;

use ringsmith::prelude::*;
use ringsmith::{Error, Invitation, UniqueId};
use ringsmith_hosts::Hosts;

use crate::rank::{Rank, assert_all_say};

/// Plays the role that these words name, if it is one of this file's.
pub(crate) fn play(words: &[&str]) -> Option<Result<String, Error>> {
    let run = |id, own, ranks: &str| {
        let finish = |c: &HostCommunicator| Ok(format!("right on {} hosts", c.hosts()));
        crate::threaded::play(id, own, ranks.parse().unwrap(), finish)
    };
    let make = || UniqueId::new().inspect(|id| println!("{id}"));
    Some(match *words {
        ["maker"] => make().map(|_| {
            std::thread::sleep(Duration::from_secs(600));
            String::new()
        }),
        ["maker", own, ranks] => make().and_then(|id| run(id, own, ranks)),
        ["ranks", id, own, ranks] => run(id.parse().unwrap(), own, ranks),
        ["impatient", id, rank] => {
            let invitation = Invitation::new(id.parse().unwrap(), rank.parse().unwrap(), 2);
            let invitation = invitation.with_timeout(Duration::from_secs(3));
            HostCommunicator::join(&invitation).map(|_| "joined".to_owned())
        }
        ["unused-ids"] => unused_ids(),
        _ => return None,
    })
}

fn unused_ids() -> Result<String, Error> {
    let held =
        || ["task", "fd"].map(|it| fs::read_dir(format!("/proc/self/{it}")).unwrap().count());
    let before = held();
    (0..2000).try_for_each(|_| UniqueId::new().map(drop))?;
    let after = held();
    Ok(format!("{} threads and {} sockets", after[0] - before[0], after[1] - before[1]))
}

/// A process that has made an id, and that id.
fn maker(hosts: &Hosts, host: usize, role: &str, variables: &str) -> (Rank, String) {
    let mut maker = Rank::on(hosts, host, role, variables);
    let id = maker.line();
    (maker, id)
}

/// Each process is given by its host and its ranks.
fn start(hosts: &Hosts, id: &str, ranks: usize, processes: &[(usize, &str)]) -> Vec<Rank> {
    let start = |&(host, own)| Rank::on(hosts, host, &format!("ranks,{id},{own},{ranks}"), "");
    processes.iter().map(start).collect()
}

pub(crate) fn made_by_rank_2() {
    let hosts = Hosts::new(1).unwrap();
    let (maker, id) = maker(&hosts, 1, "maker,2+3,4", "");
    let others = start(&hosts, &id, 4, &[(0, "0+1")]);
    assert_all_say(others.into_iter().chain([maker]), "right on 2 hosts");
}

/// One id serves job after job, whichever host rank 0 is on.
pub(crate) fn made_by_no_rank() {
    let hosts = Hosts::new(1).unwrap();
    for host in 0..2 {
        let bridge =
            "ip link add name docker0 up type veth peer name inner && ip link set inner up";
        hosts.run(host, &format!("{bridge} && ip address add 172.17.0.1/16 dev docker0")).unwrap();
    }
    let (_maker, id) = maker(&hosts, 0, "maker", "");
    assert_all_say(start(&hosts, &id, 4, &[(1, "1+2+3"), (0, "0")]), "right on 2 hosts");
    assert_all_say(start(&hosts, &id, 5, &[(1, "0+3"), (1, "2"), (0, "1+4")]), "right on 2 hosts");
}

pub(crate) fn over_ipv6() {
    let hosts = Hosts::new(1).unwrap();
    for host in 0..2 {
        hosts.run(host, &format!("ip address add fd77::{}/64 dev rail0 nodad", host + 1)).unwrap();
    }
    let (maker, id) = maker(&hosts, 1, "maker,1,2", "RINGSMITH_INTERFACE=fd77::2");
    assert!(id.contains("fd770000000000000000000000000002"), "{id}");
    assert_all_say(start(&hosts, &id, 2, &[(0, "0")]).into_iter().chain([maker]), "on 2 hosts");
}

pub(crate) fn on_one_host() {
    let broken = tempfile::tempdir().unwrap();
    fs::write(broken.path().join("libfabric.so.1"), "").unwrap();
    let without_libfabric = format!("LD_LIBRARY_PATH={}", broken.path().display());
    // With no network at all, and then with a maker that has ended, on this host or the other.
    for (rails, makers_host) in [(0, 0), (1, 0), (1, 1)] {
        let hosts = Hosts::new(rails).unwrap();
        if rails == 0 {
            hosts.run(0, "ip link set lo down").unwrap();
        }
        let (maker, id) = maker(&hosts, makers_host, "maker", "");
        drop(maker);
        let rank = |rank| Rank::on(&hosts, 0, &format!("ranks,{id},{rank},2"), &without_libfabric);
        assert_all_say([0, 1].map(rank), "right on 1 hosts");
    }
}

pub(crate) fn mistakes() {
    let hosts = Hosts::new(1).unwrap();
    let (maker, id) = maker(&hosts, 0, "maker", "");
    let rank = |host, rank| Rank::on(&hosts, host, &format!("impatient,{id},{rank}"), "");
    let verdicts = [rank(0, 0), rank(1, 0)].map(Rank::finish).join("\n");
    assert!(verdicts.contains("Mismatch None a process at 10.77.0."), "{verdicts}");
    assert!(verdicts.contains("rank 0 waited for rank 1 at start-up"), "{verdicts}");
    drop(maker);
    assert_all_say(
        [rank(0, 0), rank(1, 1)],
        "the process that made the id to answer at 10.77.0.1:",
    );
    let unknown = Rank::on(&hosts, 0, "maker", "RINGSMITH_INTERFACE=rail7");
    assert_all_say([unknown], "\"rail7\", but this host has lo (127.0.0.1)");
}

pub(crate) fn unused() {
    let hosts = Hosts::new(1).unwrap();
    let growth = |variables| Rank::on(&hosts, 0, "unused-ids", variables).finish();
    assert_eq!(growth(""), "1 threads and 2 sockets");
    assert_eq!(growth("RINGSMITH_INTERFACE=lo"), "0 threads and 0 sockets");
}
