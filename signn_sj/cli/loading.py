"""Loading of the checkpoint and the graph that a command names."""

from argparse import Namespace
from dataclasses import replace

from signn_sj.data.graph import TemporalGraph
from signn_sj.factory import load_pretrained
from signn_sj.model import Model


def load_model(checkpoint: str, args: Namespace) -> Model:
    """Load `checkpoint` with the command's `--device` and `--engine`."""
    model = load_pretrained(checkpoint, args.device)
    model.engine = args.engine
    return model


def apply_allow_jump(graph: TemporalGraph, args: Namespace) -> TemporalGraph:
    """Add `--allow-jump` to the confirmations of a stream's graph, for a distant `--as-of`."""
    confirmations = [*graph.source["confirmations"], *["allow_jump"] * bool(args.allow_jump)]
    return replace(graph, source=graph.source | {"confirmations": confirmations})
