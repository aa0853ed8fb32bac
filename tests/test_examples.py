"""The scripts in examples/ run unmodified, with a small synthetic graph substituted for PubMed."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import signn_sj as sg

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(graph, registries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signn_sj.data.io.datasets.read_card", lambda name: {})
    dataset = replace(graph, source={"dataset": "planted", "options": {}})
    monkeypatch.setattr(sg, "load_dataset", lambda name: dataset, raising=False)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_own_neuron(run_example):
    namespace = run_example("own_neuron")
    assert type(namespace["loaded"].encoder.layers[0].neuron) is namespace["SoftResetBLIF"]
    assert namespace["scores"]["micro_f1"] == namespace["model"].report["micro_f1"] > 75


def test_own_loop(run_example):
    assert run_example("own_loop")["scores"]["micro_f1"] > 75
    losses = EventAccumulator("runs/own_loop").Reload().Scalars("loss")
    assert [event.step for event in losses] == list(range(len(losses)))
    assert losses[-1].value < losses[0].value / 2


@pytest.mark.dgl
def test_new_encoder(run_example):
    assert run_example("new_encoder")["scores"]["micro_f1"] > 75


def test_compare_energy(run_example):
    compute = {
        name: row["compute, mJ"] for name, row in run_example("compare_energy")["rows"].items()
    }
    assert compute["BLIF"] > compute["LIF"] > compute["no spikes"] > 0
