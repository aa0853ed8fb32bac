"""The commands and their options. This module does not import torch."""

import argparse
import re
from typing import Any

from signn_sj import __version__
from signn_sj.data.io.options import CONFIRMATIONS, get_user_options
from signn_sj.utils.paths import expand_user_path

_DATA_HELP = "an edge file, a directory, an archive or a dataset's name"
_CHECKPOINT_HELP = "a checkpoint's directory, or a name from signn zoo"
_TABLE_HELP = "the .csv or .parquet file to write"
_PAGE_HELP = "the .html file to write"
_TYPE_BY_METAVAR = {
    "FILE": expand_user_path,
    "DIR": expand_user_path,
    "N": int,
    "K": int,
    "R": float,
}


class _StoreOnce(argparse.Action):
    """Reject a repeated option. By default, argparse silently keeps its last value."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        seen = vars(namespace).setdefault("options_seen", set())
        if self.dest in seen:
            parser.error(f"{option} is given twice, and takes one value.")
        seen.add(self.dest)
        setattr(namespace, self.dest, values)


class _CommandParser(argparse.ArgumentParser):
    """The parser of one command."""

    def add_value(self, name: str, metavar: str, text: str, **options: Any) -> None:
        """Add an argument whose type follows from its `metavar`."""
        value_type: Any = _TYPE_BY_METAVAR.get(metavar, str)
        self.add_argument(name, type=value_type, metavar=metavar, help=text, **options)

    def add_list(self, name: str, metavar: str, text: str, **options: Any) -> None:
        self.add_value(name, metavar, text, nargs="+", action="extend", **options)

    def add_switch(self, name: str, text: str) -> None:
        self.add_argument(name, action="store_true", help=text)

    def add_checkpoint_and_data(self, nargs: str | None = None, has_engine: bool = True) -> None:
        self.add_value("checkpoint", "CHECKPOINT", _CHECKPOINT_HELP, nargs=nargs)
        self.add_value("data", "DATA", f"{_DATA_HELP} (default: the training data)", nargs="?")
        self.add_runtime_options(has_engine)

    def add_inference_options(self) -> None:
        self.add_checkpoint_and_data()
        self.add_value("--out", "FILE", _TABLE_HELP, required=True)
        self.add_list("--nodes", "ID", "answer for these nodes only")

    def add_runtime_options(self, has_engine: bool = True) -> None:
        self.set_defaults(device="cpu", engine="fast")
        self.add_value("--device", "D", "where to compute: cpu (the default), cuda, cuda:1, ...")
        if has_engine:
            text = "fast (the default), or dgl to run one DGL snapshot at a time"
            self.add_argument("--engine", choices=["fast", "dgl"], help=text)
        self.add_read_options()

    def add_read_options(self, has_model: bool = True) -> None:
        group = self.add_argument_group("reading the data")
        for option in get_user_options():
            arguments: dict[str, Any] = dict(option.metadata, default=None)
            if arguments.get("action") == "negatable":
                arguments["action"] = argparse.BooleanOptionalAction
            if "nargs" in arguments:
                arguments["action"] = "extend"
            if has_model or option.name not in CONFIRMATIONS:
                group.add_argument(_format_flag(option.name), **arguments)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "signn", description="SiGNN: a spiking network for temporal graphs."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser
    )

    def add_command(name: str, module: str, text: str) -> _CommandParser:
        """The command calls `run_<name>` in `signn_sj.cli.<module>`."""
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.register("action", None, _StoreOnce)
        command.set_defaults(module=module)
        command.add_switch("--json", "print the result as one JSON object")
        return command

    command = add_command("inspect", "inspect", "Show how a graph is understood.")
    command.add_value("data", "DATA", _DATA_HELP)
    command.add_read_options(has_model=False)

    command = add_command("train", "train", "Train a model, score it and save it.")
    command.add_value("data", "DATA", _DATA_HELP)
    command.add_value("--out", "DIR", "the directory to save the checkpoint in", required=True)
    command.add_value(
        "--model",
        "NAME",
        "the model, such as signn. The default is signn_plus for fixed classes of fewer than "
        "100,000 nodes, blocks for a forecast, and otherwise signn_event. An unknown name lists all.",
    )
    command.add_value(
        "--task",
        "TASK",
        "node, outcome, link, edge, time or forecast. The default is forecast with signals, "
        "outcome with dated labels or numbers, node or edge with other labels, and otherwise link.",
    )
    command.add_value(
        "--train-ratio",
        "R",
        "the share of the labels or snapshots to learn from; the rest is the test",
    )
    command.add_value(
        "--test-from", "TIME", "instead of a ratio, the time at which the test starts"
    )
    command.add_value("--split", "FILE", "instead of a ratio, your own split as rows of node,part")
    command.add_value(
        "--horizon", "PERIOD", "how long after its time a label is known, such as 30d"
    )
    command.add_list(
        "--seed",
        "N",
        "the random seed; several seeds train one model each and report the mean",
        default=[],
    )
    command.add_value(
        "--protocol",
        "NAME",
        "for links, the published protocol to train and score under: tgb or dyglib",
    )
    command.add_value("--init", "CHECKPOINT", "start from this checkpoint's weights and settings")
    command.add_value("--epochs", "N", "how many epochs to train for")
    command.add_list(
        "--set",
        "KEY=VALUE",
        "change settings of the model, such as neuron=plif hidden=64,32",
        default=[],
    )
    command.add_switch("--resume", "continue the interrupted run in --out")
    command.add_switch("--overwrite", "replace the run in --out")
    command.add_runtime_options()

    command = add_command("eval", "evaluate", "Score a checkpoint beside a simple baseline.")
    command.add_checkpoint_and_data(nargs="?")
    command.add_switch("--all", "check every pretrained checkpoint against its recorded scores")
    command.add_value("--out", "FILE", "with --all, the file to write the table of results to")
    command.add_value("--batch-size", "N", "how many nodes to score at a time")
    command.add_value(
        "--protocol", "NAME", "tgb, to score a link model that was trained under dyglib"
    )
    command.add_value(
        "--negatives", "FILE", "for links, your own negatives as rows of src,dst,time"
    )

    command = add_command(
        "predict", "tables", "Write a model's predictions: classes, partners, times or forecasts."
    )
    command.add_inference_options()
    command.add_value("--plot", "FILE", "for forecasts, a .png, .svg or .pdf file to draw them in")
    command.add_value(
        "--top", "K", "for links, how many partners to list for each node (default: 10)"
    )
    command.add_switch("--new-only", "for links, leave out the partners that a node has met")
    command.add_value(
        "--pairs", "FILE", "for links, score the pairs in these rows of src,dst[,time]"
    )
    command.add_value("--at", "FILE", "for outcomes, answer the queries in these rows of node,time")
    command.add_value("--as-of", "TIME", "use only what came before this time")

    add_command("embed", "tables", "Write each node's embedding.").add_inference_options()

    command = add_command("explain", "explain", "List the past events that moved an answer most.")
    command.add_checkpoint_and_data(has_engine=False)
    command.add_list(
        "--nodes",
        "ID",
        "the nodes whose outcome, or whose latest edge's label, is explained",
        required=True,
    )
    command.add_value("--top", "K", "how many events to list for each node (default: 5)")
    command.add_value("--state", "DIR", "explain from this stream, instead of DATA")
    command.add_value("--as-of", "TIME", "explain the answer at this time")
    command.add_value("--out", "FILE", _TABLE_HELP)

    command = add_command(
        "update", "update", "Add or correct a stream's edges, labels or features, and predict."
    )
    command.add_value("checkpoint", "CHECKPOINT", _CHECKPOINT_HELP)
    command.add_value("edges", "NEW_EDGES", "a file of new edges", nargs="?")
    command.add_value("--state", "DIR", "the directory that keeps the stream", required=True)
    command.add_value("--out", "FILE", f"{_TABLE_HELP} the predictions to")
    command.add_value(
        "--history", "DATA", "the data that a new stream starts from (default: the training data)"
    )
    text = "whether to skip edges that the stream has already, or count them again"
    command.add_argument("--overlap", choices=["skip", "keep"], help=text)
    command.add_switch("--replay", "accept late data, and recompute the whole history")
    command.add_value("--as-of", "TIME", "write the predictions for this time")
    command.add_switch("--undo", "revert the last update")
    command.add_runtime_options()

    command = add_command(
        "analyze", "reports", "Write an HTML report on a model's scores, errors, spikes and energy."
    )
    command.add_checkpoint_and_data()
    command.add_value("--out", "FILE", _PAGE_HELP, required=True)
    command.add_list("--nodes", "ID", "the nodes whose neurons are drawn (default: the busiest)")
    command.add_switch("--no-twin", "do not train the twin without spikes for its score")

    command = add_command(
        "anomalies",
        "reports",
        "Write an HTML report on the nodes and snapshots with unusual contacts.",
    )
    command.add_checkpoint_and_data(has_engine=False)
    command.add_value("--out", "FILE", _PAGE_HELP, required=True)
    command.add_list("--nodes", "ID", "list these nodes in every snapshot")
    command.add_value(
        "--top", "K", "without --nodes, how many to list in each snapshot (default: 10)"
    )

    add_command("zoo", "zoo", "List the pretrained checkpoints.")
    return parser


def _format_flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _collect_flags(parser: argparse.ArgumentParser) -> set[str]:
    """Return the option strings of `parser` and of its subparsers."""
    flags: set[str] = set()
    for action in parser._actions:
        flags.update(action.option_strings)
        if isinstance(action.choices, dict):
            flags.update(*map(_collect_flags, action.choices.values()))
    return flags


def replace_keywords_with_flags(message: str) -> str:
    """Rewrite the keywords in an `InputError` message, such as `every="7d"`, as flags.

    A keyword without a flag is a setting, and becomes an argument of `--set`.
    """
    flags = _collect_flags(build_parser())

    def replace_keyword(match: re.Match[str]) -> str:
        flag = _format_flag(match[1])
        value = match[2].strip("'\"()")
        if flag not in flags:
            return f"--set {match[1]}={value}"
        return flag if value in ("", "True") else f"{flag} {value}"

    return re.sub(r"`([a-z_]+)=([^`]*)`", replace_keyword, message)
