"""A nodes table and an edges table, split and encoded for training."""

from dataclasses import replace

import numpy as np

from fastdiff.datasets import Dataset, Split
from fastdiff.tables._columns import report_features, why_unused
from fastdiff.tables._drift import Profile, profile_features, profile_graph, report_clipped
from fastdiff.tables._encoding import EDGE, GRAPH, LINK, NODE, Encoding, as_dataset
from fastdiff.tables._features import Encoder
from fastdiff.tables._graph_tables import check_dangling, report_network
from fastdiff.tables._label_memory import attach, remember, remember_with_features
from fastdiff.tables._options import Options
from fastdiff.tables._pair_inputs import signals_for
from fastdiff.tables._random_pairs import AgainstRandomPairs
from fastdiff.tables._report import Report
from fastdiff.tables._split_graphs import SplitGraphs, node_features
from fastdiff.tables._split_plan import report_single_classes, split_table
from fastdiff.tables._splitter import MakeSplitter, Splitter
from fastdiff.tables._targets import fit_targets
from fastdiff.tables._training_tables import Columns, TrainingTables
from fastdiff.tables.reading._split_columns import PARTS, TRAIN

_HELD_OUT = 0.15
_ENOUGH_GRAPHS = 5  # to hold some out by default


def graph_dataset(
    tables: TrainingTables,
    options: Options,
    seed: int,
    report: Report,
    make_splitter: MakeSplitter = Splitter,
) -> Dataset:
    graphs = split_graph(tables, options, seed, report, make_splitter)
    encoding = fit_encoding(tables, graphs, graphs.subgraphs[TRAIN].nodes, report)
    hides_reverse = tables.network.directed and tables.level in (EDGE, LINK)
    signals = signals_for(tables.network.links.shape[1]) if tables.level == LINK else 0
    encoding = replace(encoding, hides_reverse=hides_reverse, signals=signals)
    is_one_graph = not (tables.times or graphs.by_graph)  # for training, validation and test
    attaches_labels = tables.level == NODE and is_one_graph and not encoding.uses_labels
    return assemble_dataset(tables, graphs, encoding, seed, report, attaches_labels=attaches_labels)


def split_graph(
    tables: TrainingTables,
    options: Options,
    seed: int,
    report: Report,
    make_splitter: MakeSplitter = Splitter,
) -> SplitGraphs:
    network, roles, plan = tables.network, tables.network.roles, tables.plan
    report_network(report, network, dated=tables.node_time is not None)
    if not options.skip_invalid:
        check_dangling(network, ", or pass --skip-invalid to drop those edges", may_be_part=False)
    y = tables.labels(report)
    parts = _split(tables, y, make_splitter(~np.isnan(y).all(1), _HELD_OUT, seed), report)
    plan.report(report, parts, ~np.isnan(y).all(1))
    if tables.level != LINK:
        report_single_classes(report, tables.targets, y, parts)
    by_graph = tables.level == GRAPH or (plan.method == "group" and plan.column == roles.graph)
    split_graphs = SplitGraphs(network, tables.level, parts, y, tables.times, plan.cuts, by_graph)
    if tables.times and network.usable.any() and not split_graphs.subgraphs[TRAIN].rows.any():
        raise ValueError(
            f"by {plan.column}, no edge is early enough for training; name the edges' times with "
            "--edge-time-column, or --ignore a column that holds none"
        )
    return split_graphs


def assemble_dataset(
    tables: TrainingTables,
    split_graphs: SplitGraphs,
    encoding: Encoding,
    seed: int,
    report: Report,
    *,
    attaches_labels: bool = False,
) -> Dataset:
    network, roles = tables.network, tables.network.roles
    y, parts = split_graphs.y, split_graphs.parts
    x = node_features(network, encoding.node_features, tables.of_nodes.values)
    if attaches_labels:
        memory = remember_with_features(split_graphs.subgraphs[TRAIN], x, y, parts == TRAIN)
        encoding = replace(encoding, memory=memory)
    edge_x = encoding.edge_features.encode(tables.of_edges.values, len(network.edges))
    graphs = [(g.nodes, g.edge_index, g.weights) for g in dict.fromkeys(split_graphs.subgraphs)]
    content = [x, edge_x, y, parts, network.batch, *(a for g in graphs for a in g)]
    shown = [roles.id] if tables.units.table is network.nodes else [roles.source, roles.dest]
    split = split_table(tables.units, parts, [tables.units.table.find(roles.graph or ""), *shown])
    views = split_graphs.views(encoding, x, edge_x, seed)
    if attaches_labels:
        attach(views["train"][0].data, encoding.memory, network, x)
    dataset = as_dataset(encoding, views, split, content)
    if tables.level != LINK:
        return dataset
    _report_sample(report, views, parts)
    pasts = split_graphs.subgraphs if tables.times else None
    return replace(dataset, against_random=AgainstRandomPairs(network, parts, x, encoding, pasts))


def _report_sample(report: Report, views: dict[str, list[Split]], parts: np.ndarray) -> None:
    scored = [sum(int(view.y.sum()) for view in views[name]) for name in PARTS]
    totals = [int((parts == part).sum()) for part in range(len(PARTS))]
    if scored != totals:
        sizes = (f"{a:,} of {b:,} {name}" for a, b, name in zip(scored, totals, PARTS, strict=True))
        report.say("sample", f"only some of the links are scored: {', '.join(sizes)}")


def fit_encoding(
    tables: TrainingTables, split_graphs: SplitGraphs, nodes: np.ndarray, report: Report
) -> Encoding:
    """Every statistic comes from the units, the `nodes` or the graph of training."""
    network, level, graph = tables.network, tables.level, split_graphs.subgraphs[TRAIN]
    y, trained, as_given = split_graphs.y, split_graphs.parts == TRAIN, tables.as_given
    node_rows = np.append(nodes, False)[network.node_of_row]
    of_nodes, node_profile = _fit_features(tables.of_nodes, node_rows, "features", report, as_given)
    edge_rows = tables.units.rows(trained, False) if level == EDGE else graph.rows
    of_edges, edge_profile = _fit_features(tables.of_edges, edge_rows, "of edges", report, as_given)

    reasons = why_unused(of_nodes, tables.of_nodes.values, tables.of_nodes.left_out)
    reasons |= why_unused(of_edges, tables.of_edges.values, tables.of_edges.left_out)
    tables.choice.require_used([of_nodes, of_edges], reasons)

    is_bare = not (of_nodes.columns or (of_edges.columns and level == EDGE))
    uses_labels = is_bare and level != LINK and not split_graphs.by_graph
    if is_bare:
        labels = " and from the training labels" if uses_labels else ""
        none = "none of the nodes" if of_edges.columns else "none"
        report.say("features", f"{none}: learning from the structure{labels}")
    targets = tables.targets if level == LINK else fit_targets(tables.targets, y[trained])
    weights = graph.weights if graph.weights is not None and graph.weights.any() else np.ones(1)
    return Encoding(
        level,
        targets,
        network.roles,
        directed=network.directed,
        node_features=of_nodes,
        edge_features=of_edges,
        keep_unlisted=not tables.of_nodes.values,
        uses_labels=uses_labels,
        typical_size=float(np.log1p(graph.degrees).mean()),
        typical_nodes=float(np.log(graph.sizes).mean()) if level == GRAPH else 0.0,
        typical_weight=1.0 if as_given else float(weights.mean()),
        as_given=as_given,
        profile={"graph": profile_graph(graph), "nodes": node_profile, "edges": edge_profile},
        memory=remember(graph, y, trained) if uses_labels and level == NODE else {},
    )


def _fit_features(
    columns: Columns, rows: np.ndarray, label: str, report: Report, as_given: bool
) -> tuple[Encoder, Profile]:
    encoder = Encoder.as_given(columns.values) if as_given else Encoder.fit(columns.values, rows)
    report_features(report, label, encoder, columns.values, columns.left_out)
    report_clipped(report, encoder, columns.values)
    return encoder, profile_features(encoder, columns.values, rows)


def _split(tables: TrainingTables, y: np.ndarray, splitter: Splitter, report: Report) -> np.ndarray:
    """By default whole graphs are held out if there are enough, and else rows at random."""
    network, plan, level = tables.network, tables.plan, tables.level
    labelled = splitter.labelled
    if plan.method == "scaffold":
        raise ValueError("--split scaffold is for --molecules")
    if level == LINK and plan.method == "group" and plan.column in (None, network.roles.graph):
        raise ValueError("a held-out graph has no edge to predict links from; use --split random")
    original = np.arange(len(y))
    if level in (EDGE, LINK):
        original = network.pair_of_link if level == LINK else network.pair_of_row
    if plan.column:
        return plan.apply(splitter, tables.units, original)
    if plan.method in (None, "group") and network.batch is not None and level in (NODE, EDGE):
        graphs = network.batch if level == NODE else network.batch[network.ends[0]]
        count = len(np.unique(graphs[labelled]))
        is_uniform = count >= len(PARTS) and tables.graphs_give_labels_away(y, graphs)
        if is_uniform and not plan.method:
            reason = "a target is nearly constant within each; --split random overrules that"
            report.say("checks", f"whole graphs are held out, as {reason}")
        has_features = tables.of_nodes.values or tables.of_edges.values
        if plan.method or is_uniform or (count >= _ENOUGH_GRAPHS and has_features):
            plan.method, plan.column = "group", network.roles.graph
            return splitter.by_group(graphs, "graphs")
    plan.method = "random"
    if level in (EDGE, LINK):
        return splitter.with_copies_together(original)
    is_classified = len(tables.targets) == 1 and tables.targets[0].classes
    return splitter.stratified(y[:, 0]) if is_classified else splitter.at_random()
