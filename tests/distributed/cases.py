"""Models on small data, with a step that any process group, or one process, can take."""

from functools import cache, partial

import safetensors.torch
import torch
from torch_geometric.data import Batch, Data

from fastdiff.datasets import Dataset, Split
from fastdiff.distributed._partition import Partition
from fastdiff.distributed._replicas import Replicas
from fastdiff.distributed._shards import Shards, assemble, is_splittable
from fastdiff.models import MODELS, SPLITTABLE, _assembly
from fastdiff.nn import ADiTConv, remember_attention
from fastdiff.ops import _factoring
from fastdiff.training import Task
from tests.emulator.backend import emulated

NODES, FEATURES = 90, 6
NORMED = {"heads": 2, "residual": True, "batch_norm": True, "num_layers": 2}
MAIN = {
    "series": ("adit-series", NORMED | {"order": 3}),
    "inverse": ("adit-inverse", NORMED),
    "hidnet": ("hidnet", {"dropout": 0.0, "steps": 4, "bias": True}),
}
VARIANTS = {
    "series-first-order": ("adit-series", {"heads": 2}),
    "series-unfused": ("adit-series", {"hidden_channels": 8, "order": 2, "norm": "sym"}),
    "series-without-attention": ("adit-series", {"diffusion": False}),
    "inverse-unnormalized": ("adit-inverse", {"norm": None, "beta": 0.05}),
    "two-hop-inverse": ("adit-two-hop", {"solver": "inverse"}),
    "hidnet-g3": ("hidnet", {"dropout": 0.0, "steps": 3, "flux": "g3"}),
    "hidnet-g4": ("hidnet", {"dropout": 0.0, "steps": 3, "flux": "g4"}),
    "hidnet-steady": ("hidnet", {"dropout": 0.0, "steps": None, "alpha": 0.5, "beta": 0.5}),
    "hidnet-learned": ("hidnet-learned", {"dropout": 0.0, "steps": 2}),
    "nonlinear": ("adit-nonlinear", {"heads": 2}),
    "blocks": ("adit-series", {"blocks": 2, "directions": "both", "block_norm": "sym"}),
    "dgc": ("dgc", {"steps": 8}),
}
OTHERS = {name: (name, {}) for name in SPLITTABLE if not name.startswith(("adit", "hid", "dgc"))}
ON_MANY = {name: (name, {}) for name in MODELS if name in ("gat", "graphtrans", "graphgps")}
# The largest row sum is too much for the series of M^-1, while the eigenvalues are small.
BY_GMRES = {"gmres": ("adit-inverse", {"hidden_channels": 4, "norm": None, "beta": 0.15})}
SETTINGS = MAIN | VARIANTS | OTHERS | ON_MANY | BY_GMRES

ONE_GRAPH = ("undirected", "directed", "reversed", "island", "untrained", "lone-node")
_ON_ANY_NUMBER = [
    *((data, model, "float32") for data in ONE_GRAPH for model in MAIN),
    ("graphs", "series", "float32"),
]
CASES = {
    2: [
        *_ON_ANY_NUMBER,
        *(("undirected", model, "float64") for model in MAIN | VARIANTS),
        *(("directed", model, "float64") for model in OTHERS),
        *(("pairs", model, "float64") for model in MAIN | ON_MANY),
        ("hub", "gmres", "float64"),
    ],
    3: [
        *_ON_ANY_NUMBER,
        *(("directed", model, "float64") for model in MAIN | VARIANTS),
        *((data, "series", "float64") for data in ("binary", "multilabel", "regression", "links")),
        *(("graphs", model, "float64") for model in MAIN | ON_MANY),
        ("reversed", "hidnet-g4", "float64"),
    ],
}


def _graph(nodes, edges, generator, dtype):
    return Data(
        x=torch.randn(nodes, FEATURES, generator=generator).to(dtype),
        edge_index=torch.randint(nodes, (2, edges), generator=generator),
        edge_weight=torch.rand(edges, generator=generator) + 0.5,
    )


def _gappy(y, generator):
    return y.masked_fill(torch.rand(y.shape, generator=generator) < 0.3, torch.nan)


def one_graph(name, dtype):
    """With duplicate edges, loops and an isolated node. The last third is a component."""
    generator = torch.Generator().manual_seed(0)
    data = _graph(NODES, 500, generator, dtype)
    ends, third = data.edge_index, 2 * NODES // 3
    kept = (ends != 7).all(0) & ((ends[0] < third) == (ends[1] < third))
    data.edge_index, data.edge_weight = ends[:, kept], data.edge_weight[kept]
    if name == "undirected":
        data.edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], 1)
        data.edge_weight = None
    if name == "hub":
        data.edge_weight = torch.where(data.edge_index[1] == 1, 20, data.edge_weight / 20)
    objective = name if name in ("binary", "multilabel", "regression") else "classification"
    data.y = torch.randint(2 if name == "binary" else 3, (NODES,), generator=generator)
    data.y[0] = 1 if name == "binary" else 3  # a class that only one process sees
    if name in ("multilabel", "regression"):
        data.y = _gappy(torch.randint(2, (NODES, 3), generator=generator).to(dtype), generator)
    parts = torch.arange(NODES).view(-1, 3).T
    if name == "links":
        pairs = torch.randint(NODES, (3, 2, 40), generator=generator)
        train, valid, test = (Split(data, ends, ends.sum(0) % 2) for ends in pairs)
        return Dataset(train, valid, {"test": test}, "edge-binary")
    flow = "target_to_source" if name == "reversed" else "source_to_target"
    return Dataset.transductive(data, *parts, task=f"node-{objective}", flow=flow)


def owners(name, parts):
    """None leaves it to the partitioner."""
    nodes, last = torch.arange(NODES), parts - 1
    if name == "island":  # the last process has no boundary
        return torch.where(nodes >= 2 * NODES // 3, last, nodes % last)
    if name == "untrained":  # the first has neither training nor test nodes
        return torch.where(nodes % 3 == 1, 0, 1 + nodes % 2 % last)
    if name == "lone-node":
        return torch.where(nodes == 5, last, nodes % last)
    return None if name == "undirected" else nodes // 2 % parts


def many_graphs(name, dtype):
    """Validation has fewer graphs than there are processes."""
    generator = torch.Generator().manual_seed(0)

    def split(count):
        graphs = [_graph(3 + 2 * i, 6 + 5 * i, generator, dtype) for i in range(count)]
        data = Batch.from_data_list(graphs)
        if name == "pairs":
            return Split(data, data.edge_index, (data.edge_weight > 1).long())
        data.edge_attr = torch.randn(data.num_edges, 2, generator=generator).to(dtype)
        return Split(data, None, _gappy(torch.randn(count, 4, generator=generator), generator))

    task = "edge-binary" if name == "pairs" else "graph-regression"
    return Dataset(split(8), split(1), {"test": split(5)}, task=task)


@cache
def task_of(world, name, dtype):
    dataset = (many_graphs if name in ("graphs", "pairs") else one_graph)(name, dtype)
    if is_splittable(dataset) and world.size > 1:
        each = 2 if name == "links" else 1
        parts = each * world.size
        shards = Shards(dataset, parts, partial(Partition.of, owners=owners(name, parts)))
        own = [safetensors.torch.load(shards.content(each * world.rank + i)) for i in range(each)]
        dataset = assemble(shards.manifest, own, world)
    return Task(dataset, torch.device("cpu"), world)


def build(task, name, arguments, dtype=torch.float32):
    torch.manual_seed(0)
    arguments = task.dimensions | {"hidden_channels": 16} | arguments
    return _assembly.assemble(name, **arguments).to(dtype)


def step(world, data, setting, dtype):
    dtype = getattr(torch, dtype)
    task = task_of(world, data, dtype)
    model = build(task, *SETTINGS[setting], dtype)
    replicas, (batch,) = Replicas(model, task.loss, world), task.batches()
    (loss := replicas.loss(batch)).backward()
    with torch.no_grad():
        valid_loss, predictions = task.validate(model.eval())
        return {
            "loss": loss.detach(),
            "gradients": {name: weight.grad for name, weight in model.named_parameters()},
            "buffers": dict(model.named_buffers()),
            "validation": (float(valid_loss), task.score(predictions)),
            "scores": task.evaluate(model) if setting == "series" else {},
        }


def on_unlike_processors(world, cases):
    """The first process would factor a series differently, as one that rounds differently can."""
    if world.rank == 0:
        _factoring._MAX_TAIL = 1e-4
    return {case: step(world, *case) for case in cases}


def on_emulated_gpu(world, cases):
    with emulated():
        return {case: step(world, *case) for case in cases}


@torch.no_grad()
def layers_sums(world):
    """Column sums of the outputs of layers in which all processes must take the same branch."""
    ((batch, _),) = task_of(world, "directed", torch.float32).batches()
    x, graph = batch.x.repeat(1, 3), batch.graph
    torch.manual_seed(0)
    forms = {"form": "ham"}, {"form": "molecule", "gamma": 0.3}, {"solver": "inverse", "gamma": 0.3}
    plain, *others = (ADiTConv(3 * FEATURES, order=2, **options) for options in ({}, *forms))
    outputs = [conv(x, graph) for conv in others]
    outputs.append(plain(x + 100, graph) / 100)
    remember_attention(plain, x, graph)
    outputs.append(plain.eval()(x.flip(1), graph))
    # One node's query is zero, which only its owner sees.
    x[x[:, 0] == world.all_gather(x[:, 0].max()).max()] = torch.eye(3 * FEATURES)[0]
    for conv in others:
        conv.lin_query.bias.copy_(-conv.lin_query.weight[:, 0])
        outputs.append(conv(x, graph))
    return world.total(torch.stack(outputs).sum(1))


def run_all_cases(world):
    """Every case's step, and what else the tests ask about."""
    found = {case: step(world, *case) for case in CASES[world.size]}
    for name in ("island", "untrained"):
        ((batch, y),) = task_of(world, name, torch.float32).batches()
        found[name] = {"borrowed": batch.graph._halo.borrowed, "training nodes": len(y)}
    found["layers"] = layers_sums(world)
    task = task_of(world, "directed", torch.float32)
    for name in MODELS.keys() - SPLITTABLE:
        try:
            found[name] = float(task.loss(build(task, name, {}), *task.batches()).detach())
        except ValueError as error:
            found[name] = str(error)

    batches = task_of(world, "graphs", torch.float32).batches(world.size)
    found["graphs by step"] = [batch.rows.tolist() for batch, _ in batches]

    draws = Replicas(torch.nn.Linear(1, 1), lambda *_: torch.rand(()), world)
    before, found["draws"] = torch.get_rng_state(), []
    for epoch in (1, 2, 1):
        draws.start_epoch(0, epoch)
        with torch.no_grad():
            found["draws"].append([float(draws.loss(None)) for _ in range(2)])
    found["generator is untouched"] = torch.equal(before, torch.get_rng_state())
    return found
