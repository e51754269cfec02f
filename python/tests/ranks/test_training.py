"""PyTorch's libraries get the gradients that one process gets from the whole batch."""

import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 64), nn.Tanh(), nn.Linear(64, 5)).double()


def batches(ranks):
    torch.manual_seed(1)
    return torch.randn(3, 2 * ranks, 12, dtype=torch.float64)


def train(model, batches):
    """The gradients of each step."""
    optimiser, gradients = torch.optim.SGD(model.parameters(), lr=0.5), []
    for batch in batches:
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        for gradient in (parameter.grad for parameter in model.parameters()):
            is_sharded = isinstance(gradient, DTensor)
            gradients.append(gradient.full_tensor() if is_sharded else gradient.clone())
        optimiser.step()
    return gradients


@pytest.fixture
def expected(ranks):
    return train(network(), batches(ranks))


@pytest.fixture
def own(rank, ranks):
    return batches(ranks).chunk(ranks, 1)[rank]


def test_ddp(own, expected):
    assert_close(train(DistributedDataParallel(network(), bucket_cap_mb=0.001), own), expected)


def test_ddp_with_a_data_loader_whose_workers_are_forks(ranks, expected, device):
    import ringsmith

    registered = ringsmith.empty(100_000).fill_(1)
    rows, model = TensorDataset(batches(ranks).flatten(0, 1).cpu()), network()
    with torch.device("cpu"):
        sampler = DistributedSampler(rows, shuffle=False)
        loader = DataLoader(rows, 2, sampler=sampler, num_workers=2, multiprocessing_context="fork")
        loaded = (batch.to(device) for (batch,) in loader)
        assert_close(train(DistributedDataParallel(model), loaded), expected)
    dist.all_reduce(registered)
    assert (registered == ranks).all()


@pytest.mark.parametrize("replicas", [1, 2])
def test_fsdp2(ranks, own, expected, device, replicas):
    shape, names = (replicas, ranks // replicas), ("replicate", "shard")
    mesh, model = init_device_mesh(device.type, shape, mesh_dim_names=names), network()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh if replicas > 1 else mesh["shard"])
    assert_close(train(model, own), expected)


def test_tensor_parallelism(ranks, expected, device):
    styles = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(network(), init_device_mesh(device.type, [ranks]), styles)
    assert_close(train(model, batches(ranks)), expected)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="Dynamo knows no subclass of a group")
def test_compile_takes_plain_calls_on_a_sub_group(ranks):
    group = dist.new_group()

    def step(tensor):
        tensor = tensor * group.size()
        dist.all_reduce(tensor, group=group)
        return functional.all_reduce(tensor, "sum", group) + dist.get_world_size(group)

    result = torch.compile(step, fullgraph=True, backend="aot_eager")(torch.ones(3))
    assert result.tolist() == [ranks**3 + ranks] * 3


def test_a_pipeline(rank, ranks, device):
    def stages():
        torch.manual_seed(0)
        return [nn.Linear(12, 12).double() for _ in range(ranks)]

    whole, own, batch = stages(), stages()[rank], batches(ranks)[0]
    nn.Sequential(*whole)(batch).square().mean().backward()
    stage = PipelineStage(own, rank, ranks, device)
    schedule = Schedule1F1B(stage, ranks, loss_fn=nn.functional.mse_loss)
    schedule.step(*[batch] * (rank == 0), target=torch.zeros_like(batch))
    assert_close(own.weight.grad, whole[rank].weight.grad)


def test_functional_collectives_under_compile(rank, ranks):
    def step(tensor):
        world = dist.group.WORLD
        gathered = functional.all_gather_tensor(tensor + 1, 0, world)
        total = functional.all_reduce(gathered * 2, "sum", world)
        exchanged = functional.all_to_all_single(total, None, None, world)
        return functional.reduce_scatter_tensor(exchanged, "avg", 0, world) + 1

    backend = os.environ.get("TEST_COMPILER", "aot_eager")
    result = torch.compile(step, fullgraph=True, backend=backend)(torch.full([3], float(rank)))
    assert result.tolist() == [ranks * (ranks + 1) + 1] * 3
