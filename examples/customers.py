"""Writes the tutorial's tables of generated customers into the current folder."""

import numpy as np
import pandas as pd


def customers(size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes and edges. Usage tells churn poorly, but friends tend to leave together."""
    random = np.random.default_rng(seed)
    ids, leaves = np.char.add("u", np.arange(size).astype(str)), random.random(size) < 0.5
    nodes = {
        "id": ids,
        "usage": random.normal(60 - 10 * leaves, 10).round(1),
        "plan": random.choice(["basic", "plus", "pro"], size),
        "churn": np.where(leaves, "yes", "no"),
    }
    chance = np.where(leaves == leaves[:, None], 12, 4) / size
    source, target = np.triu(random.random((size, size)) < chance, 1).nonzero()
    return pd.DataFrame(nodes), pd.DataFrame({"source": ids[source], "target": ids[target]})


def main(size: int = 1000) -> None:
    nodes, edges = customers(size, seed=0)
    new_nodes, new_edges = customers(size, seed=1)
    tables = {
        "nodes.csv": nodes,
        "edges.csv": edges,
        "new_nodes.csv": new_nodes.drop(columns="churn"),
        "new_edges.csv": new_edges,
    }
    for name, table in tables.items():
        table.to_csv(name, index=False, mode="x")  # never over a user's own tables
        print(f"Wrote {name}")


if __name__ == "__main__":
    try:
        main()
    except FileExistsError as error:
        raise SystemExit(f"{error.filename} exists already; run this in another folder") from None
