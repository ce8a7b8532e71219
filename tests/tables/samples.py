"""Small generated tables."""

import numpy as np
import pandas as pd

from fastdiff.tables import TableReader
from fastdiff.tables._report import Report
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._graph_input import ReadHints, read_graph
from fastdiff.tables.reading._network import Network
from fastdiff.tables.reading._roles import Roles
from fastdiff.training import Reporter

QUICK = {"baselines": False, "quiet": True, "device": "cpu"}
# The default, a blend of several models, takes five times as long.
ONE_NETWORK = QUICK | {"model": "adit-series"}
SILENT = Report(lambda label, text: None)


def communities(size, within, between, seed=0, count=2):
    """Each node's community, and the edges between the ids u0, u1, ..."""
    random = np.random.default_rng(seed)
    community = random.integers(count, size=size)
    chance = np.where(community == community[:, None], within, between)
    source, dest = np.triu(random.random((size, size)) < chance, 1).nonzero()
    return community, pd.DataFrame({"source": ids(source), "dest": ids(dest)})


def ids(numbers):
    return [f"u{number}" for number in numbers]


def customers(size=200, seed=0):
    """`usage` tells churn poorly, but well when it is averaged over a customer's friends."""
    churns, edges = communities(size, 16 / size, 1 / size, seed)
    random = np.random.default_rng(seed + 100)
    nodes = pd.DataFrame(
        {
            "id": ids(range(size)),
            "usage": (50 + 10 * churns + 10 * random.normal(size=size)).round(2),
            "plan": random.choice(["basic", "plus", "pro"], size),
            "email": [f"person{number}@example.com" for number in range(size)],
            "churn": np.where(churns, "yes", "no"),
        }
    )
    return nodes, edges


def write_customers(size=200, seed=0):
    nodes, edges = customers(size, seed)
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)


def assay():
    """90 molecules on 10 scaffolds. logS falls with the chain's length; alcohols are active."""
    rings = [f"C1{'C' * size}1" for size in range(2, 8)]
    rings += ["c1ccccc1", "c1ccncc1", "c1ccsc1", "C1CCOC1"]
    rows = [
        (end + "C" * length + ring, -300.0 - 50 * length, int(end == "O"))
        for ring in rings
        for length in (1, 4, 7)
        for end in ("O", "N", "Cl")
    ]
    return pd.DataFrame(rows, columns=["structure", "logS", "active"])


def read_tables(nodes, edges, **options):
    """What training would start from, and the summary that it would print."""
    report = Reporter(quiet=True)
    dataset = TableReader(nodes, edges, None, options).read(0, Report(report.say))
    return dataset, "\n".join(report.lines)


def shuffled(frame):
    return frame.sample(frac=1, random_state=1).iloc[:, ::-1]


def edges_by_name(nodes, edges, **roles):
    """The undirected edges that are read, each as the set of its ends' ids."""
    nodes, edges, roles = read_graph(nodes, edges, ReadHints(Dialect(), Roles(**roles)))
    network = Network(nodes, edges, roles, directed=False, keep_unlisted=False)
    return {frozenset(network.names[pair]) for pair in network.links.T}
