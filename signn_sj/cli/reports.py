"""`signn analyze` and `signn anomalies`"""

import sys
from argparse import Namespace
from pathlib import Path

from signn_sj.analysis.anomalies import anomalies
from signn_sj.analysis.anomaly_report import format_finding_cards, write_anomaly_page
from signn_sj.analysis.page import Page, get_side_directory
from signn_sj.analysis.report import Report
from signn_sj.analysis.surprise import predicts_partners
from signn_sj.cli.common import CommandResult, get_read_options, get_set_options, validate_unset
from signn_sj.cli.loading import load_model
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io.output import OutputGuard
from signn_sj.errors import InputError
from signn_sj.model import Model
from signn_sj.training.run import has_twin, train_twin


def run_analyze(args: Namespace) -> CommandResult:
    model, graph, name = _load_inputs(args)
    report = Report(model, model.features(graph), args.out, name, args.nodes)
    twin = None
    if has_twin(model) and not args.no_twin:
        print("Training its twin without spikes. --no-twin skips this.", file=sys.stderr)
        twin = train_twin(model, graph)
    summary = report.write(twin)
    return summary, f"{summary['summary']}\nWrote {args.out}"


def run_anomalies(args: Namespace) -> CommandResult:
    if args.nodes:
        validate_unset(args, "with --nodes", "top")
    model, graph, name = _load_inputs(args)
    result = anomalies(model, graph, **get_set_options(args, "nodes", "top"))
    page = Page(args.out, f"Anomalies by {name}")
    summary = write_anomaly_page(page, result, graph, bool(args.nodes), predicts_partners(model))
    findings = (
        "\n  ".join(f"{label}: {text}" for label, text in card.items())
        for card in format_finding_cards(summary["flagged"])
    )
    return summary, "\n".join([summary["summary"], *findings, f"Wrote {args.out}"])


def _load_inputs(args: Namespace) -> tuple[Model, TemporalGraph, str]:
    """Validate `--out`. Return the model, the graph, and the checkpoint's name without its path."""
    if args.out.suffix.lower() not in (".html", ".htm") or args.out.is_dir():
        raise InputError(f"{args.out} must be a file that ends in .html.")
    model = load_model(args.checkpoint, args)
    graph = model.read(args.data, **get_read_options(args))
    inputs = OutputGuard([graph.source, model.source])
    inputs.validate_files(args.out, get_side_directory(args.out) / "any")
    inputs.validate_directory(get_side_directory(args.out))
    return model, graph, Path(args.checkpoint).absolute().name
