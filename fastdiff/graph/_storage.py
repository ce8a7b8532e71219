"""A prepared graph and tensors beside it, as one safetensors file that is read by mapping it.

The kernels trust a graph's indices, and a checksum can be recomputed after an edit. So reading
checks both: the checksum, and that every index is in range.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fastdiff._atomic import replacing
from fastdiff.graph._caching import cacheable
from fastdiff.graph._compact import CompactPattern
from fastdiff.graph._pattern import Layout, Pattern
from fastdiff.graph._tensors import Tensors
from fastdiff.graph._validation import check_tensor

G = TypeVar("G")

FORMAT = 1
_KEY = "fastdiff.graph"  # of the header, in the file's metadata
_OWN, _BESIDE = "graph/", "tensors/"
_DIRECTIONS = ("by_row", "by_column")


def write(
    path: Path,
    graph: Tensors,
    pattern: Pattern,
    flow: str,
    beside: Mapping[str, Tensor],
    notes: Any,
) -> None:
    for name, tensor in beside.items():
        check_tensor("Graph.save", name, tensor)
        if tensor.is_complex():
            raise TypeError(f"Graph.save: {name} is complex; save torch.view_as_real({name})")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    named = {_OWN + name: tensor for name, tensor in _parts(graph, pattern).items()}
    named |= {_BESIDE + name: tensor for name, tensor in beside.items()}
    tensors, storages = {}, set()
    for name, tensor in named.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if storage in storages else tensor  # as safetensors demands
        storages.add(storage)
    header = {"format": FORMAT, "num_nodes": len(graph.nodes), "flow": flow, "notes": notes}
    header["checksum"] = _checksum(header, tensors)
    try:
        with replacing(path) as scratch:
            scratch.touch()
            usual_mode = scratch.stat().st_mode  # safetensors would let only the owner read
            save_file(tensors, scratch, {_KEY: json.dumps(header)})
            scratch.chmod(usual_mode)
    except SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from error


def _parts(graph: Tensors, pattern: Pattern) -> dict[str, Tensor]:
    edge_index, _, edge_weight, batch = graph
    pattern.reorder()
    parts = {"edge_index": edge_index, "edge_weight": edge_weight, "batch": batch}
    parts["order"] = pattern.order.nodes if pattern.order else None
    if isinstance(pattern, CompactPattern):
        for name, layout in zip(_DIRECTIONS, pattern.layouts(), strict=False):
            parts |= {f"{name}/offsets": layout.offsets, f"{name}/columns": layout.columns}
    return {name: tensor for name, tensor in parts.items() if tensor is not None}


def read_header(path: Path) -> dict[str, Any]:
    """The file's header. The tensors are not read, so nothing is verified."""
    with _open(path) as file:
        return _header(path, file)


def read(
    path: Path, make: Callable[..., G], pattern_of: Callable[[G], Pattern]
) -> tuple[G, dict[str, Tensor]]:
    with _open(path) as file, cacheable():
        header = _header(path, file)
        try:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header.pop("checksum") != _checksum(header, tensors):
                raise ValueError("its checksum does not match its contents")
            own = _under(_OWN, tensors)
            arguments = own.get("edge_weight"), own.get("batch"), header["flow"]
            graph = make(own["edge_index"], header["num_nodes"], *arguments)
            _restore(pattern_of(graph), own)
        except KeyError as error:
            raise _damaged(path, f"it lacks {error}") from error
        except (ValueError, TypeError, RuntimeError, SafetensorError) as error:
            raise _damaged(path, error) from error
    return graph, _under(_BESIDE, tensors)


def _open(path: Path) -> Any:
    path.open("rb").close()  # raises the usual OSError for a missing or forbidden file
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise ValueError(f"{path} is not a saved graph, or is incomplete ({error})") from error


def _header(path: Path, file: Any) -> dict[str, Any]:
    if _KEY not in (metadata := file.metadata() or {}):
        raise ValueError(f"{path} is not a saved graph: it holds other tensors")
    try:
        header = json.loads(metadata[_KEY])
        version = header["format"]
    except (ValueError, TypeError, KeyError) as error:
        raise _damaged(path, "its header is unreadable") from error
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, but this fastdiff reads format {FORMAT}")
    return header


def _restore(pattern: Pattern, own: dict[str, Tensor]) -> None:
    """Without the CPU kernels, the order and the layouts have no use."""
    nodes, edges = pattern.shape[0], own["edge_index"].shape[1]
    assert pattern.locality is not None
    order = None
    if "order" in own:
        order = _indices(own, "order", torch.int32, nodes, below=nodes)
        if not order.bincount(minlength=nodes).all():
            raise ValueError("order repeats a node")
        if pattern.locality.is_pending:
            pattern.locality.adopt(order)
    layouts = []
    for name in _DIRECTIONS[: sum(f"{name}/offsets" in own for name in _DIRECTIONS)]:
        offsets = _indices(own, f"{name}/offsets", torch.int64, nodes + 1, below=edges + 1)
        if offsets[0] != 0 or offsets[-1] != edges or (offsets.diff() < 0).any():
            raise ValueError(f"{name}/offsets must rise from 0 to {edges}")
        columns = _indices(own, f"{name}/columns", torch.int32, edges, below=nodes)
        layouts.append(Layout(offsets, columns, order))
    if layouts and isinstance(pattern, CompactPattern) and (order is None or pattern.order):
        pattern.restore(layouts)


def _indices(
    own: dict[str, Tensor], name: str, dtype: torch.dtype, size: int, below: int
) -> Tensor:
    tensor = own[name]
    if tensor.dtype != dtype or tensor.shape != (size,):
        raise ValueError(f"{name} must be {size} values of {dtype}")
    low, high = tensor.aminmax() if size else (0, -1)
    if low < 0 or high >= below:
        raise ValueError(f"{name} must lie from 0 to {below - 1}")
    return tensor


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    forms = {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()}
    checksum = zlib.crc32(json.dumps([header, forms], sort_keys=True).encode())
    for name in sorted(name for name in tensors if tensors[name].numel()):
        flat = tensors[name].as_strided((tensors[name].numel(),), (1,))  # even of one element
        checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def _damaged(path: Path, reason: object) -> ValueError:
    return ValueError(f"{path} is damaged or was edited ({reason}); save it again")
