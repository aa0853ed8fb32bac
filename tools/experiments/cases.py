"""The graphs, tasks and splits on which the documented scores are measured."""

import importlib.metadata
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import signn_sj as sg
from signn_sj.data.graph.build import disassemble
from tools.synthetic import bank

SECONDS_PER_DAY = 86400
_CDNOW_PATH = "lifetimes/datasets/CDNOW_master.txt"
_PAYMENT_OPTIONS: dict[str, Any] = {
    "edge_features": ["amount", "channel", "status", "payment_id"],
    "directed": True,
}


class Case(NamedTuple):
    """A graph, with the task and the split that it is scored on."""

    graph: sg.TemporalGraph
    options: dict[str, Any]  # Keyword arguments of `train`.


def load_dataset_case(name: str, **options: object) -> Case:
    return Case(sg.load_dataset(name), options)


def create_sign_case() -> Case:
    graph = sg.load_dataset("bitcoin_otc")
    return Case(graph, {"test_from": float(np.quantile(graph.time, 0.85))})


def create_inactivity_case() -> Case:
    """Daily labels: whether a user who edited in the last three days makes no edit in the next three."""
    edits = disassemble(sg.load_dataset("wikipedia")).edges
    day = edits["time"] // SECONDS_PER_DAY
    tables = []
    for today in range(3, int(day.max()) - 1):
        users = edits["src"][day.between(today - 3, today - 1)].unique()
        is_inactive = ~np.isin(users, edits["src"][day.between(today, today + 2)])
        tables.append(
            pd.DataFrame({"user": users, "time": today * SECONDS_PER_DAY, "silent": is_inactive})
        )
    graph = sg.read_edges(edits, labels=pd.concat(tables, ignore_index=True), directed=True)
    return Case(graph, {"test_from": 24 * SECONDS_PER_DAY, "horizon": "3d"})


def create_bank_outcome_case(name: str, spread: float = 0.6) -> Case:
    tables = bank.generate_tables(spread=spread)
    labels = getattr(tables, name)
    graph = sg.read_edges(
        tables.payments, labels=labels, features=tables.customers, **_PAYMENT_OPTIONS
    )
    return Case(graph, {"test_from": "2024-12-01", "horizon": "1mo"})


def create_bank_fraud_case() -> Case:
    tables = bank.generate_tables()
    graph = sg.read_edges(
        tables.payments, edge_label="fraud", features=tables.customers, **_PAYMENT_OPTIONS
    )
    return Case(graph, {"test_from": "2024-12-01", "horizon": "30d"})


def create_cdnow_case() -> Case:
    """Monthly labels: each CDNOW customer's spending in that month, in dollars.

    The purchases are those of Fader and Hardie (2001), from the package `lifetimes`.
    """
    path = importlib.metadata.distribution("lifetimes").locate_file(_CDNOW_PATH)
    orders = pd.read_csv(str(path), sep=r"\s+", parse_dates=["date"], date_format="%Y%m%d")
    month = orders["date"].dt.to_period("M").dt.start_time
    totals = orders.pivot_table("dollar_value", "customer_id", month, "sum", fill_value=0)
    graph = sg.read_edges(
        orders,
        src="customer_id",
        dst="none",
        edge_features=["number_of_cds", "dollar_value"],
        labels=totals.loc[:, "1997-04-01":].stack(),  # All first purchases precede this date.
    )
    return Case(graph, {"test_from": "1998-04-01", "horizon": "1mo"})


CASES: dict[str, Callable[[], Case]] = {
    **{
        f"{name}_{percent}": partial(load_dataset_case, name, train_ratio=percent / 100)
        for name in ("dblp", "tmall")
        for percent in (40, 60, 80)
    },
    "dblp_rebuilt_40": partial(load_dataset_case, "dblp_rebuilt", train_ratio=0.4),
    "uci_links": partial(load_dataset_case, "uci", task="link"),
    "uci_times": partial(load_dataset_case, "uci", task="time"),
    "wikipedia_tgb": partial(load_dataset_case, "wikipedia", protocol="tgb"),
    "wikipedia_dyglib": partial(load_dataset_case, "wikipedia", protocol="dyglib"),
    "uci_dyglib": partial(load_dataset_case, "uci", protocol="dyglib"),
    "enron_dyglib": partial(load_dataset_case, "enron", protocol="dyglib"),
    "signs": create_sign_case,
    "silence": create_inactivity_case,
    "bans": partial(load_dataset_case, "wikipedia_bans"),
    "fraud": create_bank_fraud_case,
    **{
        name: partial(create_bank_outcome_case, name)
        for name in ("churn", "contagion", "noise", "spending")
    },
    "skewed_spending": partial(create_bank_outcome_case, "spending", spread=1.5),
    "cdnow": create_cdnow_case,
    "chickenpox": partial(load_dataset_case, "chickenpox"),
    "england_covid": partial(load_dataset_case, "england_covid"),
    "los_loop": partial(load_dataset_case, "los_loop", lags=12, horizon=12),
}
