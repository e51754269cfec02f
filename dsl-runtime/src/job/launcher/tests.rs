//! Launchers, played by their variables.

use super::*;

/// Task 5 of 8, which is the second on its node.
const SRUN: &str = "SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=8 \
    SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[3-4] SLURM_JOB_ID=70 SLURM_STEP_ID=0 ENVIRONMENT=BATCH";

fn read(variables: &str) -> Result<Launch, Error> {
    read_below(variables, &[])
}

fn read_below(variables: &str, ancestors: &[&str]) -> Result<Launch, Error> {
    let environment = |variables: &&str| Environment(variables.replace(' ', "\0").into_bytes());
    let own = environment(&variables);
    Launch::read(
        Variables(&|name| own.get(name)),
        [variables].iter().chain(ancestors).map(environment),
    )
}

#[test]
fn the_launcher_whose_variables_an_ancestor_lacks_is_the_innermost() {
    let (shell, mpi) = ("RANK=0 WORLD_SIZE=1 MASTER_ADDR=a MASTER_PORT=1", "PMI_RANK=1 PMI_SIZE=2");
    let both = &format!("{shell} {mpi}");
    assert_eq!(read_below(both, &[both, shell, ""]).unwrap().ranks, 2);
    assert_eq!(read_below(both, &[mpi, ""]).unwrap().ranks, 1);
    for ancestors in [&[][..], &[""], &[both]] {
        let error = read_below(both, ancestors).unwrap_err().to_string();
        assert!(error.contains(mpi) && error.contains("RANK=0 WORLD_SIZE=1"), "{error}");
    }
    assert_eq!(read(&format!("{both} TORCHELASTIC_RUN_ID=7")).unwrap().ranks, 1);
    // A batch script has handed its variables to an `srun` inside `mpirun`.
    assert_eq!(read_below(&format!("{SRUN} {mpi}"), &[mpi]).unwrap().launcher, "Slurm");
}

#[test]
fn a_schedulers_job_id_is_part_of_the_identity_unless_there_is_a_key() {
    let identity = |more: &str| {
        let launch =
            read(&format!("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1 {more}")).unwrap();
        (launch.secret, launch.rendezvous)
    };
    for name in SCHEDULER_JOBS {
        let [(first, here), (second, there)] = [1, 2].map(|job| identity(&format!("{name}={job}")));
        assert!(first != second && here != there);
        let [first, second] = [1, 2].map(|job| identity(&format!("{name}={job} {KEY}=key")));
        assert_eq!(first, second);
    }
}

#[test]
fn the_local_rank_is_that_of_the_innermost_launcher_which_numbers_ranks_alike() {
    let master = "WORLD_SIZE=16 MASTER_ADDR=a MASTER_PORT=1";
    for (inner, expected) in [
        (String::new(), ("Slurm", 1)),
        ("PMI_RANK=5 PMI_SIZE=8 PMI_JOBID=70.0".to_owned(), ("MPICH", 1)),
        ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=2".to_owned(), ("MPICH", 2)),
        (format!("{master} RANK=5"), ("torchrun", 1)),
        (format!("{master} RANK=9"), ("torchrun", 9)),
        (format!("{master} RANK=9 LOCAL_RANK=3"), ("torchrun", 3)),
    ] {
        let launch = read(&format!("{SRUN} {inner}")).unwrap();
        assert_eq!((launch.launcher, launch.local_rank), expected, "{inner}");
    }
}

#[test]
fn a_script_under_slurm_is_a_job_of_one_rank() {
    for script in ["ENVIRONMENT=BATCH", "SLURM_STEP_ID=4294967290"] {
        let script = format!("{script} SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=70");
        assert_eq!(read(&script).unwrap().ranks, 1);
        assert_eq!(read(&format!("{script} PMI_RANK=2 PMI_SIZE=3")).unwrap().ranks, 3);
    }
}

#[test]
fn every_release_finds_the_same_rendezvous_and_secret() {
    let launch = read(&format!("{SRUN} RINGSMITH_JOB_KEY=key")).unwrap();
    let port =
        Port { host: "n3".to_owned(), port: 26546, hosts: Hosts::Several, job: "70 0".into() };
    assert_eq!(
        (launch.rendezvous, launch.secret),
        (Rendezvous::Port(port), b"70 0\n\nkey".to_vec())
    );
}

#[test]
fn the_first_node_of_a_list_is_found() {
    for (list, first) in [
        ("gpu7", "gpu7"),
        ("a-1,b[2-3]", "a-1"),
        ("node[007-012,20],x", "node007"),
        ("rack[1-2]-node[07,09-12].eu,login", "rack1-node07.eu"),
    ] {
        assert_eq!(first_node(list), first);
    }
}
