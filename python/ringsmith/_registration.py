"""The entry points through which PyTorch finds the backend.

One of them runs in every `import torch`, so this module imports no more until a group is made.
"""

from __future__ import annotations

import inspect
from typing import Any

NAME = "ringsmith"
OLDEST_TORCH = "2.11"


def register_backend() -> None:
    """Makes the backend known to PyTorch, which finds it by itself unless that is turned off."""
    from torch.distributed import Backend

    Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])


def on_import_of_torch() -> None:
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "_ensure_backend_registered"):
        register_backend()


def _create(options: Any, pg_options: object) -> Any:
    import torch
    from torch.torch_version import TorchVersion

    # Without its suffix, since a nightly build would count as older than its release.
    if TorchVersion(".".join(torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        raise RuntimeError(
            f"ringsmith works with PyTorch {OLDEST_TORCH} and later, "
            f"but this is {torch.__version__}"
        )
    from . import _group

    # A whole group would displace the other backend of "cpu:ringsmith,cuda:nccl". The options do
    # not say whether there is one, so only the caller's variable can.
    frame = inspect.currentframe()
    config = frame and frame.f_back and frame.f_back.f_locals.get("backend_config")
    has_others = bool(config and set(config.get_device_backend_map().values()) - {NAME})
    return _group.create(options, pg_options, has_others)
