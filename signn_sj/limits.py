"""Estimates of memory and disk, and the rejection of what would not fit, before any long work."""

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.features.spec import FeatureSpec
from signn_sj.models.settings import Settings
from signn_sj.models.sizes import GraphSize, get_table_layout
from signn_sj.ops.tables import require_disk_space
from signn_sj.tasks import TASKS
from signn_sj.utils.memory import require_memory


def count_rows(graph: TemporalGraph) -> int:
    """The (node, snapshot) pairs that exist."""
    return int(np.clip(graph.num_snapshots - graph.born, 0, None).sum())


def _measure_graph(graph: TemporalGraph, spec: FeatureSpec) -> GraphSize:
    return GraphSize(
        nodes=graph.num_nodes,
        edges=graph.num_edges,
        snapshots=graph.num_snapshots,
        rows=count_rows(graph),
        slots=1 + len(graph.relations),
        in_feats=spec.get_width(graph),
        edge_feats=sum(coder.width for coder in spec.edge_coders),
        is_timed=spec.is_timed,
    )


def validate_memory(graph: TemporalGraph, settings: Settings, spec: FeatureSpec) -> None:
    """Reject a graph whose features, and one pass of the model, would not fit."""
    if not spec.is_timed:
        graph.limit_snapshots()
    size = _measure_graph(graph, spec)
    tables: list[float] = [size.nodes * len(graph.classes) * len(spec.labels.propagation)]
    floats = 9.0 * size.edges * size.edge_feats  # Both ends have them, in several tables.
    rows, limit = get_table_layout(size, spec)
    if settings.encoder:
        floats, layer_table = settings.encoder.memory(size)
        label_free = rows * spec.get_label_free_width(graph)
        labelled = rows * spec.get_label_width(graph) * (spec.labels.folds + 1)
        tables += [label_free, labelled, layer_table]
    floats += sum(min(table, limit) for table in tables)
    disk = 4 * sum(table for table in tables if table > limit)

    subject = f"{size.nodes:,} nodes and {size.snapshots} snapshots"
    advice = (
        "Use fewer snapshots (`snapshots=N`) or features, or narrower layers (`hidden=(32,16)`)."
    )
    require_memory(4 * floats + size.edges * TASKS[settings.task].bytes_per_edge, subject, advice)
    if disk:
        # Node classes may need tables for the labelled nodes alone. Inputs are checked again when built.
        is_partial = TASKS[settings.task].reads_node_classes
        require_disk_space(disk * (np.mean(graph.labels >= 0) if is_partial else 1), subject)


def validate_training_step(graph: TemporalGraph, settings: Settings, spec: FeatureSpec) -> None:
    """A training step keeps what it computes for the backward pass, and none of that goes to disk."""
    size = _measure_graph(graph, spec)
    workload = TASKS[settings.task].workload(graph, size, settings)
    floats = workload.floats
    if settings.encoder:
        floats += settings.encoder.step_floats(size, workload)
    if settings.inputs.uses_walks:
        vectors = size.rows if settings.encoder else size.nodes
        floats += 30 * settings.inputs.walks * size.nodes + settings.inputs.structure_dims * vectors
    require_memory(4 * floats, f"Training steps on {size.nodes:,} nodes", workload.advice)
