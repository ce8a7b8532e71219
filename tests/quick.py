"""What `--quick` keeps: every test but the slow ones, with every value of each parameter."""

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


def quick(items):
    """The CUDA cases are a grid of their own, since without a GPU they skip and cover nothing."""
    grids = defaultdict(dict)
    for item in items:
        if not item.get_closest_marker("slow"):
            # pytest has an id for each `parametrize` and each fixture with parameters.
            ids = item.callspec._idlist if hasattr(item, "callspec") else [""]
            test = item.parent, item.originalname, backend_of(item) == "cuda"
            grids[test][item] = set(enumerate(ids))
    kept = {item for grid in grids.values() for item in covering(grid)}
    return [item for item in items if item in kept]
