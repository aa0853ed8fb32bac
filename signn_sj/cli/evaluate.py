"""`signn eval`"""

from argparse import Namespace
from typing import Any

import pandas as pd

import signn_sj
from signn_sj import scoring
from signn_sj.analysis.formatting import format_layer_names
from signn_sj.analysis.rates import compute_firing_rates
from signn_sj.analysis.recording import has_spikes
from signn_sj.cli.common import (
    CommandResult,
    format_table,
    get_read_options,
    get_set_options,
    validate_unset,
)
from signn_sj.cli.loading import load_model
from signn_sj.cli.scores import (
    describe_scores,
    format_card_cells,
    get_card_scores,
    matches_card,
    select_reproducible_scores,
)
from signn_sj.data.io import atomic
from signn_sj.data.io.output import OutputGuard
from signn_sj.errors import InputError, require_positive
from signn_sj.tasks import TASKS
from signn_sj.utils import distributed
from signn_sj.utils.paths import get_bundled_directory
from signn_sj.utils.score_names import format_baseline_name
from signn_sj.utils.zoo_index import find_checkpoint, list_pretrained, read_zoo_card


def run_eval(args: Namespace) -> CommandResult:
    if args.all == (args.checkpoint is not None):
        raise InputError("Give a checkpoint, or --all. `signn zoo` lists the pretrained ones.")
    if args.all:
        require_positive("batch_size", args.batch_size)
        validate_unset(args, "with --all", *get_read_options(args), "protocol", "negatives")
        return _evaluate_zoo(args)
    validate_unset(args, "without --all", "out")
    report = _evaluate_checkpoint(args.checkpoint, args)
    text = describe_scores(report, args.checkpoint, TASKS[report["task"]])
    if rates := report["spike_rates"]:
        text += "\n\n" + _format_rates(pd.DataFrame(rates))
    return report, text


def _format_rates(rates: pd.DataFrame) -> str:
    titles = ["existing nodes", "all nodes"] if "rate_all" in rates else ["at their events"]
    percentages = 100 * rates.filter(like="rate_").set_index(format_layer_names(rates))
    return format_table([["Spike rate, %", *titles], *map(list, percentages.itertuples())])


def _evaluate_checkpoint(name: str, args: Namespace) -> dict[str, Any]:
    model = load_model(name, args)
    if not args.all:
        scoring.validate_batch_size(model, args.batch_size)
    graph = model.read(args.data, **get_read_options(args))
    OutputGuard([graph.source], find_checkpoint(name), args.negatives).validate_files(args.out)
    features, seconds = scoring.prepare_features(model, graph)
    spikes: dict[str, Any] = {"spike_rates": []}
    if has_spikes(model):  # This pass runs first, as the warm-up for the timed one.
        rates = compute_firing_rates(
            model, features, nodes=model.task.get_example_nodes(features.graph)
        )
        spikes["spike_rate"] = float(rates["spikes"].sum() / rates["neuron_steps"].sum())
        spikes["spike_rates"] = rates.fillna(0).to_dict("records")
    with model.using(nodes_at_once=args.batch_size):
        report = scoring.create_report(
            model, features, seconds, **get_set_options(args, "protocol", "negatives")
        )
    parameter_count = sum(p.numel() for p in model.parameters())
    return report | {"parameters": parameter_count, "spike_rate": report.get("spike_rate")} | spikes


def _evaluate_zoo(args: Namespace) -> CommandResult:
    reports = {name: _evaluate_checkpoint(name, args) for name in list_pretrained()}
    lines = [
        "| checkpoint | on test | model | baseline | spike rate | the baseline | parameters | "
        "inference, s | as on its card |",
        "|---" * 9 + "|",
    ]
    for name, report in reports.items():
        scores = get_card_scores(report)
        report["matches_card"] = matches_card(
            scores, select_reproducible_scores(read_zoo_card(name)["scores"], report)
        )
        cells = [
            f"`{name}`",
            *format_card_cells(scores),
            format_baseline_name(report["baseline"]["model"]),
            f"{report['parameters']:,}",
            f"{report['seconds']['inference']:.2f}",
            "yes" if report["matches_card"] else "NO",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    ok = all(report["matches_card"] for report in reports.values())
    table = "\n".join(lines)
    in_checkout = not get_bundled_directory("zoo").is_relative_to(signn_sj.__path__[0])
    if out := args.out or (
        get_bundled_directory("zoo") / "results.md" if in_checkout and ok else None
    ):
        distributed.run_on_rank_zero(
            lambda: atomic.write_bytes(out, f"{_RESULTS_HEADER}\n{table}\n".encode())
        )
    return {"ok": ok, "checkpoints": reports}, table


_RESULTS_HEADER = """# The zoo's results

Written by `python tools/eval.py --all`. Scores are on the test part, for the one seed that is
shipped, and F1 is in percent. The spike rate is over existing nodes, and for node classes over the
labelled ones. Inference is warm, with the inputs prepared: for all labelled nodes, or for the
validation and test parts of the other tasks, or under a protocol for the test part.
"""
