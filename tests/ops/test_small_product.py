import pytest
import torch

from fastdiff import _native
from fastdiff.ops._kernels.small_product import small_product

pytestmark = pytest.mark.parametrize(
    "backend", [name for name in _native.cpu_backends() if name != "reference"], indirect=True
)

LAYOUTS = {
    "rows": lambda t: t,
    "columns": lambda t: t.mT.contiguous().mT,
    "padded": lambda t: torch.cat([t, t], -1)[..., : t.shape[-1]],
    "spaced": lambda t: torch.stack([t, t], -1)[..., 0],
}


def integers(shape, device, dtype):
    """Their products are exact in either type."""
    return torch.randint(-9, 10, shape).to(device, dtype)


@pytest.mark.parametrize(
    "shapes",
    [
        ((1, 1), (1, 1)),
        ((67, 1), (1, 33)),
        ((1, 67), (67, 1)),
        ((5, 0), (0, 3)),
        ((0, 4, 5), (5, 3)),
        ((65, 65), (3, 65, 130)),
        ((2, 3, 7, 300), (2, 1, 300, 17)),
        ((2, 1, 7, 9), (2, 3, 9, 17)),
        ((1, 1, 7, 9), (1, 9, 17)),
        ((300, 300), (300, 300)),
    ],
    ids=str,
)
def test_it_equals_matmul_in_every_layout(backend, dtype, shapes):
    left, right = (integers(shape, backend, dtype) for shape in shapes)
    for first in LAYOUTS.values():
        for second in LAYOUTS.values():
            assert torch.equal(small_product(first(left), second(right)), left @ right)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("depth", [0, 1, 19])
def test_it_adds_onto_a_matrix(backend, dtype, layout, depth):
    shapes = (13, depth), (depth, 21), (13, 21)
    left, right, start = (integers(shape, backend, dtype) for shape in shapes)
    onto = LAYOUTS[layout](start.clone())
    assert small_product(left, right, onto) is onto
    assert torch.equal(onto, start + left @ right)
