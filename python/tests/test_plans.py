"""Plans from Python, and the command that the wheel has."""

import sys
from pathlib import Path

import pytest
import ringsmith
import torch
import torch.distributed as dist
from launching import EXAMPLES, Job, run

RING = EXAMPLES / "ring.rs"


def test_a_plan_is_compiled_saved_and_loaded(tmp_path):
    plan = ringsmith.compile(RING, "ring", ranks=3, instances=2)
    assert (plan.name, plan.collective, plan.ranks, plan.in_place) == ("ring", "allreduce", 3, True)
    plan.save(tmp_path / "ring.json")
    assert ringsmith.load(tmp_path / "ring.json").to_json() == plan.to_json()
    assert ringsmith.verify(tmp_path / "ring.json") == []
    with pytest.raises(OSError, match="missing"):
        plan.save(tmp_path / "missing/ring.json")


def test_a_fault_is_shown_at_its_line(tmp_path):
    (source := tmp_path / "ring.rs").write_text(RING.read_text().replace("2..=n", "2..n"))
    with pytest.raises(ringsmith.FaultyPlanError, match=r"ring.rs:13:.* is missing rank"):
        ringsmith.compile(source, ranks=4)
    assert "is missing rank" in ringsmith.verify(source)[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ringsmith.verify("nowhere.json"), "nowhere.json: No such file"),
        (lambda: ringsmith.load(__file__), "test_plans.py:1:"),
        (lambda: ringsmith.compile(RING, protocol="fast"), "invalid value 'fast'"),
        (lambda: ringsmith.compile(RING, arguments={"depth": 2}), "depth"),
        (lambda: ringsmith.compile(RING).simulate("cray-1", 1024), "cray-1"),
        (lambda: ringsmith.compile(RING).simulate("host", 1024, "post"), "unknown lowering"),
    ],
)
def test_unusable_arguments_are_not_faults(mistake, message):
    with pytest.raises(ringsmith.PlanError, match=message) as raised:
        mistake()
    assert not isinstance(raised.value, ringsmith.FaultyPlanError)


def test_a_simulation_keeps_to_its_bound():
    small, large = (
        ringsmith.compile(RING).simulate("dgx-h100", size) for size in (1 << 10, 1 << 28)
    )
    assert 0 < small.lower_bound_us <= small.time_us < large.lower_bound_us <= large.time_us


def test_the_command_needs_neither_cargo_nor_torch():
    command = Path(sys.executable).with_name("ringsmith")
    assert "ring" in run(command, "run", RING, "--ranks=4", "--count=1000", PATH="").stdout
    assert run(command, "verify", "nowhere.json", check=False).returncode == 2
    run(sys.executable, "-c", "import ringsmith, sys; assert 'torch' not in sys.modules")


def test_a_registered_plan_runs_ahead_of_the_environments(tmp_path, capfd):
    def program(rank, store):
        dist.all_reduce(torch.ones(4, dtype=torch.int32))
        ringsmith.register(ringsmith.compile(RING, ranks=2), name="later")
        dist.all_reduce(tensor := torch.ones(4))
        assert tensor.tolist() == [2] * 4
        with pytest.raises(ValueError, match="is for 4 ranks, but the group has 2"):
            ringsmith.register(ringsmith.compile(RING, ranks=4))
        with pytest.raises(ValueError, match="already an algorithm `later`"):
            ringsmith.register(ringsmith.compile(RING, ranks=2), name="later")

    ringsmith.compile(RING, ranks=2).save(file := tmp_path / "first.json")
    assert Job(tmp_path, 2, program, RINGSMITH_PLANS=file, RINGSMITH_LOG="info").succeeds()
    lines = [line for line in capfd.readouterr().err.splitlines() if "allreduce runs" in line]
    assert sorted(("`first`" in line, "i32" in line, "`later`" in line) for line in lines) == [
        *[(False, False, True)] * 2,
        *[(True, True, False)] * 2,
    ]
