//! The topologies that stand for running jobs.

use ringsmith_topology::{Cluster, Gpus, Machine};

use crate::topology;

#[test]
fn a_job_on_cpus_has_the_topology_of_its_cores_and_rails() {
    let cluster = Some(Cluster { hosts: 2, ranks_per_node: 4, rails: 2 });
    for (cores, cluster, settings) in [
        (64, None, "ranks_per_node 8, cores 8, shared_memory 0.1, rails 1 12.5 15"),
        (4, cluster, "ranks_per_node 4, cores 2, shared_memory 1.05, rails 1 25 15"),
    ] {
        let found = Machine::Host { cores, has_kernel_copies: false, cluster }.topology(8).unwrap();
        let expected = topology(&format!("preset host, crossing 25, {settings}"));
        assert_eq!(format!("{found:?}"), format!("{expected:?}"));
    }
}

#[test]
fn gpus_and_jobs_without_ranks_have_none() {
    assert!(Machine::Cuda(Gpus::linked(33)).topology(8).is_none());
    assert!(
        Machine::Host { cores: 2, has_kernel_copies: false, cluster: None }.topology(0).is_none()
    );
}
