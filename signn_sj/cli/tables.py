"""`signn predict` and `signn embed`"""

from argparse import Namespace

from signn_sj.cli.common import CommandResult, get_read_options, get_set_options
from signn_sj.cli.loading import load_model
from signn_sj.data.io.output import OutputGuard, validate_table_path, write_table
from signn_sj.errors import InputError
from signn_sj.utils import distributed

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def run_predict(args: Namespace) -> CommandResult:
    validate_table_path(args.out)
    model = load_model(args.checkpoint, args)
    graph = model.read(args.data, **get_read_options(args))
    plot_path = getattr(args, "plot", None)
    query_files = get_set_options(args, "pairs", "at").values()
    OutputGuard([graph.source, model.source], *query_files).validate_files(args.out, plot_path)
    if plot_path and not (model.task.reads_signals and plot_path.suffix.lower() in _PLOT_SUFFIXES):
        raise InputError("--plot draws a forecast, into a file that ends in .png, .svg or .pdf.")
    if args.command == "embed":
        table = model.embed(graph, args.nodes)
    else:
        options = get_set_options(args, "top", "new_only", "pairs", "at", "as_of")
        table = model.predict(graph, args.nodes, **options)
    distributed.run_on_rank_zero(lambda: write_table(table, args.out))
    if plot_path:
        from signn_sj.analysis.figures import save_forecast_plot  # Matplotlib imports slowly.

        distributed.run_on_rank_zero(
            lambda: save_forecast_plot(model.schema.conform(graph), table, plot_path)
        )
    return {"rows": len(table), "out": str(args.out)}, f"Wrote {len(table):,} rows to {args.out}"


run_embed = run_predict
