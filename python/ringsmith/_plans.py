"""Compiling, loading, verifying and simulating plans, as the `ringsmith` command does."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields

from . import _native

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Simulation:
    """A predicted time, and the least that any plan could take."""

    time_us: float
    lower_bound_us: float
    latency_bound_us: float
    bandwidth_bound_us: float


class Plan:
    """A plan that the verifier has proved. `compile` and `load` make one."""

    def __init__(self, native: _native.Plan) -> None:
        self._native = native

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def collective(self) -> str:
        return self._native.collective

    @property
    def ranks(self) -> int:
        return self._native.ranks

    @property
    def in_place(self) -> bool:
        return self._native.in_place

    def to_json(self) -> str:
        return self._native.to_json()

    def save(self, path: StrPath) -> None:
        """Writes it as JSON, which `RINGSMITH_PLANS` can name. A failure leaves the old file."""
        self._native.save(path)

    def simulate(self, topology: StrPath, size: int, lowering: str = "fifo") -> Simulation:
        """Predicts a call whose larger buffer has `size` bytes, on a preset or a topology file."""
        report = json.loads(self._native.simulate(os.fspath(topology), lowering, size))
        return Simulation(*(report[field.name] for field in fields(Simulation)))

    def __repr__(self) -> str:
        return f"<Plan {self._native}>"


def compile(
    source: StrPath,
    function: str | None = None,
    *,
    ranks: int | None = None,
    in_place: bool = False,
    root: int | None = None,
    ranks_per_node: int | None = None,
    instances: int | None = None,
    protocol: str | None = None,
    arguments: Mapping[str, int | bool] | None = None,
) -> Plan:
    """Compiles and proves the `#[collective]` function of a `.rs` file, or a built-in by its name.

    `function` picks one of several, and the keywords override its attribute. A wrong algorithm
    raises `FaultyPlanError`, which quotes the line.
    """
    flags = _flags(
        ranks=ranks,
        in_place=in_place,
        root=root,
        ranks_per_node=ranks_per_node,
        instances=instances,
        protocol=protocol,
    )
    flags += [f"--arg={name}={json.dumps(value)}" for name, value in (arguments or {}).items()]
    algorithm = os.fspath(source) + (f":{function}" if function else "")
    return Plan(_native.Plan(algorithm, flags))


def load(path: StrPath, *, in_place: bool = False, root: int | None = None) -> Plan:
    """Reads and proves a plan in JSON or MSCCL XML. A wrong one raises `FaultyPlanError`."""
    return Plan(_native.Plan(os.fspath(path), _flags(in_place=in_place, root=root)))


def verify(path: StrPath) -> list[str]:
    """Returns the faults of a `.rs` file or a plan file, each with its place. A sound one has none.

    A file that cannot be read as either raises `PlanError`.
    """
    return _native.Plan.faults(os.fspath(path))


def _flags(**values: int | str | bool | None) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in values.items()
        if value is not None and value is not False
    ]
