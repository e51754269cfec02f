//! This host's network interfaces, and which of their addresses an id should carry.

use std::net::IpAddr;

use ringsmith_compiler::Error;

use crate::trying::Trying;

/// How the names of the bridges for containers and virtual machines begin. Other hosts cannot reach
/// those, and may have the same addresses themselves.
const BRIDGES: [&str; 7] = ["docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr"];

/// Each address of each interface that is up, with the interface's name.
pub fn list() -> Result<Vec<(String, IpAddr)>, Error> {
    let all = if_addrs::get_if_addrs().trying("list the network interfaces")?;
    let up = all.into_iter().filter(|it| it.is_oper_up() || it.is_loopback());
    Ok(up.map(|it| (it.name.clone(), it.ip())).collect())
}

pub(super) fn is_of_this_host(ip: IpAddr) -> bool {
    list().is_ok_and(|all| all.iter().any(|(_, own)| *own == ip))
}

/// Whether it can mean one host to another.
pub(super) fn is_routable(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            (1..224).contains(&ip.octets()[0]) && !ip.is_loopback() && !ip.is_link_local()
        }
        IpAddr::V6(ip) => ip.segments()[0] >> 13 == 1 || ip.is_unique_local(),
    }
}

/// The addresses at which other hosts may reach this one, best first. If an interface or an address
/// is `wanted`, they are only those that match, and otherwise those of the interfaces that are `allowed`.
pub(super) fn routable_addresses(
    wanted: Option<&str>,
    allowed: impl Fn(&str) -> bool,
) -> Result<Vec<IpAddr>, Error> {
    let table = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let [ipv4, ipv6] = ["route", "ipv6_route"].map(|name| table(name).unwrap_or_default());
    let mut all = list()?;
    all.retain(|(name, _)| wanted.is_some() || allowed(name));
    choose(all, &default_routes(&ipv4, &ipv6), wanted)
}

/// The interfaces that have one, from the kernel's two tables.
fn default_routes<'a>(ipv4: &'a str, ipv6: &'a str) -> Vec<&'a str> {
    let interface = |row: &'a str| match Vec::from_iter(row.split_whitespace())[..] {
        [name, "00000000", _, _, _, _, _, "00000000", ..] => Some(name),
        [_, "00", _, _, _, _, _, _, _, name] => Some(name),
        _ => None,
    };
    ipv4.lines().chain(ipv6.lines()).filter_map(interface).collect()
}

fn choose(
    mut all: Vec<(String, IpAddr)>,
    default_routes: &[&str],
    wanted: Option<&str>,
) -> Result<Vec<IpAddr>, Error> {
    if let Some(wanted) = wanted {
        let known = Vec::from_iter(all.iter().map(|(name, ip)| format!("{name} ({ip})")));
        all.retain(|(name, ip)| name == wanted || wanted.parse() == Ok(*ip));
        if all.is_empty() {
            return Err(Error::invalid(format!(
                "RINGSMITH_INTERFACE is {wanted:?}, but this host has {}",
                known.join(", ")
            )));
        }
    }
    all.retain(|(_, ip)| is_routable(*ip));
    all.sort_by_key(|(name, ip)| {
        let is_bridge = BRIDGES.iter().any(|start| name.starts_with(start));
        (!default_routes.contains(&name.as_str()), is_bridge, ip.is_ipv6())
    });
    Ok(all.into_iter().map(|(_, ip)| ip).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(default_routes: &[&str], wanted: Option<&str>) -> Result<String, Error> {
        let all = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("ib0", "10.1.0.5"),
            ("eth0", "fe80::5"),
            ("eth0", "2001:db8::5"),
            ("eth0", "10.0.0.5"),
        ];
        let all = all.map(|(name, ip)| (name.to_owned(), ip.parse().unwrap()));
        choose(all.into(), default_routes, wanted).map(|ips| format!("{ips:?}"))
    }

    #[test]
    fn the_default_route_comes_first_and_a_bridge_last() {
        assert_eq!(
            chosen(&["eth0"], None).unwrap(),
            "[10.0.0.5, 2001:db8::5, 10.1.0.5, 172.17.0.1]"
        );
        assert_eq!(chosen(&[], None).unwrap(), "[10.1.0.5, 10.0.0.5, 2001:db8::5, 172.17.0.1]");
    }

    #[test]
    fn an_interface_is_wanted_by_name_or_address() {
        assert_eq!(chosen(&["eth0"], Some("ib0")).unwrap(), "[10.1.0.5]");
        assert_eq!(chosen(&[], Some("2001:db8:0::5")).unwrap(), "[2001:db8::5]");
        assert_eq!(chosen(&[], Some("lo")).unwrap(), "[]");
        let error = chosen(&[], Some("eth7")).unwrap_err().to_string();
        assert!(error.contains("\"eth7\", but this host has lo (127.0.0.1), docker0"), "{error}");
    }

    #[test]
    fn default_routes_are_read_from_both_tables() {
        let ipv4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
            ib0 0000010A 00000000 0001 0 0 0 0000FFFF 0 0 0\n\
            eth0 00000000 0100000A 0003 0 0 0 00000000 0 0 0";
        let row =
            |length, name| format!("{0} {length} {0} 00 {0} 1 1 0 3 {name}\n", "0".repeat(32));
        assert_eq!(
            default_routes(ipv4, &(row("40", "ib0") + &row("00", "eth1"))),
            ["eth0", "eth1"]
        );
    }
}
