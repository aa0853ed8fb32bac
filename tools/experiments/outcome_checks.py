"""Two measurements for models of outcomes: a stronger baseline, and a test of `explain`."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

import signn_sj as sg
from signn_sj.data.graph.build import assemble, disassemble
from signn_sj.engine.summary_inputs import SummaryInputs
from signn_sj.evaluation.baselines.trees import BoostedTrees
from signn_sj.tasks import SupervisedTask
from signn_sj.tasks.predictors.summary import SummaryPredictor

_EXPLAINED_NODE_COUNT = 8  # For each seed.


def measure_explanation_fidelity(model: sg.Model, graph: sg.TemporalGraph) -> tuple[float, float]:
    """Return the mean prediction change on removing five explained, and five random, events.

    The nodes are sampled from the sources of the last tenth of the edges. The random events are
    sampled from each node's latest 20.
    """
    rng = np.random.default_rng(model.settings.seed)
    tables = disassemble(graph)
    order = graph.time.argsort(kind="stable")
    has_enough_events = np.bincount(graph.src, minlength=graph.num_nodes) >= 10
    recent_sources = np.unique(graph.src[order[-len(order) // 10 :]])
    changes = []
    for node in rng.choice(
        recent_sources[has_enough_events[recent_sources]], _EXPLAINED_NODE_COUNT, replace=False
    ):
        name = graph.names[node]
        events = model.explain(graph, [name])
        is_explained = np.zeros(graph.num_edges, bool)
        times = graph.timeline.export_times(graph.time)
        for src, dst, time in zip(events["src"], events["dst"], events["time"], strict=True):
            is_explained |= (
                (times == time) & (graph.ids[graph.src] == src) & (graph.ids[graph.dst] == dst)
            )
        incident_edges = order[(graph.src[order] == node) | (graph.dst[order] == node)]
        is_sampled = np.isin(
            np.arange(graph.num_edges), rng.choice(incident_edges[-21:-1], 5, replace=False)
        )
        predictions = []
        for removed in (is_explained, is_sampled):
            ablated = replace(tables, edges=tables.edges[~removed])
            source = graph.source | {"confirmations": ["allow_corrections"]}
            table = model.predict(assemble(ablated, graph.timeline, True, source), [name])
            predictions.append(table.sort_values("time")[events["question"][0]].iloc[-1])
        changes.append(np.abs(np.array(predictions) - events["answer"][0]))
    explained_change, random_change = np.mean(changes, 0)
    return explained_change, random_change


def score_informed_trees(graph: sg.TemporalGraph, options: dict[str, Any]) -> dict[str, Any]:
    """Return the test scores of boosted trees that receive all inputs of the model's head."""
    model = sg.create_model(None, graph, encoder="none", **options)
    task = cast(SupervisedTask, model.task)
    features = model.features(graph)
    parts = task.split.partition(features.graph, task.get_examples(features.graph, model.settings))
    inputs = cast(SummaryPredictor, task.predictor).get_inputs(features)
    informed = cast(
        SummaryInputs,
        SimpleNamespace(orient=inputs.orient, compute_tree_inputs=inputs.compute_head_inputs),
    )
    objective = task.create_objective(model, parts["train"])
    return BoostedTrees(informed, objective, parts["validation"]).score(parts["test"])
