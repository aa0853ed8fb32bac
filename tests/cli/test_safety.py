"""No command loses data, leaks it, or ends in a traceback."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import signn_sj as sg
from signn_sj.cli.parser import build_parser, replace_keywords_with_flags
from signn_sj.data.io import locations
from signn_sj.recipes import get_setting_names
from signn_sj.utils import memory
from tests.helpers import QUICK_FLAGS, followers, planted, signn, signn_error, signn_json

FAST = ["--epochs", "1", *QUICK_FLAGS[2:]]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secret-project")
    edges, labels = planted()
    roads, load = followers(30)
    private = "person{}@example.org".format
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for name in ("days", "report_files"):
            Path(name).mkdir()
        for t, day in edges.groupby("time"):
            day[["src", "dst"]].to_csv(f"days/day{t}.csv", index=False)
        edges.assign(src=edges["src"].map(private), dst=edges["dst"].map(private)).to_csv("edges.csv", index=False)  # fmt: skip
        labels.assign(node=labels["node"].map(private)).to_csv(
            "report_files/nodes.csv", index=False
        )
        roads.map(private).to_csv("roads.csv", index=False)
        load.assign(node=load["node"].map(private)).pivot_table("value", "time", "node").to_csv("load.csv")  # fmt: skip
        signn_json(
            "train", "edges.csv", "--labels", "report_files/nodes.csv", "--out", "node", *FAST
        )
        signn_json("train", "days", "--out", "link", "--model", "signn_plus", *FAST)
        signn_json(
            "train", "roads.csv", "--signals", "load.csv", "--out", "forecast", "--epochs", 1
        )
    return directory


@pytest.fixture(autouse=True)
def _chdir_to_copy(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict link --out days/day3.csv",
        "predict link --out days/new.csv",
        "anomalies link --out days/report.html",
        "update link --state state --out days/day0.csv",
        "train days --out days --overwrite",
        "embed node --out soft.csv",
        "embed node --out hard.csv",
        "analyze node --out report.html",
        "anomalies node --out report.html",
        "predict forecast --out days/../load.csv",
        "predict forecast --signals copy.png --out x.csv --plot copy.png",
    ],
)
def test_no_output_replaces_an_input(command):
    Path("soft.csv").symlink_to("edges.csv")
    Path("hard.csv").hardlink_to("edges.csv")
    shutil.copy("load.csv", "copy.png")
    before = read_all_files()
    assert "input files" in signn_error(*command.split())
    assert read_all_files() == before


def test_a_replaced_file_keeps_its_mode():
    Path("out.csv").touch()
    private = [Path("out.csv"), *Path("node").glob("[cm]*")]
    for path in private:
        path.chmod(0o640)
    signn_json("predict", "node", "--out", "out.csv")
    sg.load_pretrained("node").save("node", overwrite=True)
    assert [path.stat().st_mode & 0o777 for path in private] == [0o640] * 3


def test_signal_name_is_escaped_in_csv():
    roads, load = followers(30)
    graph = sg.read_edges(roads, signals=load.rename(columns={"value": "@SUM(A1)"}))
    sg.train(graph, epochs=1, progress=False).save("named")
    roads.to_csv("r.csv", index=False)
    load.rename(columns={"value": "@SUM(A1)"}).to_csv("s.csv", index=False)
    signn_json("predict", "named", "r.csv", "--signals", "s.csv", "--out", "out.csv")
    assert list(pd.read_csv("out.csv")) == ["node", "time", "'@SUM(A1)"]


@pytest.mark.parametrize("run", ["node", "link", "forecast"])
def test_a_checkpoint_has_no_path_and_no_id_and_finds_the_data_beside_it(run, monkeypatch):
    stored = b"".join(path.read_bytes() for path in Path(run).iterdir())
    assert not re.search(rb'example\.org|secret-project|"/', Path(run, "config.json").read_bytes())
    assert b"example.org" not in stored
    monkeypatch.setenv("SIGNN_CACHE", "another_machine")
    assert Path(sg.load_pretrained(run).read().source["data"]).parent == Path.cwd()


def test_a_checkpoint_that_moves_alone_finds_its_data_on_this_machine_only(tmp_path, monkeypatch):
    moved = shutil.move("node", tmp_path / "moved")
    assert signn_json("predict", moved, "--out", "out.csv")["rows"] == 150
    monkeypatch.setenv("SIGNN_CACHE", "another_machine")
    assert "The training data is not at" in signn_error("predict", moved, "--out", "out.csv")


def test_relative_path_does_not_reveal_a_distant_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/users/kim")
    source = {"data": "/data/clients/e.csv", "options": {"labels": "/users/kim/hr/teams.csv"}}
    assert locations.make_paths_relative(source, Path("/users/shared/run")) == {
        "data": "../e.csv",
        "options": {"labels": "../teams.csv"},
    }


def test_a_stream_starts_from_data_that_has_moved():
    Path("kept").mkdir()
    signn_json("train", "edges.csv", "--labels", "report_files/nodes.csv", "--out", "run", *FAST)
    for name in ("edges.csv", "report_files/nodes.csv"):
        shutil.move(name, "kept")
    update = ("update", "run", "--state", "state", "--history", "kept/edges.csv")
    assert "--labels" in signn_error(*update)
    assert signn_json(*update, "--labels", "kept/nodes.csv")["edges"] == 900


def test_full_disk_leaves_the_stream_unchanged(monkeypatch):
    def raise_disk_full(*args):
        raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")

    signn_json("update", "link", "--state", "state")
    Path("next.csv").write_text("src,dst\n1,2\n")
    before = read_all_files()
    monkeypatch.setattr(safetensors.torch, "save_file", raise_disk_full)
    assert "No space left" in signn_error("update", "link", "next.csv", "--state", "state")
    assert read_all_files() == before


@pytest.mark.parametrize("command", ["inspect days", "update link --state days", "train edges.csv --out days"])  # fmt: skip
def test_error_names_an_unreadable_directory(command, monkeypatch):
    def raise_permission_error(path):  # Permissions would not stop root.
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(Path, "iterdir", raise_permission_error)
    assert "days: Permission denied" in signn_error(*command.split())


@pytest.mark.parametrize("path", ["loop", "~nobody-at-all/x.csv", "x" * 300, "edges.csv/x"])
def test_invalid_path_gives_no_traceback(path):
    Path("loop").symlink_to("loop")
    for command in (("inspect", path), ("inspect", "edges.csv", "--labels", path), ("eval", path)):
        assert signn_error(*command).startswith(f"signn {command[0]}: ")


def test_closed_pipe_prints_no_error():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "signn_sj", "zoo"]
    process = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, check=False)
    os.close(write_descriptor)
    assert process.stderr == b""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_full_stdout_gives_a_one_line_error():
    command = [sys.executable, "-m", "signn_sj", "zoo"]
    with Path("/dev/full").open("w") as device:
        process = subprocess.run(command, stdout=device, stderr=subprocess.PIPE, check=False)
    assert (process.returncode, process.stderr.count(b"\n")) == (2, 1)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("predict link --top 50000 --out x.csv", "--top"),
        ("anomalies link --top 50000 --out x.html", "--top"),
        ("analyze link --out x.html --nodes " + " ".join(map(str, range(90))), "--nodes"),
        ("train days --out x --model tgat --set fanout=1000000", "--set fanout=N"),
        ("train roads.csv --signals load.csv --out x --set hidden=4096 block_steps=1000", "--set block_steps=N"),
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_request_that_exceeds_memory_is_rejected(command, advice, monkeypatch):
    free = 10**9 if "train" in command else 15 * 10**5
    monkeypatch.setattr(memory, "get_free_memory", lambda: free)
    assert signn("predict", "link", "--out", "small.csv")[0] == 0
    assert advice in signn_error(*command.split())


def test_failed_allocation_gives_no_traceback(monkeypatch):
    monkeypatch.setattr(sg.Model, "features", lambda *_, **__: torch.empty(2**55))
    assert "Out of memory" in signn_error("predict", "link", "--out", "x.csv")


def test_error_names_a_keyword_in_python_and_a_flag_on_the_command_line():
    with pytest.raises(sg.InputError, match="`train_ratio=`"):
        sg.train(sg.read_edges("edges.csv"), train_ratio=40)
    assert "--train-ratio" in signn_error("train", "edges.csv", "--out", "x", "--train-ratio", 40)


def test_every_keyword_in_a_message_has_a_flag_or_a_setting():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {flag for command in commands for flag in command._option_string_actions}
    package = Path(sg.__file__).parent
    for path in package.rglob("*.py"):
        text = path.read_text("utf-8")
        code = re.sub(r'""".*?"""', "", text, flags=re.S)
        for keyword in re.findall(r"`[a-z_]+=[^`]*`", code):
            flag, *value = replace_keywords_with_flags(keyword).split()
            assert flag in flags, (path, keyword)
            assert flag != "--set" or value[0].split("=")[0] in get_setting_names(), (path, keyword)


def test_keywords_are_replaced_with_flags():
    message = replace_keywords_with_flags('Say `date_order="dmy"`, `replay=True` or `lags=N`.')
    assert message == "Say --date-order dmy, --replay or --set lags=N."
