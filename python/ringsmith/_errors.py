"""The exception for a call that is refused."""

from torch.distributed import DistBackendError


class ArgumentError(DistBackendError, ValueError):
    """It has both bases because Gloo raises a `RuntimeError` where NCCL raises a `ValueError`."""
