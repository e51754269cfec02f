"""PyTorch's types and operators in Ringsmith's terms."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed import ReduceOp

from ._errors import ArgumentError

# Each type's name, and how many of those make one of its elements.
_TYPES = {
    torch.float32: ("f32", 1),
    torch.float64: ("f64", 1),
    torch.float16: ("f16", 1),
    torch.bfloat16: ("bf16", 1),
    torch.float8_e4m3fn: ("f8e4m3", 1),
    torch.float8_e5m2: ("f8e5m2", 1),
    torch.int8: ("i8", 1),
    torch.int16: ("i16", 1),
    torch.int32: ("i32", 1),
    torch.int64: ("i64", 1),
    torch.uint8: ("u8", 1),
    torch.uint16: ("u16", 1),
    torch.uint32: ("u32", 1),
    torch.uint64: ("u64", 1),
    torch.complex32: ("f16", 2),
    torch.complex64: ("f32", 2),
    torch.complex128: ("f64", 2),
}

_OPERATORS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "avg",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "band",
    ReduceOp.BOR: "bor",
    ReduceOp.BXOR: "bxor",
}


def moved_as(dtype: torch.dtype) -> tuple[str, int]:
    """Any type can be moved, if only as bytes."""
    return _TYPES.get(dtype) or ("u8", dtype.itemsize)


def reduced_as(dtype: torch.dtype) -> tuple[str, int]:
    known = ("bool", 1) if dtype is torch.bool else _TYPES.get(dtype)
    if known is None:
        raise ArgumentError(f"ringsmith cannot reduce {dtype}")
    return known


def operator(op: ReduceOp, dtype: torch.dtype) -> str | torch.Tensor:
    """Its name; or for a pre-multiplied sum, its factor as one of `dtype`'s real numbers."""
    name = _OPERATORS.get(op.op)  # type: ignore[attr-defined]
    if name is None:
        # Before PyTorch 2.14, only its pickled state has the factor.
        state: Any = op.__getstate__()
        factor = torch.as_tensor(state[1], dtype=torch.float64 if type(state[1]) is float else None)
        if factor.numel() != 1 or factor.is_complex():
            raise ArgumentError("a pre-multiplied sum takes one real factor")
        scalar: torch.Tensor = factor.detach().to(dtype.to_real()).reshape(1)
        if not scalar.is_floating_point() and scalar.item() != factor.item():
            raise ArgumentError(f"the factor {factor.item()} is not a {dtype}")
        return scalar
    if dtype.is_complex and name not in ("sum", "avg"):
        raise ArgumentError(f"{name} does not apply to {dtype}")
    return name
