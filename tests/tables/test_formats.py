"""One graph gives one result, in whatever format it comes."""

import gzip
import random
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from fastdiff.tables.reading import _formats
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._read import read_table
from tests.tables.samples import edges_by_name, read_tables

GRAPH = nx.relabel_nodes(nx.gnm_random_graph(20, 45, seed=1), str)
for number, node in enumerate(GRAPH):
    GRAPH.nodes[node].update(size=number * 7 % 11 / 4, kind="ab"[number % 2])
for number, edge in enumerate(GRAPH.edges):
    GRAPH.edges[edge]["weight"] = 1.5 + number % 3
NODES = pd.DataFrame([{"id": node, **own} for node, own in GRAPH.nodes.items()])
EDGES = nx.to_pandas_edgelist(GRAPH)
MATRIX = nx.to_scipy_sparse_array(GRAPH)


def fingerprint(nodes, edges):
    return read_tables(nodes, edges, target="kind")[0].fingerprint


@pytest.fixture(scope="module")
def expected():
    return fingerprint(NODES, EDGES)


def packed(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    return f"{name}.gz"


def write_pajek(graph, name):
    nx.write_pajek(nx.Graph(nx.relabel_nodes(graph, str).edges(data=True)), name)


@pytest.mark.parametrize("name", ["g.graphml", "g.gexf", "g.gml"])
def test_a_graph_file_brings_its_attributes(name, expected):
    getattr(nx, f"write_{name[2:]}")(GRAPH, name)
    Path("g.xml" if "x" in name else "g.txt").write_bytes(Path(name).read_bytes())
    for file in (name, packed(name), "g.xml" if "x" in name else "g.txt"):
        assert fingerprint(None, file) == expected
    assert fingerprint(name, None) == fingerprint(name, name) == expected


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("g.net", lambda name: write_pajek(GRAPH, name)),
        ("g.edges", lambda name: nx.write_edgelist(GRAPH, name)),
        ("g.mtx", lambda name: scipy.io.mmwrite(name, MATRIX)),
        ("g.mtx", lambda name: scipy.io.mmwrite(name, MATRIX.toarray())),
        ("g.npz", lambda name: sparse.save_npz(name, MATRIX)),
        ("g.npy", lambda name: np.save(name, MATRIX.toarray())),
        ("g.txt", lambda name: np.savetxt(name, MATRIX.toarray())),
        ("g.csv", lambda name: nx.to_pandas_adjacency(GRAPH).iloc[::-1].to_csv(name)),
        ("g.csv", lambda name: nx.to_pandas_adjacency(GRAPH).to_csv(name, index=False)),
        ("g.csv", lambda name: nx.to_pandas_adjacency(GRAPH, nonedge=np.nan).to_csv(name)),
        ("g.csv", lambda name: nx.to_pandas_adjacency(GRAPH).to_csv(name, header=False)),
        ("g.parquet", lambda name: EDGES.to_parquet(name)),
        ("g.xlsx", lambda name: EDGES.to_excel(name, index=False)),
        ("g.dat", lambda name: Path(name).write_text(EDGES.to_csv(index=False).replace(",", "::"))),
    ],
)
def test_edges_in_any_format(name, write, expected):
    write(name)
    assert fingerprint(NODES, name) == fingerprint(NODES, packed(name)) == expected


def test_objects_in_python(expected):
    assert fingerprint(GRAPH, None) == fingerprint(NODES, MATRIX) == expected
    assert fingerprint(NODES, nx.to_pandas_adjacency(GRAPH)) == expected


def test_a_folder_of_parquet_parts(expected):
    NODES.to_parquet("nodes", partition_cols=["kind"])
    Path("nodes/_SUCCESS").touch()
    assert fingerprint("nodes", EDGES) == expected
    NODES[["id"]].to_parquet("nodes/kind=a/more.parquet")
    with pytest.raises(ValueError, match="has other columns than"):
        fingerprint("nodes", EDGES)


@pytest.mark.parametrize(
    ("ids", "first"), [(range(20), "0"), (range(1, 21), "1"), ([f"n{i}" for i in range(20)], "n0")]
)
def test_the_rows_of_a_matrix_are_tied_to_the_ids(ids, first):
    scipy.io.mmwrite("g.mtx", MATRIX)
    names = dict(zip(GRAPH, map(str, ids), strict=True))
    found = edges_by_name(NODES.assign(id=ids), "g.mtx")
    assert found == {frozenset(map(names.get, edge)) for edge in GRAPH.edges}
    assert names["0"] == first


def test_nodes_and_features_without_ids_go_by_their_rows():
    features = NODES[["size"]].to_numpy()
    plain = fingerprint(NODES.rename(columns={"size": "x0"}), EDGES)
    assert fingerprint([sparse.csr_array(features), NODES[["id", "kind"]]], EDGES) == plain
    assert fingerprint(NODES.drop(columns="id"), MATRIX) == fingerprint(NODES, EDGES)
    with pytest.raises(ValueError, match="a matrix of 20 nodes, but the nodes table has 19 rows"):
        fingerprint(NODES.drop(columns="id")[1:], MATRIX)


def test_lists_of_neighbours():
    Path("g.adjlist").write_text("\n".join(nx.generate_adjlist(GRAPH)))
    Path("g.sif").write_text("a pp b c\nd\nc pd a2\n")
    assert edges_by_name(None, "g.adjlist") == set(map(frozenset, GRAPH.edges))
    assert edges_by_name(None, "g.sif") == {frozenset(p) for p in ("ab", "ac", ["c", "a2"])}
    with pytest.raises(ValueError, match=r"rename it to end in \.adjlist"):
        edges_by_name(None, Path("g.adjlist").rename("g.txt"))


def test_an_sd_file_has_a_row_for_each_record():
    chem = pytest.importorskip("rdkit.Chem")
    blocks = [chem.MolToMolBlock(chem.MolFromSmiles(s)) for s in ("C[C@H](N)O", "CCN", "CF")]
    blocks[1] = blocks[1].replace("V2000\n", "V2000\nbroken\n")
    Path("m.sdf").write_text("".join(f"m{i}{b}> <y>\n0{i}\n\n$$$$\n" for i, b in enumerate(blocks)))
    table = read_table(packed("m.sdf"), "molecules", [], Dialect())
    rows = [["C[C@H](N)O", "m0", "00"], ["", "m1", ""], ["CF", "m2", "02"]]
    assert (table.frame.to_numpy().tolist(), list(table.problems)) == (rows, [1])


GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
ONE_GRAPH = '<graph><node id="{0}"/><edge source="{0}" target="{0}"/></graph>'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.graphml", '<!DOCTYPE g [<!ENTITY a "b">]>' + GRAPHML, "declares the entity a"),
        ("g.gexf", '<!DOCTYPE g [<!ENTITY a SYSTEM "a.txt">]><gexf/>', "declares the entity a"),
        ("g.graphml", GRAPHML.format("<a>" * 100), "more than 64 levels"),
        ("g.gml", "graph [" + "a [" * 100, "more than 64 levels"),
        ("g.graphml", GRAPHML.format("".join(map(ONE_GRAPH.format, "ab"))), "several graphs"),
        ("g.net", "*Vertices 2\n*Arcs\n1 2\n*Edges\n2 1\n", "one section of edges"),
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n9 9 999999999\n", "too short"),
        ("g.txt", '{"nodes": [], "links": []}', "which is JSON"),
        ("g.csv", "digraph g {\na -> b\n}", "which is Graphviz DOT"),
        ("g.pkl", "x", "which is a pickle"),
        ("g.tar.gz", "x", "which is an archive"),
        ("g.csv", "0,0,1,0,0,0\n" * 9, "looks like an adjacency matrix"),
        ("g.sdf", "x", "pass it as --molecules"),
    ],
    ids=lambda value: value[:12],
)
def test_a_refusal_names_the_cause(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(ValueError, match=message):
        read_table(name, "edges", [], Dialect())


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "cp1252"])
def test_any_text_comes_back_as_it_was_saved(codec):
    generator = random.Random(0)
    for _ in range(20):
        cells = ["".join(generator.choices("ab=(é€µü©±§1", k=9)) + "é" for _ in range(4)]
        Path("t.csv").write_text("{},{}\n{},{}\n".format(*cells), codec)
        table = read_table("t.csv", "nodes", [], Dialect())
        assert [*table.columns, *table.frame.iloc[0]] == cells


def test_a_large_graph_file_is_refused_unparsed(monkeypatch):
    nx.write_gml(GRAPH, "g.gml")
    monkeypatch.setattr(_formats, "MAX_GRAPH_FILE_BYTES", 1000)
    monkeypatch.delattr(nx, "parse_gml")
    with pytest.raises(ValueError, match="but a GML file may hold"):
        read_table(packed("g.gml"), "edges", [], Dialect())


@pytest.mark.parametrize(
    "name", ["g.csv", "g.txt", "g.gml", "g.net", "g.graphml", "g.mtx", "g.sif"]
)
def test_a_damaged_file_is_read_or_refused(name):
    {
        "g.csv": lambda: EDGES.to_csv(name, index=False),
        "g.txt": lambda: EDGES.to_csv(name, index=False, header=False, sep=" "),
        "g.gml": lambda: nx.write_gml(GRAPH, name),
        "g.net": lambda: write_pajek(GRAPH, name),
        "g.graphml": lambda: nx.write_graphml(GRAPH, name),
        "g.mtx": lambda: scipy.io.mmwrite(name, MATRIX),
        "g.sif": lambda: EDGES[["source", "weight", "target"]].to_csv(name, sep="\t", index=False),
    }[name]()
    whole, generator = Path(name).read_bytes(), random.Random(0)
    for _ in range(15):
        content = bytearray(whole)
        for _ in range(3):
            at = generator.randrange(min(len(content), generator.choice([40, 4000])))
            content[at : at + generator.randrange(9)] = generator.choice(
                [b"", b"\n", b'"', b",", b";", b"\0", b"\xff", b"[", b"*", b" ", b"-9", b"::"]
            )
        Path(name).write_bytes(content)
        try:
            assert len(edges_by_name(None, name)) <= len(EDGES) + 3
        except ValueError as error:
            assert name in str(error)
