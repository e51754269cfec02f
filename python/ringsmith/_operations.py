"""The methods by which PyTorch asks for each operation."""

from __future__ import annotations

from typing import NamedTuple

from torch._C import _distributed_c10d as c10d


class Operation(NamedTuple):
    # That of `Collectives`, and of PyTorch 2.14.
    name: str
    # How many arguments come before the options.
    arguments: int
    # Transfers have none.
    options: type | None
    # What earlier releases call it.
    old_name: str | None = None


OPERATIONS = [
    Operation("allreduce", 1, c10d.AllreduceOptions),
    Operation("allreduce_coalesced", 1, c10d.AllreduceCoalescedOptions),
    Operation("reduce", 1, c10d.ReduceOptions),
    Operation("broadcast", 1, c10d.BroadcastOptions),
    Operation("allgather", 2, c10d.AllgatherOptions),
    Operation("allgather_coalesced", 2, c10d.AllgatherOptions),
    Operation("all_gather_single", 2, c10d.AllgatherOptions, "_allgather_base"),
    Operation(
        "all_gather_single_coalesced", 2, c10d.AllgatherOptions, "allgather_into_tensor_coalesced"
    ),
    Operation("reduce_scatter", 2, c10d.ReduceScatterOptions),
    Operation("reduce_scatter_single", 2, c10d.ReduceScatterOptions, "_reduce_scatter_base"),
    Operation(
        "reduce_scatter_single_coalesced",
        2,
        c10d.ReduceScatterOptions,
        "reduce_scatter_tensor_coalesced",
    ),
    Operation("gather", 2, c10d.GatherOptions),
    Operation("gather_single", 2, c10d.GatherOptions),
    Operation("scatter", 2, c10d.ScatterOptions),
    Operation("alltoall", 2, c10d.AllToAllOptions),
    Operation("all_to_all_single", 4, c10d.AllToAllOptions, "alltoall_base"),
    Operation("barrier", 0, c10d.BarrierOptions),
    Operation("send", 3, None),
    Operation("recv", 3, None),
    Operation("recv_anysource", 2, None),
]
