import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import sklearn
import torch

import signn_sj as sg
from signn_sj.cli import evaluate
from signn_sj.cli.scores import get_card_scores, matches_card, select_reproducible_scores
from signn_sj.evaluation.baselines.trees import MAX_ROUNDS
from signn_sj.tasks.node_inference import compute_logits
from signn_sj.utils.paths import get_bundled_directory
from signn_sj.utils.zoo_index import read_zoo_card
from tests.helpers import signn, signn_json

BUNDLED_DATASETS = ("pubmed", "uci")


@cache
def evaluate_checkpoint(name):
    """Return the report of `signn eval`. Tests share it, and must not modify it."""
    return signn_json("eval", name)


# Each checkpoint of Tmall takes minutes, so only `tools/eval.py --all` checks those.
@pytest.mark.parametrize("name", [name for name in sg.list_pretrained() if ".tmall" not in name])
@pytest.mark.slow
def test_checkpoint_reproduces_its_card(name, request, monkeypatch):
    # conftest.py lowers the number of boosting rounds. The cards use the default.
    monkeypatch.setattr("signn_sj.evaluation.baselines.trees.MAX_ROUNDS", MAX_ROUNDS)
    model = sg.load_pretrained(name)
    if model.source["dataset"] not in BUNDLED_DATASETS:
        request.getfixturevalue("data")
    report = evaluate_checkpoint(name)
    scores = get_card_scores(report)
    expected = read_zoo_card(name)["scores"]
    assert scores.keys() == expected.keys()
    if not sklearn.__version__.startswith("1.10."):  # The release that fitted the cards' trees.
        expected = select_reproducible_scores(expected, report)
    assert matches_card(scores, expected), scores
    assert matches_card(scores, {key: model.report[key] for key in scores if key in model.report})


@pytest.mark.parametrize(("error", "status"), [(0, 0), (0.2, 1)])
def test_eval_all_fails_on_a_card_mismatch(error, status, tmp_path, monkeypatch):
    report = evaluate_checkpoint("signn_plus.pubmed")
    scores = read_zoo_card("signn_plus.pubmed")["scores"]
    monkeypatch.setattr(evaluate, "_evaluate_checkpoint", lambda name, args: copy.deepcopy(report))
    monkeypatch.setattr(evaluate, "list_pretrained", lambda: ["signn_plus.pubmed"])
    monkeypatch.setattr(
        evaluate,
        "read_zoo_card",
        lambda _: {"scores": scores | {"micro_f1": scores["micro_f1"] + error}},
    )
    assert signn("eval", "--all", "--out", tmp_path / "table.md")[0] == status
    assert f"| {'NO' if status else 'yes'} |" in (tmp_path / "table.md").read_text()


@pytest.fixture(scope="module")
def pubmed():
    """The checkpoint, its graph and features, and its predicted classes for the test nodes."""
    model = sg.load_pretrained("signn_plus.pubmed")
    graph = model.read()
    features = model.features(graph)
    return model, graph, features, predict_test_classes(model, graph, features)


def predict_test_classes(model, graph, features):
    return compute_logits(model, features, model.split.nodes(graph, "test")).argmax(1)


def assert_classes_agree(actual, expected):
    assert (actual == expected).float().mean() >= 0.999


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"nodes_at_once": 3000}, {"engine": "dgl"}], ids=str)
def test_predictions_are_independent_of_batch_size_and_engine(options, pubmed):
    model, graph, features, expected = pubmed
    with model.using(**options):
        assert_classes_agree(predict_test_classes(model, graph, features), expected)


@pytest.mark.slow
def test_predictions_are_independent_of_edge_order_and_thread_count(pubmed):
    model, graph, _, expected = pubmed
    order = np.random.default_rng(0).permutation(graph.num_edges)
    shuffled = replace(graph, src=graph.dst[order], dst=graph.src[order], time=graph.time[order])
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(2 if thread_count == 1 else 1)
        actual = predict_test_classes(model, graph, model.features(shuffled))
    finally:
        torch.set_num_threads(thread_count)
    assert_classes_agree(actual, expected)


def list_data_files():
    paths = (
        path for name in ("zoo", "datasets") for path in get_bundled_directory(name).rglob("*")
    )
    return [path for path in paths if path.is_file()]


def test_zoo_contains_only_data_files():
    assert {path.suffix for path in list_data_files()} <= {".json", ".safetensors", ".md", ".toml"}


def test_zoo_is_smaller_than_26_megabytes():
    assert sum(path.stat().st_size for path in list_data_files()) < 26e6
