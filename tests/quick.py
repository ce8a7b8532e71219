"""What `--quick` keeps: every value of each parameter, and only a few cases of a slow test."""

import random
from collections import defaultdict


def covering(cases):
    """Few of `cases`, which map a key to its set of values, that have every value between them."""
    left = list(cases)
    random.Random(0).shuffle(left)  # so that the first value of a parameter is not favoured
    missing, kept = set().union(*cases.values()), []
    while missing:
        kept.append(max(left, key=lambda key: len(cases[key] & missing)))
        missing -= cases[kept[-1]]
    return kept


def backend_of(item):
    return item.callspec.params.get("backend", "") if hasattr(item, "callspec") else ""


def allowed(item):
    """How many cases of this test may run, or None for any number."""
    slow = item.get_closest_marker("slow")
    return slow and slow.kwargs.get("keep", 0)


def quick(items):
    """The CUDA cases are a grid of their own, since without a GPU they skip and cover nothing."""
    grids = defaultdict(dict)
    for item in items:
        # pytest has an id for each `parametrize` and each fixture with parameters.
        ids = item.callspec._idlist if hasattr(item, "callspec") else [""]
        grid = item.parent, item.originalname, backend_of(item) == "cuda", allowed(item)
        grids[grid][item] = set(enumerate(ids))
    kept = {item for (*_, most), cases in grids.items() for item in covering(cases)[:most]}
    return [item for item in items if item in kept]
