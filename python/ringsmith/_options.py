"""How a group's calls are to be carried out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The `pg_options` of a group, which must be the same on all its ranks.

    A group that is given none has those of the job's first group.
    """

    batch_invariant: bool | None = None
    """Whether a row must get the same bits in any batch. By default it does where that is free."""

    wide_partials: bool = False
    """Whether partial sums cross links unrounded, which takes more bytes."""
