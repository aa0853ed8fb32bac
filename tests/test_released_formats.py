"""What earlier releases stored must open whole. `stored/` has their files, and their predictions.

The data are synthetic. Those of format 2 are files that today's defaults read differently, and a
model with `activation=lif`, which today is `neuron=one_sided_blif`. Those of format 4 cover each
encoder and each task of `signn_event`, with a node, a link and an outcome stream of version 2.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.checkpoint.migrations import migrate_checkpoint, migrate_stream_source
from tests.helpers import signn_json

STORED = sorted((Path(__file__).parent / "stored").iterdir())
STREAMS = [folder for folder in STORED if (folder / "stream").exists()]


def assert_same_table(actual_path, expected_path):
    actual, expected = pd.read_csv(actual_path), pd.read_csv(expected_path)
    if expected.filter(regex="^p_").empty:  # Formats 1 and 2 predate the per-class probabilities.
        actual = actual.filter(regex="^(?!p_)")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_checkpoint_predicts_as_it_did(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    sg.load_pretrained(tmp_path / "run").save(tmp_path / "saved_again")
    for run in ("run", "saved_again"):
        signn_json("predict", tmp_path / run, "--out", tmp_path / "found.csv")
        assert_same_table(tmp_path / "found.csv", folder / "predicted.csv")


@pytest.mark.parametrize("folder", STREAMS, ids=lambda folder: folder.name)
def test_a_stream_goes_on_as_it_did(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    update = ("update", tmp_path / "run", tmp_path / "next.csv", "--state", tmp_path / "stream")
    for _ in range(2):  # The second time, from the state as this release has saved it.
        signn_json(*update, "--out", tmp_path / "found.csv")
        assert_same_table(tmp_path / "found.csv", folder / "updated.csv")


def test_a_checkpoint_and_a_stream_of_the_earlier_dblp_name_the_rebuilt_one():
    directory = Path(__file__).parent / "stored/format_4_signn/run"
    config = json.loads((directory / "config.json").read_text())
    source = config["source"] = {"dataset": "dblp", "options": {}}
    migrate_checkpoint(config, {})
    assert config["source"]["dataset"] == "dblp_rebuilt"
    schema = sg.load_pretrained(directory).schema
    for version, expected in ((2, "dblp_rebuilt"), (3, "dblp")):
        header = {"format_version": version, "source": source}
        assert migrate_stream_source(header, schema, False)["dataset"] == expected
