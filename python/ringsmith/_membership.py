"""Who is in a group, and where they meet."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import timedelta

from torch.distributed import PrefixStore, Store

from ._native import Invitation
from ._options import Options


@dataclass
class Membership:
    store: Store
    rank: int
    # Each rank's number in the whole job.
    job_ranks: list[int]
    timeout: timedelta
    options: Options

    def invitation(self) -> Invitation:
        options = self.options.batch_invariant, self.options.wide_partials
        return Invitation(self.store, self.rank, self.job_ranks, self.timeout, *options)

    def of(self, ranks: list[int], name: str) -> Membership:
        """That of some of its `ranks`, with this one among them, who meet under `name`."""
        return replace(
            self,
            store=PrefixStore(name, self.store),
            rank=ranks.index(self.rank),
            job_ranks=[self.job_ranks[rank] for rank in ranks],
        )
