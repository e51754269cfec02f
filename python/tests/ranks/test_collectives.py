"""Each collective, against what one process computes from all ranks' inputs."""

import functools
import itertools
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.testing import assert_close

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
REDUCTIONS = [
    *itertools.product([*INTEGERS, torch.bool], FOLDS),
    *itertools.product(FLOATS, [*list(FOLDS)[:4], ReduceOp.AVG]),
    *itertools.product(COMPLEX, [ReduceOp.SUM, ReduceOp.AVG]),
]

all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
equal = functools.partial(assert_close, rtol=0, atol=0)


def data(rank, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums and products every type holds exactly."""
    generator = torch.Generator().manual_seed(rank)
    parts = torch.randint(4, (2, *shape), generator=generator, device="cpu")
    values = parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]
    return values.to(torch.get_default_device(), dtype)


def reduced(ranks, op, *shape, dtype=torch.float32):
    inputs = [data(rank, *shape, dtype=dtype) for rank in range(ranks)]
    return sum(inputs) / ranks if op == ReduceOp.AVG else functools.reduce(FOLDS[op], inputs)


def transposed(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def spaced(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


@pytest.fixture(params=["contiguous", "strided"])
def lay(request, rank):
    """Under "strided", no two of the first three ranks have their elements in one order."""
    return [transposed, spaced, torch.clone][rank % 3 if request.param == "strided" else 2]


@pytest.fixture(params=["blocking", "started"])
def run(request):
    def started(collective, *arguments, **keywords):
        collective(*arguments, **keywords, async_op=True).wait()

    return started if request.param == "started" else lambda f, *a, **k: f(*a, **k)


def test_every_type_and_operator_is_reduced(rank, ranks):
    for dtype, op in REDUCTIONS:
        expected = reduced(ranks, op, ranks, 9, dtype=dtype)
        tensor, own = data(rank, ranks, 9, dtype=dtype), torch.empty(9, dtype=dtype)
        reduce_scatter_single(own, tensor.flatten(), op)
        equal(own, expected[rank], msg=f"{dtype} {op}")
        dist.reduce(tensor, 1, op)
        equal(tensor, expected if rank == 1 else data(rank, ranks, 9, dtype=dtype))
        dist.all_reduce(tensor := data(rank, ranks, 9, dtype=dtype), op)
        equal(tensor, expected, msg=f"{dtype} {op}")


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.complex64, torch.float8_e4m3fnuz, torch.uint16]
)
def test_any_type_is_moved(rank, ranks, dtype):
    outputs = [torch.empty(5, dtype=dtype) for _ in range(ranks)]
    dist.all_gather(outputs, data(rank, 5, dtype=dtype))
    for other, output in enumerate(outputs):
        equal(output.view(torch.uint8), data(other, 5, dtype=dtype).view(torch.uint8))


@pytest.mark.parametrize("factor", [0.5, "tensor"])
def test_a_pre_multiplied_sum(rank, ranks, factor):
    tensor = data(rank, 7, dtype=torch.bfloat16)
    factor = torch.tensor([0.5], dtype=torch.bfloat16) if factor == "tensor" else factor
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
    equal(tensor, reduced(ranks, ReduceOp.SUM, 7, dtype=torch.bfloat16) / 2)


@pytest.mark.parametrize("shape", [(0, 3), (4, 3), (500, 301)])
def test_all_reduce_reduce_and_broadcast(rank, ranks, lay, run, shape):
    total = reduced(ranks, ReduceOp.SUM, *shape)
    run(dist.all_reduce, tensor := lay(data(rank, *shape)))
    equal(tensor, total)
    run(dist.reduce, tensor := lay(data(rank, *shape)), ranks - 1)
    equal(tensor, total if rank == ranks - 1 else data(rank, *shape))
    run(dist.broadcast, tensor := lay(data(rank, *shape)), 1)
    equal(tensor, data(1, *shape))


@pytest.mark.parametrize("step", [0, 2], ids=["even", "uneven"])
def test_the_list_forms_of_all_gather_and_reduce_scatter(rank, ranks, lay, run, step):
    rows = [step * other if step else 3 for other in range(ranks)]
    outputs = [lay(torch.empty(count, 2)) for count in rows]
    run(dist.all_gather, outputs, lay(data(rank, rows[rank], 2)))
    equal(outputs, [data(other, count, 2) for other, count in enumerate(rows)])
    inputs = [lay(part) for part in data(rank, sum(rows), 2).split(rows)]
    run(dist.reduce_scatter, own := lay(torch.empty(rows[rank], 2)), inputs)
    equal(own, reduced(ranks, ReduceOp.SUM, sum(rows), 2).split(rows)[rank])


def test_the_single_forms(rank, ranks, lay, run):
    run(all_gather_single, whole := lay(torch.empty(ranks * 3, 2)), lay(data(rank, 3, 2)))
    equal(whole, torch.cat([data(other, 3, 2) for other in range(ranks)]))
    run(reduce_scatter_single, own := lay(torch.empty(3, 2)), lay(data(rank, ranks * 3, 2)))
    equal(own, reduced(ranks, ReduceOp.SUM, ranks * 3, 2).chunk(ranks)[rank])


@pytest.mark.parametrize("shift", [0, 1], ids=["in place", "overlapping"])
def test_the_single_forms_on_one_tensor(rank, ranks, shift):
    whole, place = torch.empty(ranks, 50_000), (rank + shift) % ranks
    whole[place] = data(rank, 50_000)
    all_gather_single(whole.flatten(), whole[place])
    equal(whole, torch.stack([data(other, 50_000) for other in range(ranks)]))
    whole = data(rank, ranks, 50_000)
    reduce_scatter_single(whole[place], whole.flatten())
    expected = data(rank, ranks, 50_000)
    expected[place] = reduced(ranks, ReduceOp.SUM, ranks, 50_000)[rank]
    equal(whole, expected)
    whole = data(rank, ranks, 50_000)
    dist.all_to_all_single(whole, whole, *[[1] * ranks] * 2 * shift)
    equal(whole, torch.stack([data(other, ranks, 50_000)[rank] for other in range(ranks)]))


def test_gather_and_scatter(rank, ranks, lay, run):
    everyones = [data(other, 3, 2) for other in range(ranks)]
    outputs = [lay(torch.empty(3, 2)) for _ in range(ranks)] if rank == 1 else None
    run(dist.gather, lay(data(rank, 3, 2)), outputs, 1)
    equal(outputs, everyones if rank == 1 else None)
    run(dist.scatter, own := lay(torch.empty(3, 2)), outputs, 1)
    equal(own, everyones[rank])
    if hasattr(dist, "gather_single"):
        run(dist.gather_single, own, whole := lay(torch.empty(ranks * 3, 2)), 0)
        assert rank != 0 or whole.equal(torch.cat(everyones))


def test_all_to_all_with_uneven_splits(rank, ranks, lay, run):
    def part(sender, receiver):
        return data(sender * ranks + receiver, (sender + 2 * receiver) % 3, 2)

    sent, expected = (
        [part(rank, it) for it in range(ranks)],
        [part(it, rank) for it in range(ranks)],
    )
    outputs = [lay(torch.empty_like(it)) for it in expected]
    run(dist.all_to_all, outputs, [lay(it) for it in sent])
    equal(outputs, expected)
    whole, rows = lay(torch.empty_like(torch.cat(expected))), [len(it) for it in expected]
    run(dist.all_to_all_single, whole, lay(torch.cat(sent)), rows, [len(it) for it in sent])
    equal(whole, torch.cat(expected))


@pytest.mark.parametrize("names_device", [False, True])
def test_coalesced_calls(rank, ranks, names_device):
    tensors = [data(rank, count) for count in (1, 5, 70_000)]
    device = tensors[0].device if names_device else None
    with dist._coalescing_manager(device=device):
        for tensor in tensors:
            dist.all_reduce(tensor)
    equal(tensors, [reduced(ranks, ReduceOp.SUM, len(it)) for it in tensors])
    wholes = [torch.empty(ranks * len(it)) for it in tensors]
    with dist._coalescing_manager(device=device, async_ops=True) as works:
        for whole, tensor in zip(wholes, tensors, strict=True):
            all_gather_single(whole, tensor)
    works.wait()
    equal(wholes, [tensor.repeat(ranks) for tensor in tensors])


def test_objects(rank, ranks):
    everyones = [None] * ranks
    dist.all_gather_object(everyones, {"rank": "x" * rank})
    assert everyones == [{"rank": "x" * other} for other in range(ranks)]


def test_sparse_tensors_are_summed(rank, ranks):
    def dense(rank):
        return data(rank, 6, 2) * (data(rank + 9, 6, 1) < rank)

    dist.all_reduce(tensor := dense(rank).to_sparse(1))
    equal(tensor.to_dense(), sum(map(dense, range(ranks))))


def test_lazy_views_and_parameters_are_read_for_their_values(rank, ranks):
    whole = torch.empty(ranks, 3)
    all_gather_single(whole.flatten(), torch._neg_view(data(rank, 3)))
    equal(whole, -torch.stack([data(other, 3) for other in range(ranks)]))
    parameter = torch.nn.Parameter(transposed(data(rank, 3, 2)))
    dist.broadcast(parameter, 0)
    equal(parameter.data, data(0, 3, 2))


def test_a_row_gets_the_same_bits_in_any_batch(rank):
    import ringsmith

    # On one host it needs no asking.
    is_one_host = os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]
    group = dist.new_group(pg_options=ringsmith.Options(None if is_one_host else True))
    torch.manual_seed(rank)
    batch = torch.randn(300, 1024, dtype=torch.bfloat16)
    dist.all_reduce(row := batch[7].clone(), group=group)
    dist.all_reduce(batch, group=group)
    equal(batch[7], row)


def test_the_groups_own_overloads(rank, ranks):
    world = dist.group.WORLD
    world.allreduce(tensor := data(rank, 3)).wait()
    equal(tensor, reduced(ranks, ReduceOp.SUM, 3))
    world.allreduce([tensor := data(rank, 3)], op=ReduceOp.MAX).wait()
    equal(tensor, reduced(ranks, ReduceOp.MAX, 3))
    world.broadcast(tensor := data(rank, 3), root=1).wait()
    equal(tensor, data(1, 3))
    world._allgather_base(whole := torch.empty(3 * ranks), tensor).wait()
    equal(whole, tensor.repeat(ranks))
    world.barrier().wait()


def test_sub_groups(rank, ranks):
    halves = [dist.new_group(list(range(first, ranks, 2))) for first in (0, 1)]
    dist.all_reduce(tensor := torch.tensor([rank]), group=halves[rank % 2])
    assert tensor.item() == sum(range(rank % 2, ranks, 2))
    dist.destroy_process_group(halves[rank % 2])
    # As a device mesh does if the job has named its device.
    split = dist.group.WORLD.split_group([1, 0], group_name="reversed")
    assert (split is None) == (rank > 1)
    if split is not None:
        split.broadcast([tensor := torch.tensor([rank])]).wait()
        assert (split.rank(), split.group_name, tensor.item()) == (1 - rank, "reversed", 1)
        split.shutdown()


def test_registered_tensors_outlive_their_group(rank, ranks):
    import ringsmith

    group = dist.new_group()
    tensor = ringsmith.empty(300, 1000, dtype=torch.bfloat16, group=group)
    assert (tensor.shape, tensor.dtype) == ((300, 1000), torch.bfloat16)
    assert ringsmith.empty((0, 2), group=group).shape == (0, 2)
    row = tensor.copy_(data(rank, 300, 1000))[5]
    dist.all_reduce(tensor, group=group)
    dist.destroy_process_group(group)
    del tensor, group
    equal(row, reduced(ranks, ReduceOp.SUM, 300, 1000)[5].bfloat16())


def test_calls_on_one_tensor_follow_each_other_with_no_wait(rank, ranks):
    whole = data(rank, 40, 30)
    gathered = [torch.empty_like(whole) for _ in range(ranks)]
    works = [
        dist.all_reduce(whole, async_op=True),
        dist.all_reduce(whole.t(), async_op=True),
        dist.all_reduce(whole.t(), async_op=True),
        dist.all_gather(gathered, whole, async_op=True),
    ]
    dist.all_reduce(gathered[0])
    assert all(work.wait() for work in works)
    equal(gathered[0], ranks**3 * sum(data(other, 40, 30) for other in range(ranks)))
