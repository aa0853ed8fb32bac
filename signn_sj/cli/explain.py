"""`signn explain`"""

from argparse import Namespace

import pandas as pd

from signn_sj.cli.common import CommandResult, get_read_options, get_set_options, validate_unset
from signn_sj.cli.loading import apply_allow_jump, load_model
from signn_sj.data.io.output import OutputGuard, validate_table_path, write_table
from signn_sj.errors import InputError
from signn_sj.streaming import Stream


def run_explain(args: Namespace) -> CommandResult:
    if args.out:
        validate_table_path(args.out)
    model = load_model(args.checkpoint, args)
    if args.state and args.data:
        raise InputError("Give DATA or --state, not both.")
    if args.state:
        validate_unset(args, "with --state", *get_read_options(args).keys() - {"allow_jump"})
        graph = apply_allow_jump(Stream.load(args.state, model).graph, args)
    else:
        graph = model.read(args.data, **get_read_options(args))
    OutputGuard([graph.source, model.source]).validate_files(args.out)
    table = model.explain(graph, args.nodes, **get_set_options(args, "top", "as_of"))
    if args.out:
        write_table(table, args.out)
    printable = table.astype({"time": str}) if graph.timeline.dates else table
    events = printable.astype(object).where(printable.notna(), None).to_dict("records")
    return {"events": events}, _format_explanations(printable)


def _format_explanations(table: pd.DataFrame) -> str:
    key_columns = table.filter(
        ["node", "node_type", "about", "question", "answer"]
    ).columns.tolist()
    parts = []
    for (*_, about, question, answer), events in table.groupby(key_columns, sort=False):
        event_table = events.drop(columns=key_columns).to_string(
            index=False, na_rep="", formatters={"effect": "{:+.3g}".format}
        )
        parts.append(f"{about}: {question} is {answer:.3g}\n{event_table}")
    note = "An effect is the answer, less what it would be without that event."
    return "\n\n".join([*parts, note]) if parts else "No past event has moved these answers."
