"""Files that hold a whole graph, read by networkx, and a networkx graph as two tables."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any, TextIO
from xml.parsers import expat

import networkx as nx
import pandas as pd

from fastdiff.tables.reading import _formats as formats
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._memory import check_table_fits
from fastdiff.tables.reading._spelling import name_key
from fastdiff.tables.reading._table import TEXT, Table
from fastdiff.tables.reading._text import opened

MAX_DEPTH = 64
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# networkx lets whatever its parsers meet escape.
_UNREADABLE = (
    *(nx.NetworkXException, expat.ExpatError, SyntaxError, StopIteration, RecursionError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


def read_graph_file(name: str, content: bytes, form: str, dialect: Dialect) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):
            if form in (formats.GRAPHML, formats.GEXF):
                graph = _read_xml(content, form)
            else:
                graph = _read_lines(opened(name, content, dialect), form)
    except _UNREADABLE as error:
        raise ValueError(f"cannot read {name} as {form}: {error or 'it ends early'}") from error
    table = graph_table(name, graph, dialect)
    if form in (formats.SIF, formats.ADJLIST, formats.EDGELIST):  # which declare no direction
        table.directed = None
    return table


def graph_table(name: str, graph: nx.Graph, dialect: Dialect) -> Table:
    """The edges, with the nodes as their `nodes`. Attributes are columns."""
    ids = {node: str(node) for node in graph}
    if len(set(ids.values())) < len(ids):
        twice = Counter(ids.values()).most_common(1)[0][0]
        raise ValueError(f"{name} has two nodes that are both written {twice!r}")
    listed = list(graph.edges(data=True))
    ends = {"source": [ids[edge[0]] for edge in listed], "dest": [ids[edge[1]] for edge in listed]}
    defaults = graph.graph.get("edge_default", {})
    for key in {key for edge in listed for key in edge[2] if name_key(str(key)) == "weight"}:
        defaults = {key: 1} | defaults  # as everywhere in networkx
    edges = _table(name, ends, (edge[2] for edge in listed), defaults, dialect)
    defaults = graph.graph.get("node_default", {})
    edges.nodes = _table(name, {"id": [*ids.values()]}, graph.nodes.values(), defaults, dialect)
    edges.nodes.id, edges.directed = "id", graph.is_directed()
    edges.attributes = {str(k): v for k, v in graph.graph.items() if pd.api.types.is_scalar(v)}
    return edges


def _table(
    name: str,
    ids: dict[str, list[str]],
    attributes: Iterable[Mapping[Any, Any]],
    defaults: Mapping[Any, Any],
    dialect: Dialect,
) -> Table:
    # Nested attributes are those of a drawing.
    rows = [
        {key: value for key, value in {**defaults, **given}.items() if not isinstance(value, dict)}
        for given in attributes
    ]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    check_table_fits(name, len(rows), len(ids) + len(keys), 0)
    columns: dict[str, Any] = {key: pd.Series(cells, dtype=TEXT) for key, cells in ids.items()}
    for key in keys:
        cells = pd.Series([row.get(key) for row in rows], dtype=object)
        column = f"{key} attribute" if name_key(str(key)) in ids else str(key)
        columns[column] = cells.convert_dtypes()
    return Table.of_frame(name, pd.DataFrame(columns), dialect)


def _read_xml(content: bytes, form: str) -> nx.Graph:
    tags = _checked_tags(content)
    if form == formats.GRAPHML:
        graph = nx.read_graphml(io.BytesIO(content), force_multigraph=True)
    else:
        # networkx knows the namespaces of some versions only, which differ in nothing read here.
        usual = b"http://www.gexf.net/1.2draft"
        content = re.sub(rb'(?<=")http://(?:www\.)?gexf\.net/1\.\d(?:draft)?(?=")', usual, content)
        graph = nx.read_gexf(io.BytesIO(content))
        for node, attributes in graph.nodes.items():
            if attributes.get("label") in (node, None):  # as writers fill it in
                attributes.pop("label", None)
        for *_, attributes in graph.edges(data=True):
            attributes.pop("id", None)
    if len(graph) < tags["node"] or graph.number_of_edges() < tags["edge"]:
        raise ValueError(
            "it holds several graphs, nested graphs or repeated ids; save one flat graph"
        )
    return graph


def _checked_tags(content: bytes) -> Counter[str]:
    """How often each tag occurs, in a document that declares no entity and is not too deep."""
    parser, depth = expat.ParserCreate(), 0
    tags: Counter[str] = Counter()

    def start(tag: str, _attributes: object) -> None:
        nonlocal depth
        tags[tag] += 1
        if (depth := depth + 1) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)

    def end(_tag: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse(entity: str, *_details: object) -> None:
        raise ValueError(f"it declares the entity {entity}, and entities are never resolved")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = refuse
    parser.Parse(content, True)
    return tags


def _read_lines(file: TextIO, form: str) -> nx.Graph:
    if form == formats.GML:
        return _read_gml(file.read())
    lines = [line.strip() for line in file if line.strip() and line[0] not in "#%"]
    if form == formats.PAJEK:
        return _read_pajek(lines)
    if form == formats.EDGELIST:
        return nx.parse_edgelist(lines, comments=None, create_using=nx.MultiDiGraph)
    separator = "\t" if any("\t" in line for line in lines) else None
    graph = nx.MultiDiGraph()
    for source, *rest in (line.split(separator) for line in lines):
        graph.add_node(source)
        if form == formats.ADJLIST:
            graph.add_edges_from((source, dest) for dest in rest)
        elif len(rest) == 1:
            raise ValueError(f"{source} {rest[0]} lacks the relation between its two nodes")
        else:
            graph.add_edges_from((source, dest, {"relation": rest[0]}) for dest in rest[1:] if dest)
    return graph


def _read_gml(text: str) -> nx.Graph:
    brackets = re.findall(r"[][]", re.sub(r'"[^"]*"', "", text))
    if max(accumulate(1 if each == "[" else -1 for each in brackets), default=0) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    # Many published files repeat an edge without saying that they may.
    graph = nx.parse_gml(
        re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1), label=None
    )
    labels = {node: attributes.get("label") for node, attributes in graph.nodes.items()}
    if None in labels.values() or len(set(labels.values())) < len(labels):
        return graph
    for attributes in graph.nodes.values():
        del attributes["label"]
    return nx.relabel_nodes(graph, labels)


def _read_pajek(lines: list[str]) -> nx.Graph:
    """networkx reads the first section of edges, and would misread what follows it."""
    starts = [number for number, line in enumerate(lines) if line[0] == "*"] + [len(lines)]
    sections = [lines[start:stop] for start, stop in pairwise(starts)]
    vertices, *rest = [each for each in sections if not each[0].lower().startswith("*network")]
    rest = [section for section in rest if len(section) > 1]
    headings = {section[0].split()[0].lower() for section in rest}
    if headings - {"*edges", "*arcs", "*matrix"} or len(rest) > 1:
        raise ValueError(f"it has {', '.join(sorted(headings))}, but one section of edges is read")
    vertices[0] = f"*vertices {len(vertices) - 1}"  # those without a name need not be listed
    graph = nx.parse_pajek([*vertices, *(line for section in rest for line in section)])
    if len(graph) < len(vertices) - 1:
        raise ValueError("two of its vertices have the same name")
    for attributes in graph.nodes.values():
        for drawn in ("id", "x", "y", "shape"):
            attributes.pop(drawn, None)
    return graph
