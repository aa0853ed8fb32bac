import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import signn_sj as sg
from tests.helpers import QUICK_FLAGS, planted, signn, signn_error, signn_json

CALLS = ["train", "calls.csv", "--src", "a", "--dst", "b"]
TRAIN = [*CALLS, "--labels", "people.csv", *QUICK_FLAGS]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory, (edges, labels) = tmp_path_factory.mktemp("template"), planted(snapshots=8)
    name = "{:03d}".format
    edges = pd.DataFrame(
        {
            "row": edges.index,
            "a": edges["src"].map(name),
            "b": edges["dst"].map(name),
            "Date": [f"2024-0{t + 1}-15" for t in edges["time"]],
        }
    )
    for file, part in (
        ("calls", edges[edges["Date"] < "2024-07"]),
        ("july", edges[edges["Date"] == "2024-07-15"]),
        ("august", edges[edges["Date"] > "2024-08"]),
        ("all", edges),
    ):
        part.to_csv(directory / f"{file}.csv", index=False)
    labels.assign(node=labels["node"].map(name))[:90].replace("red", "=1+1").to_csv(
        directory / "people.csv", index=False
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        signn_json(*TRAIN, "--out", "run")
    return directory


@pytest.fixture(autouse=True)
def _chdir_to_copy(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))


def read_table(path):
    return pd.read_csv(path, dtype={"node": str})


def test_inspect_reports_the_parsed_graph():
    summary = signn_json("inspect", *TRAIN[1:8])
    assert (summary["snapshots"], summary["labelled"], summary["classes"]) == (6, 90, 3)
    assert sum(summary["edges_per_snapshot"]) == summary["edges"] == len(read_table("calls.csv"))
    assert "every 1mo from 2024-01-01 UTC" in signn("inspect", *TRAIN[1:8])[1]


def test_train_and_eval_report_the_same_scores():
    trained, scored = (
        signn_json(*TRAIN, "--out", "second", "--train-ratio", 0.5),
        signn_json("eval", "second"),
    )
    assert scored["micro_f1"] == trained["micro_f1"] > 70
    assert (scored["backend"], set(scored["seconds"])) == ("numba", {"features", "inference"})
    assert scored["training_seconds"] == {
        key: trained["seconds"][key] for key in ("train", "epoch")
    }
    assert "training_seconds" not in trained
    assert signn_json("eval", "second", "--engine", "dgl")["macro_f1"] == trained["macro_f1"]


def test_eval_prints_the_baseline_and_the_spike_rates():
    text = signn("eval", "run")[1]
    assert "label propagation" in text
    assert "Spike rate" in text


def test_without_a_test_share_later_labels_are_the_test():
    assert signn_json("eval", "run")["micro_f1"] is None
    with Path("people.csv").open("a") as file:
        file.write("091,green\n092,green\n")
    scored = signn_json("eval", "run")
    assert (scored["examples"]["test"], scored["micro_f1"]) == (2, 50)


def test_predict_preserves_ids_and_class_names():
    signn_json("predict", "run", "--out", "answers.parquet")
    table = pd.read_parquet("answers.parquet")
    assert list(table)[:3] == ["node", "label", "probability"]
    assert table.set_index("node")["label"][["000", "007"]].tolist() == ["=1+1", "green"]
    signn_json("predict", "run", "--out", "some.csv", "--nodes", "007", "000")
    assert read_table("some.csv")[["node", "label"]].to_numpy().tolist() == [
        ["007", "green"],
        ["000", "'=1+1"],
    ]


def test_embed_writes_a_row_for_each_node_of_new_data():
    signn_json("embed", "run", "all.csv", "--out", "deep/vectors.csv")
    assert list(read_table("deep/vectors.csv")) == ["node", *(f"e{i}" for i in range(8))]
    assert len(read_table("deep/vectors.csv")) == len(
        set(pd.read_csv("all.csv")[["a", "b"]].stack()) | set(range(90))
    )


def test_updates_equal_one_prediction_on_the_grown_file():
    counts = [
        signn_json("update", "run", f"{m}.csv", "--state", "state", "--out", "now.csv")
        for m in ("july", "july", "august")
    ]
    assert [c["new_edges"] for c in counts] == [
        len(read_table("july.csv")),
        0,
        len(read_table("august.csv")),
    ]
    signn_json("predict", "run", "all.csv", "--out", "whole.csv")
    pd.testing.assert_frame_equal(read_table("now.csv"), read_table("whole.csv"), atol=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([*TRAIN, "--out", "run"], "--overwrite"),
        ([*TRAIN, "--out", "calls.csv"], "Cannot write"),
        ([*TRAIN, "--out", "x", "--set", "width=3"], "no setting 'width'"),
        ([*TRAIN, "--out", "x", "--set", "dropout=2"], "dropout must be"),
        ([*CALLS, "--out", "x", "--set", "hidden=wide"], "Invalid value 'wide' for hidden"),
        ([*TRAIN, "--out", "x", "--train-ratio", "40"], "between 0 and 1"),
        ([*TRAIN, "--out", "x", "--device", "cuda:99"], "cuda:99"),
        ([*CALLS, "--out", "x", "--labels", "calls.csv", "--node", "a", "--label", "Date"], "two labels"),
        (["train", "calls.csv", "--src", "a", "--dst", "b", "--task", "node", "--out", "x"], "--labels"),
        (["inspect", "nowhere.csv"], "no file, folder or dataset"),
        (["eval"], "--all"),
        (["eval", "run", "--batch-size", "0"], "--batch-size must be at least 1"),
        (["eval", "--all", "--batch-size", "0"], "--batch-size must be at least 1"),
        (["eval", "signn.nothing"], "is not a checkpoint"),
        (["predict", "run", "--out", "calls.csv"], "input files"),
        (["predict", "run", "--out", "x.xlsx"], ".parquet"),
        (["predict", "run", "--out", "x.csv", "--nodes", "7"], "no node '7'"),
        (["predict", "run", "--out", "x.csv", "--every", "7d"], "fixes the snapshots"),
        (["update", "run", "july.csv", "--state", "run"], "no stream state"),
    ],
)  # fmt: skip
def test_invalid_input_exits_with_status_2_and_a_message(command, message):
    assert message in signn_error(*command)
    assert not Path("x").exists()


def test_measurement_column_is_rejected_as_labels():
    read_table("people.csv").assign(label=range(90)).to_csv("ages.csv", index=False)
    assert "look like ids or measurements" in signn_error(
        *CALLS, "--labels", "ages.csv", "--out", "x"
    )


def test_parser_and_zoo_do_not_import_torch():
    code = "import sys; from signn_sj.cli import main; main(['zoo', '--json']); assert 'torch' not in sys.modules"
    listed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert list(json.loads(listed)) == sg.list_pretrained()


def test_the_eval_script_prints_one_json_object():
    script = Path(__file__).parents[2] / "tools/eval.py"
    process = subprocess.run(
        [sys.executable, script, "run", "--json", "--engine", "dgl"],
        capture_output=True,
        check=True,
    )
    assert json.loads(process.stdout)["model"] == "signn_plus"


@pytest.mark.slow
def test_a_killed_training_resumes_to_the_same_model():
    long = [*CALLS, "--labels", "people.csv", "--epochs", "30", *QUICK_FLAGS[2:], "patience=30"]
    with subprocess.Popen(
        [sys.executable, "-m", "signn_sj", *long, "--out", "killed"], stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not Path("killed/progress.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    signn_json(*long, "--out", "killed", "--resume")
    signn_json(*long, "--out", "whole")
    assert (
        Path("killed/model.safetensors").read_bytes()
        == Path("whole/model.safetensors").read_bytes()
    )
