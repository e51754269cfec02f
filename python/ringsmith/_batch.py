"""Turns operations on tensors into calls on addresses, for either device."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from ._elements import moved_as, operator, reduced_as
from ._errors import ArgumentError
from ._native import Call
from ._work import BaseWork

# A subclass may only wrap the tensor that has its memory.
_PLAIN = (Tensor, torch.nn.Parameter)

Parts = list[tuple[int, int]]
Unfinished = Sequence[tuple[BaseWork, "Batch"]]


class Batch:
    """Calls that are launched together. It must be kept until they have ended.

    A tensor whose elements do not lie in order is staged in one whose do. That is so even if they
    are dense, since another rank's may lie in another order.
    """

    __slots__ = ("_copies", "_device", "_rank", "_ranks", "_tensors", "calls", "earlier", "outputs")

    def __init__(self, rank: int, ranks: int, device: torch.device) -> None:
        self._rank = rank
        self._ranks = ranks
        self._device = device
        self.calls: list[Call] = []
        # The unfinished collectives before it, while it is being described.
        self.earlier: Unfinished = ()
        # A call that has none gives its input, since a future orders only the devices of these.
        self.outputs: list[Tensor] = []
        self._tensors: list[Tensor] = []
        # Each staged output, and what it must get.
        self._copies: list[tuple[Tensor, Tensor]] = []

    @property
    def has_staged_outputs(self) -> bool:
        return bool(self._copies)

    def finish(self) -> None:
        """Fills the staged outputs, once the calls have ended."""
        if self._copies:
            # This may run on any thread, and autograd must see it no more than it sees the call.
            with torch.inference_mode():
                for output, staged in self._copies:
                    (output.data if type(output) in _PLAIN else output).copy_(
                        staged.view(output.shape)
                    )

    def all_reduce(self, tensor: Tensor, op: ReduceOp) -> None:
        name, width = reduced_as(tensor.dtype)
        buffer = self._write(tensor, is_read=True)
        self.calls.append(
            Call.all_reduce(buffer.data_ptr(), buffer.numel() * width, name, self._op(op, tensor))
        )

    def reduce(self, tensor: Tensor, op: ReduceOp, root: int) -> None:
        name, width = reduced_as(tensor.dtype)
        if self._is(root):
            buffer = self._write(tensor, is_read=True)
        else:
            buffer = self._read(tensor)
            self.outputs.append(tensor)
        address, count = buffer.data_ptr(), buffer.numel() * width
        output = address if self._is(root) else 0
        self.calls.append(Call.reduce(address, output, count, name, self._op(op, tensor), root))

    def broadcast(self, tensor: Tensor, root: int) -> None:
        name, width = moved_as(tensor.dtype)
        if self._is(root):
            buffer = self._read(tensor)
            self.outputs.append(tensor)
        else:
            buffer = self._write(tensor)
        self.calls.append(Call.broadcast(buffer.data_ptr(), buffer.numel() * width, name, root))

    def all_gather_single(self, output: Tensor, input: Tensor) -> None:
        self._check_shares("output", output, input)
        self._all_gather(self._write(output), input)

    def all_gather(self, outputs: Sequence[Tensor], input: Tensor) -> None:
        counts = self._counts("output", outputs, input)
        if len(set(counts)) == 1:
            return self._all_gather(self._write_joined(outputs), input)
        name, width = moved_as(input.dtype)
        source, joined = self._read(input), self._write_joined(outputs)
        parts = _end_to_end(counts, width)
        self.calls.append(Call.all_gather_v(source.data_ptr(), joined.data_ptr(), parts, name))

    def _all_gather(self, whole: Tensor, input: Tensor) -> None:
        name, width = moved_as(input.dtype)
        share = self._read_beside(input, whole, self._rank * input.nbytes)
        count = share.numel() * width
        self.calls.append(Call.all_gather(share.data_ptr(), whole.data_ptr(), count, name))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, op: ReduceOp) -> None:
        self._check_shares("input", input, output)
        share = self._write(output)
        self._reduce_scatter(share, self._read_beside(input, share, -self._rank * share.nbytes), op)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], op: ReduceOp) -> None:
        counts = self._counts("input", inputs, output)
        share, joined = self._write(output), self._read_joined(inputs)
        if len(set(counts)) == 1:
            return self._reduce_scatter(share, joined, op)
        name, width = reduced_as(output.dtype)
        parts, how = _end_to_end(counts, width), self._op(op, output)
        self.calls.append(
            Call.reduce_scatter_v(joined.data_ptr(), parts, share.data_ptr(), name, how)
        )

    def _reduce_scatter(self, share: Tensor, whole: Tensor, op: ReduceOp) -> None:
        name, width = reduced_as(share.dtype)
        count, how = share.numel() * width, self._op(op, share)
        self.calls.append(Call.reduce_scatter(whole.data_ptr(), share.data_ptr(), count, name, how))

    def gather_single(self, output: Tensor, input: Tensor, root: int) -> None:
        if self._is(root):
            self._check_shares("output", output, input)
        self._gather(self._write(output) if self._is(root) else None, input, root)

    def gather(self, outputs: Sequence[Tensor], input: Tensor, root: int) -> None:
        if self._is(root):
            self._check_even("output", outputs, input)
        self._gather(self._write_joined(outputs) if self._is(root) else None, input, root)

    def _gather(self, whole: Tensor | None, input: Tensor, root: int) -> None:
        name, width = moved_as(input.dtype)
        if whole is None:
            share, output = self._read(input), 0
            self.outputs.append(input)
        else:
            share, output = self._read_beside(input, whole, root * input.nbytes), whole.data_ptr()
        self.calls.append(Call.gather(share.data_ptr(), output, share.numel() * width, name, root))

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        name, width = moved_as(output.dtype)
        whole = 0
        if self._is(root):
            self._check_even("input", inputs, output)
            whole = self._read_joined(inputs).data_ptr()
        share = self._write(output)
        self.calls.append(Call.scatter(whole, share.data_ptr(), share.numel() * width, name, root))

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> None:
        _check_type(output, input)
        name, width = moved_as(input.dtype)
        sent = self._cut("input", input, input_rows, width)
        received = self._cut("output", output, output_rows, width)
        is_even = not input_rows and not output_rows
        if is_even and input.numel() != output.numel():
            raise ArgumentError(
                f"the input has {input.numel()} elements, but the output has {output.numel()}"
            )
        target = self._write(output)
        to = target.data_ptr()
        source = self._read_beside(input, target, 0 if is_even else None).data_ptr()
        self.calls.append(
            Call.all_to_all(source, to, sent[0][1], name)
            if is_even
            else Call.all_to_all_v(source, sent, to, received, name)
        )

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._check_list("input", inputs, inputs[0])
        self._check_list("output", outputs, inputs[0])
        name, width = moved_as(inputs[0].dtype)
        targets, sources = [self._write(it) for it in outputs], [self._read(it) for it in inputs]
        written = {it.untyped_storage().data_ptr() for it in targets}
        sources = [
            self._copy_of(it) if it.untyped_storage().data_ptr() in written else it
            for it in sources
        ]
        self.calls.append(
            Call.all_to_all_v(*_scattered(sources, width), *_scattered(targets, width), name)
        )

    def send(self, tensor: Tensor, peer: int, tag: int) -> None:
        name, width = moved_as(tensor.dtype)
        buffer = self._read(tensor)
        self.outputs.append(tensor)
        self.calls.append(Call.send(buffer.data_ptr(), buffer.numel() * width, name, peer, tag))

    def recv(self, tensor: Tensor, peer: int | None, tag: int) -> None:
        name, width = moved_as(tensor.dtype)
        buffer = self._write(tensor)
        self.calls.append(Call.recv(buffer.data_ptr(), buffer.numel() * width, name, peer, tag))

    def barrier(self) -> None:
        self.calls.append(Call.barrier())

    def _is(self, root: int) -> bool:
        check_rank(root, self._ranks)
        return root == self._rank

    def _op(self, op: ReduceOp, tensor: Tensor) -> str | bytes | int:
        how = operator(op, tensor.dtype)
        if isinstance(how, str):
            return how
        if how.is_cuda and how.device == self._device:
            return self._read(how).data_ptr()
        return bytes(how.view(torch.uint8).tolist())

    def _is_usable(self, tensor: Tensor) -> bool:
        """Whether a call can use the tensor's own memory."""
        if tensor.device != self._device:
            raise ArgumentError(f"a call has tensors on both {self._device} and {tensor.device}")
        if tensor.layout is not torch.strided:
            raise ArgumentError(f"this call does not take a tensor of {tensor.layout}")
        self._wait_for_writers(tensor, is_copied=False)
        if type(tensor) not in _PLAIN or tensor.is_conj() or tensor.is_neg():
            return False
        # FSDP frees a tensor's storage and keeps its shape.
        end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
        is_contiguous = tensor.is_contiguous()
        if is_contiguous and tensor.untyped_storage().nbytes() < end and tensor.numel():
            raise ArgumentError("a tensor's storage is smaller than the tensor")
        return is_contiguous

    def _wait_for_writers(self, tensor: Tensor, is_copied: bool) -> None:
        """Collectives run in order, but the copies that stage their tensors are outside it."""
        for work, batch in self.earlier:
            written = batch.outputs if is_copied else [output for output, _ in batch._copies]
            if any(output.untyped_storage() is tensor.untyped_storage() for output in written):
                work.wait()

    def _new(self, count: int, dtype: torch.dtype) -> Tensor:
        self._tensors.append(torch.empty(count, dtype=dtype, device=self._device))
        return self._tensors[-1]

    def _copy_of(self, tensor: Tensor) -> Tensor:
        self._wait_for_writers(tensor, is_copied=True)
        staged = self._new(tensor.numel(), tensor.dtype)
        staged.view(tensor.shape).copy_(tensor.detach())
        return staged

    def _read(self, tensor: Tensor) -> Tensor:
        if not self._is_usable(tensor):
            return self._copy_of(tensor)
        self._hold(tensor)
        return tensor

    def _hold(self, tensor: Tensor) -> None:
        # An alias keeps the memory even if the caller gives the tensor another, with `.data =`.
        self._tensors.append(tensor.data)

    def _read_beside(self, tensor: Tensor, output: Tensor, in_place_at: int | None) -> Tensor:
        """An input may overlap `output` only by starting so many bytes after it."""
        buffer = self._read(tensor)
        offset = buffer.data_ptr() - output.data_ptr()
        is_apart = offset >= output.nbytes or -offset >= buffer.nbytes
        return buffer if is_apart or offset == in_place_at else self._copy_of(buffer)

    def _write(self, tensor: Tensor, is_read: bool = False) -> Tensor:
        self.outputs.append(tensor)
        if self._is_usable(tensor):
            self._hold(tensor)
            return tensor
        staged = self._copy_of(tensor) if is_read else self._new(tensor.numel(), tensor.dtype)
        self._stage(tensor, staged)
        return staged

    def _stage(self, output: Tensor, staged: Tensor) -> None:
        if any(
            size > 1 and not step for size, step in zip(output.shape, output.stride(), strict=True)
        ):
            raise ArgumentError("an output is an expanded tensor, whose elements share memory")
        self._copies.append((output, staged))

    def _read_joined(self, tensors: Sequence[Tensor]) -> Tensor:
        joined, parts = self._joined(tensors)
        for tensor, part in zip(tensors, parts, strict=True):
            self._wait_for_writers(tensor, is_copied=True)
            part.view(tensor.shape).copy_(tensor.detach())
        return joined

    def _write_joined(self, tensors: Sequence[Tensor]) -> Tensor:
        joined, parts = self._joined(tensors)
        self.outputs += tensors
        for tensor, part in zip(tensors, parts, strict=True):
            self._stage(tensor, part)
        return joined

    def _joined(self, tensors: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        for tensor in tensors:
            self._is_usable(tensor)
        counts = [tensor.numel() for tensor in tensors]
        joined = self._new(sum(counts), tensors[0].dtype)
        return joined, joined.split_with_sizes(counts)

    def _check_shares(self, role: str, whole: Tensor, share: Tensor) -> None:
        _check_type(whole, share)
        if whole.numel() != share.numel() * self._ranks:
            raise ArgumentError(
                f"the {role} has {whole.numel()} elements, "
                f"but needs {share.numel()} for each of {self._ranks} ranks"
            )

    def _check_list(self, role: str, tensors: Sequence[Tensor], like: Tensor) -> None:
        if len(tensors) != self._ranks:
            raise ArgumentError(
                f"the {role} list has {len(tensors)} tensors, but there are {self._ranks} ranks"
            )
        for tensor in tensors:
            _check_type(tensor, like)

    def _counts(self, role: str, tensors: Sequence[Tensor], own: Tensor) -> list[int]:
        self._check_list(role, tensors, own)
        counts = [tensor.numel() for tensor in tensors]
        if counts[self._rank] != own.numel():
            raise ArgumentError(
                f"this rank's tensor has {own.numel()} elements, "
                f"but its own in the {role} list has {counts[self._rank]}"
            )
        return counts

    def _check_even(self, role: str, tensors: Sequence[Tensor], own: Tensor) -> None:
        if len(set(self._counts(role, tensors, own))) > 1:
            raise ArgumentError(f"the tensors of the {role} list differ in size")

    def _cut(self, role: str, tensor: Tensor, rows: Sequence[int], width: int) -> Parts:
        """Each rank's part, from its number of rows. With no numbers, the parts are equal."""
        height = tensor.shape[0] if tensor.dim() else 1
        if not rows and height % self._ranks:
            raise ArgumentError(
                f"the {role}'s {height} rows do not divide among {self._ranks} ranks"
            )
        rows = rows or [height // self._ranks] * self._ranks
        if len(rows) != self._ranks or sum(rows) != height or min(rows) < 0:
            raise ArgumentError(
                f"{list(rows)} does not split the {role}'s {height} rows among {self._ranks} ranks"
            )
        return _end_to_end(rows, prod(tensor.shape[1:]) * width)


def check_rank(rank: int, ranks: int) -> None:
    if not 0 <= rank < ranks:
        raise ArgumentError(f"there is no rank {rank} in a group of {ranks}")


def _check_type(tensor: Tensor, like: Tensor) -> None:
    if tensor.dtype != like.dtype:
        raise ArgumentError(f"a call has tensors of both {like.dtype} and {tensor.dtype}")


def _end_to_end(counts: Sequence[int], width: int) -> Parts:
    return list(pairwise(accumulate((count * width for count in counts), initial=0)))


def _scattered(tensors: Sequence[Tensor], width: int) -> tuple[int, Parts]:
    """Tensors that lie anywhere, as parts of a buffer that starts at the lowest."""
    base = min((tensor.data_ptr() for tensor in tensors if tensor.numel()), default=0)
    unit = tensors[0].element_size() // width
    parts = []
    for tensor in tensors:
        start, excess = divmod(tensor.data_ptr() - base if tensor.numel() else 0, unit)
        if excess:
            raise ArgumentError(f"a tensor is not aligned for {tensor.dtype}")
        parts.append((start, start + tensor.numel() * width))
    return base, parts
