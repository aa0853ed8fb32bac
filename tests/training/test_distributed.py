"""Two processes under torchrun, which communicate over the loopback interface."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from torch.testing import assert_close

import signn_sj as sg
from tests.helpers import QUICK_FLAGS, clubs, followers, planted, quick
from tests.training.worker import compute_results

pytestmark = pytest.mark.slow


def run_workers(*arguments, max_restarts=0):
    """Run `worker.py` on two ranks, and return their standard output."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = ["--nproc-per-node=2", f"--max-restarts={max_restarts}"]
    process = subprocess.run(
        [sys.executable, *launcher, *options, "-m", "tests.training.worker", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def train_deterministic_models(directory):
    """Save models without dropout or neighbor sampling. Return their graphs by checkpoint name."""
    edges, labels = planted()
    roads, signals = followers()
    task_graphs = {
        "node": sg.read_edges(edges, labels=labels[labels["node"] % 9 != 0][:120]),
        **dict.fromkeys(("link", "edge", "time"), sg.read_edges(clubs(), every=1)),
        "forecast": sg.read_edges(roads, signals=signals[signals.index % 5 != 0]),
    }
    recipes = {
        "signn_plus": (("node", "link", "edge", "time"), {"dropout": 0, "fanout": 1000}),
        "signn_event": (("link", "edge", "time"), {}),
        "blocks": (("forecast",), {"dropout": 0}),
    }
    graphs = {}
    for recipe, (tasks, settings) in recipes.items():
        for task in tasks:
            balance = {"class_balance": 1} if task in ("node", "edge") else {}
            options = quick(recipe, task, epochs=1, batches=3, **settings, **balance)
            graphs[f"{recipe}_{task}"] = task_graphs[task]
            sg.train(task_graphs[task], out=directory / f"{recipe}_{task}", **options)
    return graphs


def test_two_ranks_give_the_gradients_and_predictions_of_one(tmp_path):
    graphs = train_deterministic_models(tmp_path)
    (tmp_path / "graphs.pickle").write_bytes(pickle.dumps(graphs))
    assert run_workers("write_results", tmp_path) == ""
    ranks = [pickle.loads((tmp_path / f"rank_{rank}.pickle").read_bytes()) for rank in range(2)]
    for name, graph in graphs.items():
        expected_table, expected_gradients = compute_results(tmp_path / name, graph)
        assert all(any(gradient.any() for gradient in step) for step in expected_gradients)
        for table, gradients in (results[name] for results in ranks):
            assert_close(gradients, expected_gradients, atol=1e-5, rtol=1e-4)
            pd.testing.assert_frame_equal(table, expected_table, atol=1e-3)


def test_the_commands_resume_from_the_last_saved_epoch_after_a_worker_is_killed(tmp_path):
    for name, table in zip(("edges", "labels"), planted(), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    train = ["train", tmp_path / "edges.csv", "--labels", tmp_path / "labels.csv", *QUICK_FLAGS]
    train_uninterrupted = [*train, "--json", "--out", tmp_path / "uninterrupted"]
    train_killed = [*train, "--json", "--out", tmp_path / "killed"]
    predict = ["predict", tmp_path / "killed", "--out", tmp_path / "out.csv"]
    # One launch runs all commands, because starting its processes takes most of the time.
    attempts = json.dumps(
        [[train_uninterrupted, train_killed], [train_killed, predict]], default=str
    )
    output = run_workers("run_commands", tmp_path / "epochs.log", attempts, max_restarts=1)

    assert (tmp_path / "epochs.log").read_text().split() == ["0", "1", "2"] * 2
    for _ in range(2):  # Each run prints one report, from rank 0 only.
        report, end = json.JSONDecoder().raw_decode(output)
        assert report["validation"]["micro_f1"] > 70
        output = output[end:].lstrip()
    assert "micro_f1" not in output
    expected, resumed = (
        sg.load_pretrained(tmp_path / name) for name in ("uninterrupted", "killed")
    )
    assert_close(resumed.state_dict(), expected.state_dict(), rtol=0, atol=0)
    graph = sg.read_edges(tmp_path / "edges.csv", labels=tmp_path / "labels.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv"), expected.predict(graph), check_dtype=False, atol=1e-4
    )
