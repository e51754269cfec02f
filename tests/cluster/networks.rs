//! Start-up on networks as clusters really have them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use ringsmith_hosts::Hosts;

use crate::rank::{Rank, assert_all_say};

const KEY: &str = "correct-horse-battery-staple";
const TOGETHER: &str = "2 from 2 ranks on 2 hosts";

fn job(hosts: &Hosts, role: &str, master: &str) -> Vec<Rank> {
    Rank::all(hosts, 1, role, [&*format!("MASTER_ADDR={master} RINGSMITH_JOB_KEY={KEY}"); 2])
}

/// An interface that is up, and leads nowhere.
fn add_bridge(hosts: &Hosts, host: usize, name: &str, address: &str) {
    let add = format!(
        "ip link add name {name} up type veth peer name in{name} && ip link set in{name} up"
    );
    hosts.run(host, &format!("{add} && ip address add {address} dev {name}")).unwrap();
}

pub(crate) fn names() {
    let (hosts, folder) = (Hosts::new(1).unwrap(), tempfile::tempdir().unwrap());
    let [names, sources] = ["hosts", "nsswitch.conf"].map(|name| folder.path().join(name));
    std::fs::write(&sources, "hosts: files\n").unwrap();
    // Host 1 believes that it can reach rank 0's IPv6 address, and prefers that.
    add_bridge(&hosts, 0, "six", "2001:db8::1/64 nodad");
    add_bridge(&hosts, 1, "six", "2001:db8::2/64 nodad");
    let start = |rank| {
        let mut command = hosts.command(rank, "unshare");
        let script =
            r#"mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/nsswitch.conf && exec "$2""#;
        command.args(["--mount", "sh", "-c", script]).args([
            &names,
            &sources,
            &std::env::current_exe().unwrap(),
        ]);
        Rank::start(
            command,
            "sum",
            &format!("RANK={rank} WORLD_SIZE=2 MASTER_ADDR=first MASTER_PORT=2000"),
        )
    };
    std::fs::write(&names, "").unwrap();
    let ranks = [0, 1].map(start);
    std::thread::sleep(Duration::from_secs(1));
    std::fs::write(&names, "10.77.0.1 first\n").unwrap();
    assert_all_say(ranks, TOGETHER);

    std::fs::write(&names, "2001:db8::1 first\n10.77.0.1 first\n").unwrap();
    assert_all_say([0, 1].map(start), TOGETHER);
}

pub(crate) fn only_ipv6() {
    let hosts = Hosts::new(1).unwrap();
    for host in 0..2 {
        let change = format!(
            "ip -4 address flush dev rail0 && ip address add fd77::{}/64 dev rail0 nodad",
            host + 1
        );
        hosts.run(host, &change).unwrap();
    }
    assert_all_say(job(&hosts, "sum", "fd77::1"), TOGETHER);
    add_bridge(&hosts, 0, "docker0", "172.17.0.1/16");
    assert_all_say(job(&hosts, "sum", "[fd77::1]"), TOGETHER);
}

pub(crate) fn service() {
    let hosts = Hosts::new(1).unwrap();
    hosts.run(1, "ip address add 10.96.0.1/32 dev lo").unwrap();
    let mut relay = Rank::on(&hosts, 1, "relay", "");
    assert_eq!(relay.line(), "listening");
    assert_all_say(job(&hosts, "sum", "10.96.0.1"), TOGETHER);
    let seen = relay.finish();
    assert!(seen.contains("Ringsmith") && !seen.contains(KEY), "{seen}");
}

/// Passes one connection to the service's address on to rank 0, and returns all that has crossed it.
pub(crate) fn relay() -> String {
    let listener = TcpListener::bind("10.96.0.1:2001").unwrap();
    println!("listening");
    let connect = |client: TcpStream| Some((client, TcpStream::connect("10.77.0.1:2001").ok()?));
    let ((client, server), seen) =
        (listener.incoming().flatten().find_map(connect).unwrap(), Mutex::new(Vec::new()));
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            seen.lock().unwrap().extend(&bytes[..length]);
            to.write_all(&bytes[..length]).unwrap();
        }
        let _ = to.shutdown(Shutdown::Write);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(&client, &server));
        pass(&server, &client);
    });
    seen.into_inner().unwrap().escape_ascii().to_string()
}

pub(crate) fn bridges() {
    let hosts = Hosts::new(1).unwrap();
    add_bridge(&hosts, 0, "cni0", "10.244.0.1/24");
    add_bridge(&hosts, 1, "cni0", "10.244.0.2/24");
    assert_all_say(job(&hosts, "everything", "10.77.0.1"), "1 rails");

    let hosts = Hosts::new(1).unwrap();
    for (host, [own, other]) in [(0, [1, 2]), (1, [2, 1])] {
        let route = format!(
            "ip address add 10.{own}.0.1/24 dev rail0 && ip route add 10.{other}.0.0/24 dev rail0"
        );
        hosts.run(host, &format!("ip -4 address flush dev rail0 && {route}")).unwrap();
    }
    add_bridge(&hosts, 0, "docker0", "172.17.0.1/16");
    assert_all_say(job(&hosts, "sum", "10.1.0.1"), TOGETHER);
}
