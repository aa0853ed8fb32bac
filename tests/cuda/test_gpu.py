"""What only a real device can show."""

import subprocess
import sys
import warnings
from collections import Counter

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.cli.scores import get_card_scores, matches_card, select_reproducible_scores
from signn_sj.models import RECIPES
from signn_sj.nn import BLIFNode
from signn_sj.recipes import find_family
from signn_sj.training.loop import Trainer
from signn_sj.utils.zoo_index import read_zoo_card
from tests.cuda.cases import MAIN_MODELS, create_model, make_task_graph
from tests.helpers import QUICK_FLAGS, WALKERS, clubs, planted, quick, signn, signn_json

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def run_pass(node, x):
    node.reset()
    spikes = node(x * 2)  # The product must be ordered before the kernel.
    return spikes, *torch.autograd.grad(spikes.sum(), node.parameters())


@pytest.fixture
def case():
    node, x = BLIFNode(128, step_mode="m", backend="cupy").cuda(), torch.randn(27, 4096, 128).cuda()
    return node, x, run_pass(node, x)


def test_a_side_stream_gives_the_same_bits(case):
    node, x, expected = case
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        results = run_pass(node, x)
    torch.cuda.synchronize()
    assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")
def test_a_second_device(case):
    node, x, expected = case
    assert_close(run_pass(node.to("cuda:1"), x.to("cuda:1")), expected, check_device=False)


def test_a_cuda_graph_replays_on_new_input():
    node, x = BLIFNode(64, step_mode="m", backend="cupy").cuda(), torch.randn(9, 100, 64).cuda()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run_pass(node, x)
        with torch.cuda.graph(graph, stream=stream):
            results = run_pass(node, x)
        x.normal_()
        graph.replay()
        assert_close(results, run_pass(node, x))


@pytest.mark.parametrize("name", sg.list_pretrained())
def test_the_zoo_scores_as_on_the_cpu(name, request):
    if sg.load_pretrained(name).source["dataset"] not in ("pubmed", "uci"):
        request.getfixturevalue("data")
    report = signn_json("eval", name, "--device", "cuda")
    actual = get_card_scores(report)
    assert matches_card(
        actual, select_reproducible_scores(read_zoo_card(name)["scores"], report)
    ), actual


EVERY_MODEL = [
    (name, task)
    for name in RECIPES
    for task in ("node", "link", "edge", "time", "forecast")
    if find_family(name, task)
]


def assert_same_predictions(actual, expected):
    """A sum in another order may flip a spike, or a tie in a ranking. So a few cells may differ."""
    assert actual.shape == expected.shape
    for name, column in expected.items():
        if pd.api.types.is_float_dtype(column):
            is_same = (actual[name] - column).abs() <= 1e-3 * (1 + column.abs())
        else:
            is_same = actual[name] == column
        if name == "partner":  # Each device has its own order for equal probabilities.
            is_same |= expected.duplicated(["node", "probability"], keep=False)
        assert (is_same | (actual[name].isna() & column.isna())).mean() >= 0.95, name


@pytest.mark.parametrize(
    ("recipe", "task", "changes"),
    [
        *((*case, {}) for case in [*EVERY_MODEL, ("signn_event", "outcome")]),
        *(("signn", "node", {"aggregator": name}) for name in ("gcn", "gat", "pool", "lstm")),
        ("signn", "node", {"neuron": "plif"}),
    ],
    ids=str,
)
def test_a_model_trained_on_the_gpu_predicts_the_same_on_the_cpu(recipe, task, changes, tmp_path):
    if recipe in WALKERS:
        pytest.importorskip("gensim")
    graph = make_task_graph(task)
    model = sg.train(graph, device="cuda", out=tmp_path, **quick(recipe, task, **changes))
    assert model.device.type == "cuda"
    assert_same_predictions(model.predict(graph), sg.load_pretrained(tmp_path).predict(graph))


@pytest.mark.parametrize("recipe", ["signn_plus", "signn_event"])
@pytest.mark.parametrize("task", ["node", "link"])
def test_a_stream_moves_between_devices(recipe, task, tmp_path):
    edges, labels = planted() if task == "node" else (clubs(6), None)
    history = sg.read_edges(edges[edges["time"] < 5], labels=labels, every=1)
    model = sg.train(history, device="cuda", out=tmp_path / "run", **quick(recipe, task))
    gpu_stream = sg.Stream(model, history)
    gpu_stream.save(tmp_path / "state")
    cpu_stream = sg.Stream.load(tmp_path / "state", sg.load_pretrained(tmp_path / "run"))
    for stream in (gpu_stream, cpu_stream):
        stream.update(edges[edges["time"] >= 5])
    assert_same_predictions(gpu_stream.predict(), cpu_stream.predict())


@pytest.mark.parametrize(
    "arguments",
    [
        ("analyze", "signn_plus.pubmed"),
        ("analyze", "signn_event.uci"),
        ("anomalies", "signn_plus.uci"),
        ("anomalies", "signn_event.uci"),
        ("embed", "signn_plus.pubmed"),
    ],
    ids=" ".join,
)
def test_a_command_writes_its_file(arguments, tmp_path):
    out = tmp_path / ("out.csv" if arguments[0] == "embed" else "out.html")
    status, _, error = signn(*arguments, "--device", "cuda", "--out", out)
    assert status == 0, error
    assert out.stat().st_size > 10_000


def test_tables_on_disk_give_the_same_predictions(monkeypatch):
    model = sg.load_pretrained("signn_plus.pubmed", "cuda")
    expected = model.predict(model.read())
    monkeypatch.setenv("SIGNN_TABLE_MB", "4")
    model = sg.load_pretrained("signn_plus.pubmed", "cuda")
    assert_same_predictions(model.predict(model.read()), expected)


def test_an_lstm_aggregator_has_gradients_in_eval_mode():
    graph = make_task_graph("node")
    model = sg.create_model("signn", graph, device="cuda", aggregator="lstm").eval()
    loader = model.loader(graph)
    model.loss(loader.batch(*loader.draw()[0])).backward()
    assert all(p.grad.any() for name, p in model.named_parameters() if "weight_ih" in name)


@pytest.mark.parametrize(("recipe", "task"), MAIN_MODELS)
@pytest.mark.parametrize("uses_graphs", ["0", "1"])
def test_a_training_step_never_synchronizes(recipe, task, uses_graphs, monkeypatch):
    monkeypatch.setenv("SIGNN_CUDA_GRAPHS", uses_graphs)
    model, loader = create_model(recipe, task, "cuda")
    trainer = Trainer(model, loader)
    trainer.run_epoch(0)  # Fills the caches.
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            trainer.run_epoch(1)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    syncs = Counter(
        (warning.filename, warning.lineno)
        for warning in caught
        if "called a synchronizing" in str(warning.message)
    )
    assert syncs.total() == 1, syncs  # The epoch's mean loss.


def test_torchrun_trains_on_every_device(tmp_path):
    for name, table in zip(("edges", "labels"), planted(), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    launch = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    files = [tmp_path / "edges.csv", "--labels", tmp_path / "labels.csv"]
    train = ["signn_sj", "train", *files, "--device=cuda", "--out", tmp_path / "run"]
    subprocess.run(
        [sys.executable, "-m", *launch, "--nproc-per-node=gpu", "-m", *train, *QUICK_FLAGS],
        check=True,
        timeout=240,
    )
    report = sg.load_pretrained(tmp_path / "run").report
    assert (report["backend"], report["validation"]["micro_f1"] > 70) == ("cupy", True)
