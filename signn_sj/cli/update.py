"""`signn update`"""

from argparse import Namespace
from typing import Any

from signn_sj.cli.common import CommandResult, get_read_options, validate_unset
from signn_sj.cli.loading import apply_allow_jump, load_model
from signn_sj.data.io import atomic
from signn_sj.data.io.inference.column_names import normalize_name
from signn_sj.data.io.locations import path_exists
from signn_sj.data.io.options import CONFIRMATIONS
from signn_sj.data.io.output import OutputGuard, validate_table_path, write_table
from signn_sj.data.io.parse_result import get_edge_result
from signn_sj.errors import InputError
from signn_sj.model import Model
from signn_sj.streaming import Stream
from signn_sj.utils.paths import resolve_real_path

_NODE_TABLES = ("labels", "features")
_COUNT_MESSAGES = {
    "corrected_edges": "Replaced {:,} edges by their corrections.",
    "skipped_rows": "Skipped {:,} rows without a source, target or time.",
    "repeated_edges": "Skipped {:,} edges that the stream had already; --overlap keep counts them "
    "again.",
}


def run_update(args: Namespace) -> CommandResult:
    options = get_read_options(args)
    if args.out:
        validate_table_path(args.out)
    has_state = bool(atomic.list_directory(args.state))
    if has_state and args.history:
        raise InputError(
            f"{args.state} has its history already. Drop --history, or use a new --state directory."
        )
    if args.undo and (args.edges or options or not has_state):
        raise InputError("--undo takes the --state of a stream that exists, and no new data.")
    if not args.out:
        validate_unset(args, "without --out", "as_of", *["engine"] * (args.engine != "fast"))
    if not (args.edges or args.labels or args.features):
        unread = CONFIRMATIONS if has_state and not args.as_of else ()
        validate_unset(args, "without new data", "overlap", "replay", *unread)
    model = load_model(args.checkpoint, args)
    if has_state:
        stream = Stream.load(args.state, model)
    else:
        history_options = _get_history_options(model, args, options)
        stream = Stream(
            model, model.read(args.history, **_get_shared_options(model, options) | history_options)
        )
        options = {name: value for name, value in options.items() if name not in history_options}
    previous_graph = stream.graph
    new_files = (args.edges, args.labels, args.features)
    OutputGuard([model.source, previous_graph.source], *new_files).validate_files(args.out)

    if args.undo:
        stream.undo()
    counts = stream.update(args.edges, overlap=args.overlap, replay=args.replay, **options)
    graph = stream.graph
    if args.out:
        _save_with_predictions(stream, args)
    elif not has_state or graph is not previous_graph:
        stream.save(args.state)

    summary = "Added {edges:,} edges, {labels:,} labels and {features:,} feature rows."
    lines = [summary.format(**counts)]
    if args.undo:
        lines = [
            f"Took back the last update, with {previous_graph.num_edges - graph.num_edges:,} edges."
        ]
    lines += [text.format(counts[key]) for key, text in _COUNT_MESSAGES.items() if counts[key]]
    lines.append(f"The stream has {graph.num_nodes:,} nodes and {graph.num_snapshots} snapshots.")
    added = {key if "_" in key else f"new_{key}": n for key, n in counts.items()}
    sizes = {"nodes": graph.num_nodes, "edges": graph.num_edges, "snapshots": graph.num_snapshots}
    return added | sizes, "\n".join(lines)


def _save_with_predictions(stream: Stream, args: Namespace) -> None:
    """Publish `--out` only after the state is saved. If writing it fails, save nothing."""
    if args.as_of is None:
        table = stream.predict()
    else:
        table = stream.model.predict(apply_allow_jump(stream.graph, args), as_of=args.as_of)
    # `save` deletes temporary files in its directory.
    if resolve_real_path(args.out).is_relative_to(resolve_real_path(args.state)):
        stream.save(args.state)
        write_table(table, args.out)
        return
    with atomic.write_atomically(args.out) as temporary_path:
        write_table(table, temporary_path)
        stream.save(args.state)


def _get_shared_options(model: Model, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that apply to a new stream's history as well as to its first update."""
    edge_result = get_edge_result(model.source)
    columns = {normalize_name(name) for name, _ in edge_result.get("columns", ())}
    has_key = {*map(normalize_name, options.get("key", ()))} <= columns
    return {k: v for k, v in options.items() if k in CONFIRMATIONS or (k == "key" and has_key)}


def _get_history_options(model: Model, args: Namespace, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that apply to a new stream's history, and not to its first update.

    `labels` and `features` qualify if the training files are missing, or the data were in memory.
    """
    stored = model.source.get("options", {})
    was_in_memory = not model.source.keys() & {"data", "dataset"}
    tables = {
        name: options[name]
        for name in _NODE_TABLES
        if name in options and (not path_exists(stored[name]) if name in stored else was_in_memory)
    }
    if args.edges is None and len(tables) == len(options.keys() & set(_NODE_TABLES)):
        return options  # The update has no data of its own.
    return tables
