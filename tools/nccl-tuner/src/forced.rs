//! `NCCL_ALGO` and `NCCL_PROTO`. From version 3 on, the cost table shows what they rule out.
//!
//! NCCL puts the settings of `nccl.conf` in the environment before it loads a tuner.

use crate::names::{Algorithm, Collective, Named, Pair, Pairs, Protocol};

pub(crate) const ALGORITHMS: &str = "NCCL_ALGO";
pub(crate) const PROTOCOLS: &str = "NCCL_PROTO";

/// What those two variables leave for `collective`. One that is not set is empty.
pub(crate) fn allowed(collective: Collective, algorithms: &str, protocols: &str) -> Pairs {
    let is_allowed = |&Pair(algorithm, protocol): &Pair| {
        allows::<Algorithm>(algorithms, collective, algorithm)
            && allows::<Protocol>(protocols, collective, protocol)
    };
    Pair::all().filter(is_allowed).collect()
}

/// A setting is such as `ring,tree;allreduce:^ring`: lists of what is allowed, or after `^` of what is
/// not, of which the last for a collective counts. Older libraries pass over a word that they do not know.
fn allows<T: Named>(setting: &str, collective: Collective, value: T) -> bool {
    let is = |word: &str, name: &str| word.eq_ignore_ascii_case(&name.replace('_', ""));
    let mut lists = setting.split(';').filter_map(|entry| {
        let mut parts = entry.split(':').filter(|part| !part.is_empty());
        match (parts.next()?, parts.next()) {
            (prefix, Some(list)) => is(prefix, collective.name()).then_some(list),
            (list, None) => Some(list),
        }
    });
    let has = |list: &str| list.split(',').any(|word| is(word, value.name()));
    lists.next_back().is_none_or(|list| list.strip_prefix('^').map_or(has(list), |list| !has(list)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_nccl_reads_is_followed() {
        for (setting, expected) in [
            ("", "tree ring collnet_direct collnet_chain nvls nvls_tree pat"),
            ("Ring", "ring"),
            ("TREE,,CollNetDirect,nonsense", "tree collnet_direct"),
            ("^NVLS,tree,pat", "ring collnet_direct collnet_chain nvls_tree"),
            ("ring;allreduce:tree,NVLSTree;", "tree nvls_tree"),
            ("ring;broadcast:tree", "ring"),
            (
                "AllReduce:ring;allreduce:^ring,tree,pat,nvls",
                "collnet_direct collnet_chain nvls_tree",
            ),
            ("reduce:ring", "tree ring collnet_direct collnet_chain nvls nvls_tree pat"),
            (" ring", ""),
        ] {
            let left =
                Algorithm::ALL.iter().filter(|&&it| allows(setting, Collective::AllReduce, it));
            assert_eq!(Vec::from_iter(left.map(|it| it.name())).join(" "), expected, "{setting}");
        }
    }
}
