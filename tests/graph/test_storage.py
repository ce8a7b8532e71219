import json
import pickle
import random
import sys
from dataclasses import replace

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from fastdiff import Graph, _native, ops
from fastdiff.graph import _compact, _storage
from tests import graphs

LARGE = {
    "large-directed": graphs.directed(1100, 4000),
    "large-outgoing": replace(graphs.directed(1100, 4000), flow="target_to_source"),
    "large-undirected": graphs.undirected(1100, 2000),
    "dense": graphs.undirected(100, 2000),
    "empty": graphs.edgeless(0),
}


@pytest.fixture(autouse=True)
def compact(monkeypatch):
    monkeypatch.setattr(_compact, "_MIN_EDGES", 4000)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "graph.safetensors"
    LARGE["large-directed"].graph().save(path, x=torch.randn(1100, 2))
    return path


def outputs(graph):
    x = torch.linspace(-1, 1, 3 * graph.num_nodes).view(-1, 1, 3).requires_grad_()
    out = ops.advective_series(x, x, ops.dmp(x[:, 0], graph, 0.1, 0.9, 0.3), graph, 0.5, 2)
    return out, torch.autograd.grad(out.square().sum(), x)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", (graphs.CASES | LARGE).values(), ids=graphs.CASES | LARGE)
def test_a_loaded_graph_gives_the_same_bits(case, weighted, tmp_path):
    graph = case.graph(weight=case.weights() if weighted else None)
    expected, x = outputs(graph), torch.randn(5, 3)
    beside = {"x": x, "path": x, "t": x.T, "half": x.bfloat16(), "mask": x > 0, "one": x[0, 0]}
    graph.save(tmp_path / "graph", **beside)
    with torch.inference_mode():
        loaded, tensors = Graph.load(str(tmp_path / "graph"))
    torch.testing.assert_close(tensors, beside, rtol=0, atol=0)
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        torch.testing.assert_close(outputs(copy), expected, rtol=0, atol=0)


def test_the_file_is_as_readable_as_any_other(path):
    (other := path.with_name("other")).touch()
    assert path.stat().st_mode == other.stat().st_mode


def test_nothing_is_sorted_or_ordered_again(path, monkeypatch):
    for kernel in ("sort_entries", "locality_order"):
        monkeypatch.delattr(_native.extension, kernel)
    assert Graph.load(path)[0].prepare("sym", self_loops=True)._plain.order is not None


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of mappings")
def test_tensors_are_mapped_and_outlive_their_file(path):
    graph, tensors = Graph.load(path)
    maps = psutil.Process().memory_maps(grouped=False)
    spans = [[int(end, 16) for end in m.addr.split("-")] for m in maps if m.path == str(path)]
    for tensor in (tensors["x"], graph._edge_index, graph._plain.layout(True).columns):
        assert any(low <= tensor.data_ptr() < high for low, high in spans)
    tensors["x"].zero_()
    assert Graph.load(path)[1]["x"].any()
    graphs.ring(3).graph().save(path)
    torch.testing.assert_close(outputs(graph), outputs(LARGE["large-directed"].graph()))


def test_any_changed_or_missing_byte_is_noticed(path):
    whole, draw = path.read_bytes(), random.Random(0)
    header = len(whole[: 8 + int.from_bytes(whole[:8], "little")].rstrip())
    for place in [*range(0, header, 3), *draw.sample(range(header + 8, len(whole)), 50)]:
        changed = bytes([whole[place] ^ (1 << draw.randrange(8))])
        for content in (whole[:place], whole[:place] + changed + whole[place + 1 :]):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=path.name):
                Graph.load(path)


def at(index, value):
    return lambda tensor: tensor.flatten().index_fill(0, torch.tensor(index), value).view_as(tensor)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("edge_index", at(7, 1100), "index 1100, but num_nodes is 1100"),
        ("edge_index", lambda t: t[:, 1:].clone(), "must lie from 0 to 3999"),
        ("edge_index", None, "lacks 'edge_index'"),
        ("order", lambda t: t // 2, "repeats a node"),
        ("order", at(0, -1), "order must lie from 0 to 1099"),
        ("by_row/offsets", at(5, 4000), "must rise"),
        ("by_row/offsets", torch.Tensor.int, "1101 values of torch.int64"),
        ("by_row/offsets", None, "lacks 'by_row/offsets'"),
        ("by_column/columns", at(0, 10**9), "must lie from 0 to 1099"),
        ("by_column/columns", lambda t: t[1:], "4000 values"),
        ("num_nodes", lambda n: n + 1, "1101 values"),
        ("num_nodes", lambda n: 10**12, "at most 2147483647 nodes"),
        ("flow", lambda flow: 3, "flow must be one of"),
        ("format", lambda version: 2, "has format 2, but this fastdiff reads format 1"),
    ],
)
def test_an_edit_with_a_new_checksum_is_refused(path, name, change, message):
    header, tensors = _storage.read_header(path), load_file(path)
    del header["checksum"]
    holder, key = (header, name) if name in header else (tensors, f"graph/{name}")
    old = holder.pop(key)
    if change:
        holder[key] = change(old)
    header["checksum"] = _storage._checksum(header, tensors)
    save_file(tensors, edited := path.with_name("edited"), {"fastdiff.graph": json.dumps(header)})
    with pytest.raises(ValueError, match=message):
        Graph.load(edited)


def test_other_files_and_values_are_refused(tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "weights")
    with pytest.raises(ValueError, match="not a saved graph"):
        Graph.load(tmp_path / "weights")
    with pytest.raises(FileNotFoundError):
        Graph.load(tmp_path / "absent")
    with pytest.raises(TypeError, match=r"x must be a torch\.Tensor, got list"):
        graphs.ring(3).graph().save(tmp_path / "graph", x=[1])
    with pytest.raises(TypeError, match="x is complex"):
        graphs.ring(3).graph().save(tmp_path / "graph", x=torch.ones(3, dtype=torch.complex128))
    with pytest.raises(FileNotFoundError, match="no folder"):
        graphs.ring(3).graph().save(tmp_path / "absent" / "graph")


def test_a_single_element_of_a_strided_view_is_saved(tmp_path):
    nodes = torch.tensor([[0, 1]])[:, 1]
    Graph(torch.tensor([[0], [1]])).save(tmp_path / "graph", nodes=nodes)
    assert Graph.load(tmp_path / "graph")[1]["nodes"].tolist() == [1]
