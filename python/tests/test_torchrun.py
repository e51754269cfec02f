"""Jobs as users launch them."""

import os
import re
import shlex
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest
import torch
from launching import EXAMPLES, TORCHRUN, run, torchrun

RANKS = Path(__file__).parent / "ranks"
PYTEST = ["-m", "pytest", "--quiet", "--exitfirst", "-p", "no:cacheprovider"]


def test_four_ranks():
    assert torchrun(4, *PYTEST, RANKS).stdout.count(" passed") == 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU and a PyTorch for CUDA")
def test_cuda_tensors():
    files = [RANKS / f"test_{name}.py" for name in ("training", "transfers", "collectives")]
    assert torchrun(2, *PYTEST, *files, TEST_DEVICE="cuda").stdout.count(" passed") == 2


def test_two_hosts():
    """`TEST_HOSTS` is `ringsmith-hosts`, which makes them and starts a command on each."""
    hosts = [os.environ.get("TEST_HOSTS", "false"), "1", "100", "--bind-to", "none", "-n", "2"]
    if not find_library("fabric") or run(*hosts, "true", check=False).returncode:
        pytest.skip("it needs root, iproute2, libfabric and Open MPI")
    node = "--nnodes=2 --nproc-per-node=2 --node-rank=$OMPI_COMM_WORLD_RANK --master-addr=10.77.0.1"
    command = f"{shlex.join(TORCHRUN)} {node} {shlex.join([*PYTEST, str(RANKS)])}"
    done = run(*hosts, "sh", "-c", command, GLOO_SOCKET_IFNAME="rail0")
    assert done.stdout.count(" passed") == 4


def test_ddp_runs_a_users_algorithm(tmp_path):
    command = Path(sys.executable).with_name("ringsmith")
    run(command, "build", EXAMPLES / "ring.rs", "--ranks=4", "-o", tmp_path / "mine.json")
    run(command, "build", EXAMPLES / "ring.rs", "--ranks=8", "-o", tmp_path / "larger.json")
    script, traces = [EXAMPLES / "ddp.py", "--steps=6"], tmp_path / "traces"
    ours = torchrun(
        4, *script, RINGSMITH_PLANS=tmp_path, RINGSMITH_LOG="info", RINGSMITH_TRACE=traces
    )

    assert set(re.findall("allreduce runs `(.*)`", ours.stderr)) == {"mine"}
    assert all(file.read_text().count("mine") >= 6 for file in traces.iterdir())
    assert re.findall(r"(\w+).json never ran: (.*)", ours.stderr) == [
        ("larger", "it is for 8 ranks, not 4")
    ]
    gloos = torchrun(4, *script, "--backend=gloo")
    own, expected = (list(map(float, re.findall(r"\d\.\d{4}", it.stdout))) for it in (ours, gloos))
    assert own == pytest.approx(expected, abs=2e-4) and own[1] < own[0]


def test_the_gpu_bundles_case_passes_on_the_cpu():
    assert torchrun(2, RANKS.with_name("on_gpu.py"), TEST_DEVICE="cpu").stdout.count("passed") == 2


def test_decoding_gives_what_it_gives_on_gloo():
    output = torchrun(2, EXAMPLES / "decode.py", "--layers=2", "--steps=2").stdout
    norms = dict(re.findall(r"(\w+): .* norm (.*)", output))
    assert norms["ringsmith"] == norms["gloo"] != norms["none"]
