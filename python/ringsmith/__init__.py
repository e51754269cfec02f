"""Proved collectives for PyTorch: `torch.distributed.init_process_group("ringsmith")`.

The backend needs no import. This module adds plans, and tensors in registered memory. It imports
PyTorch only in the functions that need it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._native import VERSION, FaultyPlanError, PlanError
from ._options import Options
from ._plans import Plan, Simulation, compile, load, verify
from ._registration import register_backend

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

__all__ = [
    "FaultyPlanError",
    "Options",
    "Plan",
    "PlanError",
    "Simulation",
    "compile",
    "empty",
    "load",
    "register",
    "register_backend",
    "verify",
]
__version__ = VERSION


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    group: ProcessGroup | None = None,
) -> torch.Tensor:
    """Returns a tensor in memory that the other ranks of `group` can address.

    A call of that group needs no copies if all its tensors are such ones, or views of them. All
    ranks call this together, each with the size that it needs. The size, type and device are as
    for `torch.empty`.
    """
    from ._group import collectives_of

    return collectives_of(group).allocate(size, dtype, device)


def register(plan: Plan, group: ProcessGroup | None = None, *, name: str | None = None) -> None:
    """Has `group` run `plan` for the calls that it fits, ahead of any plan that came before.

    All ranks must register the same plans between the same two calls, with no call under way.
    `name` is for the log, and by default is the plan's own.
    """
    from ._group import collectives_of

    collectives_of(group).register(plan, name or plan.name)
