"""Which columns are ids and ends, how several files fit together, and kinds of node."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.tables.samples import customers, edges_by_name, read_tables

NODES, EDGES = customers(40)
NODES = NODES.drop(columns="email")
PAIRS = set(map(frozenset, EDGES.to_numpy()))


def fingerprint(nodes, edges, **options):
    return read_tables(nodes, edges, **{"target": "churn"} | options)[0].fingerprint


def saved(frame, name, **how):
    frame.to_csv(name, index=False, **how)
    return name


@pytest.mark.parametrize(
    "names",
    [
        (":START_ID(Person)", ":END_ID(Person)"),
        ("src_id", "dst_id"),
        ("Source", "Target"),
        ("head", "tail"),
        ("subject", "object"),
        ("x_id", "y_id"),
        ("~from", "~to"),
    ],
)
def test_ends_are_found_by_name_wherever_they_stand(names):
    edges = pd.DataFrame({names[1]: EDGES["dest"], "relation": "knows", names[0]: EDGES["source"]})
    plain = fingerprint(NODES, EDGES, directed=True)
    assert fingerprint(NODES, saved(edges, "e.csv"), directed=True) == plain


def test_neo4j_names_carry_a_type():
    names = {"id": "pid:ID(Person)", "churn": "churn:boolean", "usage": "usage:float"}
    assert fingerprint(NODES.rename(columns=names).iloc[:, ::-1], EDGES) == fingerprint(
        NODES, EDGES
    )


@pytest.mark.parametrize("nodes", [None, NODES])
def test_triples_without_a_header(nodes):
    triples = EDGES.assign(relation=np.resize(["likes", "knows"], len(EDGES)))
    name = saved(triples[["source", "relation", "dest"]], "e.txt", sep="\t", header=False)
    assert edges_by_name(nodes, name) == PAIRS


def test_two_readings_stop_and_the_named_flags_settle_them():
    numbers = EDGES.map(lambda name: int(name[1:])).assign(relation=EDGES.index % 3)
    name = saved(numbers[["source", "relation", "dest"]], "e.txt", sep=" ", header=False)
    with pytest.raises(ValueError, match="pass --source and --dest"):
        edges_by_name(None, name)
    assert len(edges_by_name(None, name, source="1", dest="3")) == len(PAIRS)
    both = EDGES.assign(src=EDGES["dest"][::-1].array, dst=EDGES["source"])
    with pytest.raises(ValueError, match="may be source and dest or src and dst"):
        edges_by_name(NODES, both)


NUMBERS = EDGES.map(lambda name: int(name[1:]))


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (None, NUMBERS.assign(t=1600000000 + NUMBERS.index // 2).iloc[:, ::-1], "pass --source"),
        (None, NUMBERS.assign(r=NUMBERS.index % 15)[["source", "r", "dest"]], "pass --source"),
        (None, EDGES.groupby("source")["dest"].agg(";".join).reset_index(), "holds lists of ids"),
        (None, pd.DataFrame(np.arange(600).reshape(20, 30) % 7), "looks like an adjacency matrix"),
        (NODES.assign(id=range(40)), NUMBERS + 1, "seems to count the nodes from 1"),
    ],
)
def test_what_is_no_list_of_edges_is_refused(nodes, edges, message):
    with pytest.raises(ValueError, match=message):
        edges_by_name(nodes, saved(edges, "e.txt", sep="\t", header=False))


def test_other_layouts_of_edges():
    triples = pd.DataFrame({"fan": EDGES["source"], "verb": "likes", "idol": EDGES["dest"]})
    assert edges_by_name(None, saved(triples, "e.csv")) == PAIRS
    assert edges_by_name(None, saved(EDGES.set_axis(["node_id"] * 2, axis=1), "e.csv")) == PAIRS
    assert len(edges_by_name(None, saved(NUMBERS.T, "e.csv", header=False))) == len(PAIRS)


def test_tables_as_r_and_markdown_write_them():
    NODES.set_axis(NODES["id"]).iloc[:, 1:].to_csv("r.txt", sep=" ", index_label=False, quoting=2)
    rows = NODES.to_csv(index=False, sep="|").splitlines()
    Path("m.txt").write_text("".join(f"|{row}|\n" for row in [rows[0], "--|:-:|--|--", *rows[1:]]))
    assert fingerprint("r.txt", EDGES) == fingerprint("m.txt", EDGES) == fingerprint(NODES, EDGES)


def test_a_line_of_sizes_is_no_edge():
    Path("e.txt").write_text("30 29\n" + "".join(f"n{n} n{n + 1}\n" for n in range(29)))
    with pytest.raises(ValueError, match="line 1: 30 29 counts the nodes"):
        read_tables(None, "e.txt", task="link")


def test_names_that_hold_no_ids_are_no_ends():
    edges = EDGES.set_axis(["fan", "idol"], axis=1).assign(start="2024-01-01", end="2024-02-01")
    assert edges_by_name(NODES, edges) == PAIRS


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_nodes_without_a_header(separator):
    name = saved(NODES, "n.txt", sep=separator, header=False)
    summary = read_tables(name, EDGES, target="4")[1]
    assert "40 nodes" in summary and "1 numeric: column 2" in summary


@pytest.mark.parametrize(
    "names", [("train_mask", "val_mask", "test_mask"), ("Train", "Dev", "Test")]
)
def test_masks_are_a_split(names):
    part = np.resize([0, 0, 1, 2], 40)
    masks = NODES.assign(**{name: part == place for place, name in enumerate(names)})
    column = NODES.assign(split=np.array(["train", "valid", "test"])[part])
    assert fingerprint(saved(masks, "n.csv"), EDGES) == fingerprint(column, EDGES)
    assert fingerprint(masks, EDGES, split="random") == fingerprint(NODES, EDGES)
    with pytest.raises(ValueError, match="row 1: is in more than one of"):
        fingerprint(masks.assign(**{names[2]: True}), EDGES)


@pytest.mark.parametrize(
    "spell", [float, lambda n: f"{n:.5E}", lambda n: int(float(n)), lambda n: f"{n:.1f}"]
)
def test_ids_that_lost_digits_are_refused(spell):
    long = {name: 1484123609767516072 + 7777777 * n for n, name in enumerate(NODES["id"])}
    nodes, edges = NODES.assign(id=NODES["id"].map(long)), EDGES.map(long.get)
    assert len(edges_by_name(nodes, edges)) == len(PAIRS)
    with pytest.raises(ValueError, match="lost digits as"):
        edges_by_name(nodes, saved(edges.assign(dest=edges["dest"].map(spell)), "e.csv"))


def test_several_files_are_joined_or_stacked():
    plain = fingerprint(NODES, EDGES)
    features, labels = NODES.drop(columns="churn"), NODES[["churn", "id"]][::-1]
    assert fingerprint([features, labels.rename(columns={"id": "Node"})], EDGES) == plain
    german = saved(NODES[25:].iloc[:, ::-1], "b.csv", sep=";", decimal=",")
    assert fingerprint([saved(NODES[:25], "a.csv"), german], EDGES) == plain
    assert fingerprint([features[:9], features[9:], labels], EDGES) == plain
    rest = saved(EDGES[30:], "rest.txt", sep=" ", header=False)
    assert fingerprint(NODES, [EDGES[:30].set_axis(["from", "to"], axis=1), rest]) == plain


def test_files_that_disagree_are_refused_and_rows_keep_their_file():
    with pytest.raises(ValueError, match=r"b.csv, line 2: usage of 'u0' is '1', but"):
        fingerprint([NODES, saved(NODES[["id"]].assign(usage=1), "b.csv")], EDGES)
    wrong = saved(NODES[38:].assign(usage=["1.5", "six"]), "b.csv")
    with pytest.raises(ValueError, match=r"line 3 of b.csv: usage 'six'"):
        fingerprint([saved(NODES[:38], "a.csv"), wrong], EDGES)


RANDOM = np.random.default_rng(0)
USERS = pd.DataFrame({"userId": range(1, 21), "age": RANDOM.normal(40, 9, 20)})
FILMS = pd.DataFrame({"movieId": range(1, 31), "price": RANDOM.normal(9, 2, 30)})
RATINGS = pd.merge(USERS[["userId"]], FILMS[["movieId"]], "cross").sample(200, random_state=0)
RATINGS["rating"] = RANDOM.normal(size=200)


@pytest.mark.parametrize("flags", [{}, {"source": "userId", "dest": "movieId"}])
@pytest.mark.parametrize("nodes", [None, FILMS, [FILMS, USERS]])
def test_user_7_is_not_film_7(nodes, flags):
    summary = read_tables(nodes, RATINGS, target="rating", **flags)[1]
    assert "50 nodes (30 movie, 20 user), 200 undirected edges" in summary


def test_a_tables_kind_comes_from_its_name_or_a_column():
    def graph(nodes, edges=RATINGS, **options):
        return fingerprint(nodes, edges, target="rating", **options)

    users, films = (frame.set_axis(["id", frame.columns[1]], axis=1) for frame in (USERS, FILMS))
    files, plain = [saved(users, "users.csv"), saved(films, "movies.csv")], graph([USERS, FILMS])
    assert graph(files) == graph({"user": users, "movie": films}) == plain
    assert (
        graph(pd.concat([users.assign(node_kind="user"), films.assign(node_kind="movie")])) == plain
    )
    anonymous = RATINGS.set_axis(["source", "dest", "rating"], axis=1)
    with pytest.raises(ValueError, match="such as --kinds user,movie"):
        graph(files, anonymous)
    assert graph(files, anonymous, kinds="user,movie") == plain


def test_unknown_names_that_share_ids_need_kinds():
    edges = pd.DataFrame({"gadget": range(30), "widget": range(27, 57)})
    with pytest.raises(
        ValueError, match=r"share 3 ids; pass --kinds gadget,widget .* --kinds node"
    ):
        edges_by_name(None, edges)
    assert "60 nodes" in read_tables(None, edges, task="link", kinds="gadget,widget")[1]
    assert "57 nodes" in read_tables(None, edges, task="link", kinds="node")[1]
    for names in (["from", "to"], ["user_id", "friend_id"], ["user1", "user2"]):
        assert "57 nodes" in read_tables(None, edges.set_axis(names, axis=1), task="link")[1]


def test_each_file_of_edges_has_its_own_kinds():
    friends = pd.DataFrame({"user_1": range(1, 20), "user_2": range(2, 21)})
    cast = pd.DataFrame({"movie_id": range(1, 31), "actor_id": np.arange(30) % 7})
    summary = read_tables([USERS, FILMS], [RATINGS, friends, cast], target="age")[1]
    assert "57 nodes (7 actor, 30 movie, 20 user), 249 undirected edges" in summary


def test_a_title_does_not_choose_the_separator():
    text = NODES.to_csv(index=False, sep=";", decimal=",")
    Path("n.csv").write_text(f"Customers, March\n{text}")
    assert fingerprint("n.csv", EDGES) == fingerprint(NODES, EDGES)
