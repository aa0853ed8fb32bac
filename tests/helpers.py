"""Small synthetic graphs, and shortcuts that several test files use."""

import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from io import StringIO

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import signn_sj as sg
from signn_sj.cli import main
from signn_sj.data.graph import Timeline
from signn_sj.nn import neighbour_mean
from signn_sj.nn.dgl_snapshot import DGLSnapshot
from signn_sj.recipes import get_effective_settings, make_settings
from tools.synthetic import bank

QUICK = {"epochs": 3, "hidden": (12, 8), "structure_dims": 8, "progress": False}
QUICK_FLAGS = ["--epochs", "3", "--set", "hidden=12,8", "structure_dims=8"]
QUICK_PAIRS = {"epochs": 3, "hidden": (12, 8), "progress": False}  # For the default on pairs.
QUICK_PAIR_FLAGS = QUICK_FLAGS[:-1]
TEAMS = np.array(["red", "green", "blue"])
WALKERS = ("deepwalk", "node2vec")  # The models that need gensim.


def quick(model=None, task="node", **changes):
    """`QUICK` with some changes, less the settings that this model would refuse."""
    read = {"progress", *get_effective_settings(make_settings(model, task, **changes))}
    return {"model": model, "task": task} | {k: v for k, v in QUICK.items() if k in read} | changes


def planted(nodes=150, snapshots=6, edges=900, seed=0):
    """A growing graph in which nine edges in ten join members of the same team."""
    rng = np.random.default_rng(seed)
    time = np.arange(edges) * snapshots // edges
    present = (nodes * (time + 2) // (snapshots + 1)).clip(6, nodes) // 3
    team = rng.integers(3, size=edges)
    other = np.where(rng.random(edges) < 0.9, team, rng.integers(3, size=edges))
    src, dst = rng.integers(present) * 3 + team, rng.integers(present) * 3 + other
    labels = pd.DataFrame({"node": np.arange(nodes), "label": TEAMS[np.arange(nodes) % 3]})
    return pd.DataFrame({"src": src, "dst": dst, "time": time}), labels


def clubs(snapshots=12, seed=0):
    """Nine clubs of four, whose members write to each other: often in three clubs, which also rate
    each other down, and seldom in the others."""
    rng, rows = np.random.default_rng(seed), []
    for src in range(36):
        busy = src < 12
        for dst in (src // 4 * 4 + (src + step) % 4 for step in (1, 2)):
            gap = 0.5 if busy else 1.5
            times = np.arange(rng.random() * gap, snapshots - 0.05, gap)
            rows += [(src, dst, t + rng.random() / 20, -3 if busy else 2) for t in times]
    table = pd.DataFrame(rows, columns=["src", "dst", "time", "edge_sign"])
    return table.assign(time=table["time"] - table["time"].min())


def make_orders(row_count=360):
    """Orders among 20 users, six a day on average, of which a quarter are returned."""
    rng = np.random.default_rng(0)
    src, dst = (
        pd.Series(ids).map("user{}".format) for ids in rng.integers(20, size=(2, row_count))
    )
    seconds = 4 * 3600 * (np.arange(row_count) + rng.random(row_count))
    columns = {
        "order_id": 5000 + np.arange(row_count),
        "src": src,
        "dst": dst,
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds.astype(int), unit="s"),
        "amount": rng.lognormal(3, 0.7, row_count).round(2),
        "channel": rng.choice(["shop", "web"], row_count),
        "returned": (rng.random(row_count) < 0.25).astype(int),
    }
    return pd.DataFrame(columns)


@cache
def small_bank():
    """Do not change its tables."""
    return bank.generate_tables(customer_count=240, month_count=8)


def followers(steps=120):
    """Six edges, whose targets repeat the noise of their sources, a step later."""
    values = np.random.default_rng(0).normal(size=(steps, 12))
    values[1:, 1::2] = values[:-1, ::2]
    signals = {
        "time": np.arange(steps).repeat(12),
        "node": np.tile(range(12), steps),
        "value": values.ravel(),
    }
    return pd.DataFrame({"src": range(0, 12, 2), "dst": range(1, 12, 2)}), pd.DataFrame(signals)


@st.composite
def odd_graphs(draw):
    """Tiny graphs with repeats, loops and empty snapshots, and any mix of the optional columns."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    nodes, edges, snapshots = (
        draw(st.integers(2, 9)),
        draw(st.integers(1, 40)),
        draw(st.integers(1, 8)),
    )
    table = pd.DataFrame(
        rng.integers([nodes, nodes, snapshots], size=(edges, 3)), columns=["src", "dst", "time"]
    )
    if draw(st.booleans()):
        table["end"] = table["time"] + rng.choice([0, 1, 2, 3, np.nan], edges)
    if draw(st.booleans()):
        table["weight"] = rng.integers(1, 9, edges) / 4
    if draw(st.booleans()):
        table["edge_type"] = rng.choice(["buys", "likes"], edges)
    if draw(st.booleans()):
        table["src_type"], table["dst_type"] = "user", rng.choice(["user", "item"], edges)
    return sg.read_edges(table, Timeline(0.0, 1.0), directed=draw(st.booleans()))


def signn(*args):
    """Run the command in this process. Returns its status, stdout and stderr."""
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(arg) for arg in args])
    return status, out.getvalue(), err.getvalue()


def signn_json(*args):
    status, out, err = signn(*args, "--json")
    assert status == 0, err
    return json.loads(out)


def signn_error(*args):
    status, out, err = signn(*args)
    assert (status, out) == (2, ""), err
    return err


def neighbour_means(graph, feat, p=0.5, edge_weight=None):
    """`TAConv`'s n, on a graph with one relation."""
    snapshot = DGLSnapshot(graph, feat, None, edge_weight)
    return snapshot.map_relations(partial(neighbour_mean.aggregate, p=p))[0]


def confirm(graph, *confirmations):
    """The graph as if it had been read with `allow_corrections`, or with other confirmations."""
    confirmations = list(confirmations or ["allow_corrections"])
    return replace(graph, source=graph.source | {"confirmations": confirmations})


def edge_rows(graph):
    """A graph's edges under the user's ids, in a fixed order."""
    return sorted(
        zip(
            map(str, graph.ids[graph.src]),
            map(str, graph.ids[graph.dst]),
            graph.time.tolist(),
            strict=True,
        )
    )


def label_map(graph):
    return {
        str(i): str(graph.classes[c])
        for i, c in zip(graph.ids, graph.labels, strict=True)
        if c >= 0
    }
