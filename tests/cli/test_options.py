"""Every option of every command is used or refused."""

import re
import shutil

import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.cli.parser import build_parser
from signn_sj.utils.paths import expand_user_path
from tests.helpers import make_orders, signn, signn_error, signn_json

COMMANDS = next(action.choices for action in build_parser()._actions if action.dest == "command")
OPTIONS = [
    (command, action)
    for command, parser in COMMANDS.items()
    for action in parser._actions
    if action.option_strings and action.dest != "help"
]
# The commands that take seconds stop at an unknown node or setting, after all checks of the data.
BASES = {
    "inspect": "{data} --edge-features amount",
    "train": "{data} --edge-label returned --edge-features amount --out new --set batches=1 hidden=2 lr=0.001",
    "eval": "run {data}",
    "predict": "run {data} --out answers.csv",
    "embed": "run {data} --out answers.csv",
    "explain": "run {data} --nodes user1",
    "update": "run {data} --state state",
    "analyze": "run {data} --out page.html --nodes nobody",
    "anomalies": "run {data} --out page.html --nodes nobody",
    "zoo": "",
}  # fmt: skip
# The default value is a name that does not exist, or else 0.
VALUES = {
    "label_kind": "numbers",
    "decimal": ",",
    "date_order": "mdy",
    "engine": "dgl",
    "seed": "-1",
}
# The file on which an option makes a difference.
FILES = {
    "skip_incomplete": "incomplete.csv",
    "date_order": "day_first.csv",
    "allow_corrections": "corrected.csv",
    "allow_jump": "jump.csv",
    "allow_new_scale": "cents.csv",
    "allow_new_ids": "upper_case.csv",
    "replay": "corrected.csv",
}
OVERRIDES = {
    ("train", "resume"): "known.csv --out run",
    ("train", "overwrite"): "known.csv --out run --epochs 1",
    ("analyze", "no_twin"): "run --out page.html",
    ("analyze", "json"): "run --out page.html --no-twin",
    ("anomalies", "json"): "run --out page.html",
    ("update", "overlap"): "run grown.csv --state state",
    ("update", "allow_corrections"): "run corrected.csv --state state --overlap skip --replay",
    ("update", "replay"): "run corrected.csv --state state --overlap skip",
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory, orders = tmp_path_factory.mktemp("options"), make_orders(130)
    known, new = orders[:100], orders[100:]
    variants = {
        "grown": new,
        "incomplete": new.assign(dst=new["dst"].mask(new.index == 110)),
        "corrected": known[:1].assign(dst="user0", src="user0"),
        "jump": new.assign(time=new["time"] + pd.Timedelta("90D")),
        "cents": new.assign(amount=100 * new["amount"]),
        "upper_case": new.assign(src=new["src"].str.upper()),
    }
    for name, rows in variants.items():
        pd.concat([known, rows]).to_csv(directory / f"{name}.csv", index=False)
        rows.to_csv(directory / f"new_{name}.csv", index=False)
    for name, rows in {"day_first": orders, "new_day_first": new}.items():
        rows.to_csv(directory / f"{name}.csv", index=False, date_format="%d/%m/%Y %H:%M:%S")
    known.to_csv(directory / "known.csv", index=False)
    graph = sg.read_edges(directory / "known.csv", edge_label="returned", edge_features="amount")
    sg.train(graph, out=directory / "run", epochs=1, batches=1, hidden=2, progress=False)
    return directory


@pytest.fixture
def run_command(template, tmp_path, monkeypatch):
    """Returns the status and the output without timings, from a fresh copy of the files."""

    def run_command(*arguments):
        monkeypatch.chdir(tmp_path)
        shutil.rmtree("work", ignore_errors=True)
        monkeypatch.chdir(shutil.copytree(template, "work"))
        status, output, errors = signn(*arguments)
        return status, re.sub(r"(?m)^Seconds.*|.*epoch/s.*|.*s/epoch.*", "", output + errors)

    return run_command


@pytest.fixture(scope="module")
def base_results():
    return {}


@pytest.mark.parametrize(
    ("command", "action"), OPTIONS, ids=[f"{name} {action.dest}" for name, action in OPTIONS]
)
def test_an_option_changes_the_result_or_is_refused(command, action, run_command, base_results):
    data = "new_" * (command == "update") + FILES.get(action.dest, "grown.csv")
    base = OVERRIDES.get((command, action.dest), BASES[command]).format(data=data).split()
    base += ["--epochs", "1"] * (command == "train" and "--epochs" not in base)
    value = VALUES.get(action.dest, "0" if action.type in (int, float) else "absent/x.pdf")
    option = [action.option_strings[0], *[value] * (action.nargs != 0)]
    if action.choices and action.dest not in VALUES:
        option[1] = action.choices[0]
    if option[0] in base and action.dest != "set":  # The base's own value is replaced.
        start = base.index(option[0])
        option[1] = "known.csv/x.csv" if action.type is expand_user_path else option[1]
        changed = base[:start] + base[start + 2 :] + option
    else:
        changed = base + option
    if (key := (command, *base)) not in base_results:
        base_results[key] = run_command(*key)
    assert run_command(command, *changed) != base_results[key]


def test_a_repeated_list_option_adds_up(template):
    options = ("--edge-features", "amount", "--edge-features", "channel")
    assert len(signn_json("inspect", template / "known.csv", *options)["edge_features"]) == 2


def test_a_repeated_single_option_is_refused(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(
            ["inspect", "x.csv", "--features", "a.csv", "--features", "b.csv"]
        )
    assert "--features is given twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train known.csv --out new --epochs 1 --set epochs=2", "epochs is given twice"),
        ("train known.csv --out new --task link --edge-label returned", "no effect for the task link"),
        ("train known.csv --out new --task link --edge-features amount --model signn_event --set encoder=signn", "reads no edge features"),
        ("train known.csv --out new --labels labels.csv --edge-features amount --set encoder=signn", "reads no edge features"),
        ("train roads.csv --out new --signals load.csv --features labels.csv", "Remove --features"),
        ("inspect pubmed --time year", "--time applies to a table of edges"),
        ("update run --state state --replay", "no effect without new data"),
    ],
)  # fmt: skip
def test_an_option_that_the_data_make_pointless_is_refused(command, message, template, monkeypatch):
    monkeypatch.chdir(template)
    pd.DataFrame({"node": ["user1", "user2"], "label": [0, 1]}).to_csv("labels.csv", index=False)
    (template / "roads.csv").write_text("src,dst\nuser1,user2\n")
    (template / "load.csv").write_text("time,user1,user2\n0,1,2\n1,2,3\n")
    assert message in signn_error(*command.split())


def test_no_output_replaces_the_split_file(tmp_path, template, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = pd.DataFrame({"node": [f"user{index}" for index in range(20)]})
    nodes.assign(part=["train", "train", "train", "test"] * 5).to_csv("parts.csv", index=False)
    nodes.assign(label=[0] * 10 + [1] * 10).to_csv("labels.csv", index=False)
    graph = sg.read_edges(template / "known.csv", labels="labels.csv")
    sg.create_model(None, graph, split="parts.csv").save("run")
    assert "input files" in signn_error("predict", "run", "--out", "parts.csv")
