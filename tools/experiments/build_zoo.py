"""Train the zoo's checkpoints that are missing, and write their cards. Delete one to retrain it."""

import io
import json
from contextlib import redirect_stdout
from typing import Any

from signn_sj import cli
from signn_sj.cli.scores import get_card_scores, get_score_digits
from signn_sj.data.io import atomic, datasets
from signn_sj.tasks import TASKS
from signn_sj.utils.paths import get_bundled_directory
from signn_sj.utils.score_names import format_baseline_name

ZOO = {
    **{
        f"{model}.{name}_{percent}": f"{name} --model {model} --train-ratio {percent / 100}"
        for model, name in (("signn", "dblp"), ("signn_plus", "dblp"), ("signn", "tmall"))
        for percent in (40, 60, 80)
    },
    **{f"signn_event.tmall_{p}": f"tmall --train-ratio {p / 100}" for p in (40, 60, 80)},
    "signn.pubmed": "pubmed --model signn",
    **{f"signn_plus.{name}": name for name in ("pubmed", "arxivai", "patent12k", "school")},
    **{f"spikenet.{x}_40": f"{x} --model spikenet --train-ratio 0.4" for x in ("dblp", "tmall")},
    "signn_sparse.dblp_40": "dblp --train-ratio 0.4 --set spike_penalty=0.3",
    **{f"signn_plus.{name}": f"{name} --model signn_plus" for name in ("uci", "bitcoin_otc")},
    **{
        f"signn_event.{name}": f"{name} --protocol dyglib" for name in ("wikipedia", "uci", "enron")
    },
    "signn_event.wikipedia_bans": "wikipedia_bans",
    "signn_event.bitcoin_otc": "bitcoin_otc --test-from 1388289751",  # The last 15% of the ratings.
    "signn_event_sparse.uci": "uci --protocol dyglib --set hidden=16,32 activation=spikes spike_penalty=25",
    "signn_event.dblp_40": "dblp --model signn_event --train-ratio 0.4",
    **{f"blocks.{name}": f"{name} --set loss=mse" for name in ("chickenpox", "england_covid")},
    "blocks.los_loop": "los_loop --set lags=12 horizon=12",
}


def run_cli(*arguments: str) -> dict[str, Any]:
    with redirect_stdout(io.StringIO()) as output:
        if status := cli.main([*arguments, "--json"]):
            raise SystemExit(status)
    return json.loads(output.getvalue())


def describe_protocol(report: dict[str, Any]) -> str:
    split = (
        "Split by time" if TASKS[report["task"]].splits_by_time else "Stratified split with seed 42"
    )
    if "protocol" in report:
        split = f"Event by event, under the protocol {report['protocol']}"
    counts = "{train:,} training, {validation:,} validation and {test:,} test".format(
        **report["examples"]
    )
    epoch = "Epoch {best_epoch} of {epochs}, chosen on validation. Seed 0.".format(**report)
    return f"{split}: {counts} {TASKS[report['task']].example_name}. {epoch}"


def write_card(name: str, training_report: dict[str, Any]) -> None:
    arguments = ZOO[name]
    dataset = datasets.read_card(arguments.split()[0])
    report = run_cli("eval", name)
    fields = {
        "data": dataset["about"],
        "credit": dataset["credit"],
        "protocol": describe_protocol(training_report),
        "command": f"signn train {arguments} --out {name}",
    }
    lines = [f"{key} = {json.dumps(text)}" for key, text in fields.items()]
    baseline = format_baseline_name(report["baseline"]["model"])
    lines += ["", f"[scores]  # F1 and the spike rate are in percent. The baseline: {baseline}."]
    lines += [
        f"{key} = {value:.{get_score_digits(key) + 1}f}"
        for key, value in get_card_scores(report).items()
    ]
    path = get_bundled_directory("zoo") / name / "card.toml"
    atomic.write_bytes(path, "\n".join([*lines, ""]).encode())


def main() -> None:
    for name, arguments in ZOO.items():
        directory = get_bundled_directory("zoo") / name
        if not (directory / "card.toml").exists():
            options = *arguments.split(), "--out", str(directory), "--resume"
            write_card(name, run_cli("train", *options))
            (directory / atomic.LOCK).unlink(missing_ok=True)


if __name__ == "__main__":
    main()
