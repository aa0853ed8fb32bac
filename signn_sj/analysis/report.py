"""The page of `signn analyze`: a summary, the classifier's errors, and the spikes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from signn_sj.analysis.classifier_report import add_classifier_section
from signn_sj.analysis.formatting import convert_to_days, describe_graph, format_energies
from signn_sj.analysis.neurons import record_traces
from signn_sj.analysis.page import Page
from signn_sj.analysis.recording import get_recorder
from signn_sj.analysis.spike_report import add_spike_sections
from signn_sj.checkpoint.storage import Json
from signn_sj.engine.store import FeatureStore
from signn_sj.model import Model
from signn_sj.scoring import create_report
from signn_sj.tasks.inference import choose_nodes
from signn_sj.utils.score_names import (
    MetricFormat,
    format_baseline_name,
    get_part_scores,
    get_reported_metrics,
    get_reported_part,
)

_MAX_SUMMARY_METRICS = 2
_DURATION_METRICS = {"mae", "median_error"}  # A task that reports both predicts times.


class Report:
    """The constructor validates the input and adds the sections, and `write` adds the summary.

    `nodes` has the ids of the nodes to trace. The default is the node with the most edges.
    """

    def __init__(
        self,
        model: Model,
        features: FeatureStore,
        path: Path,
        name: str,
        nodes: Iterable[object] | None = None,
    ) -> None:
        self.model = model
        self.graph = graph = features.graph
        self.page = Page(path, f"Spikes of {name}")
        degrees = torch.from_numpy(np.bincount(np.append(graph.src, graph.dst)))
        traced_nodes = degrees.argmax()[None] if nodes is None else choose_nodes(graph, nodes)
        traces = record_traces(get_recorder(model), features, traced_nodes)

        self.scores = create_report(model, features, {})
        self.part = get_reported_part(self.scores)
        example_count = self.scores["examples"][self.part]
        self.examples = f"{example_count:,} {self.part} {model.task.example_name}"
        if result := model.task.classify(model, features, self.part):
            add_classifier_section(self.page, result, self.examples, self.scores.get("rare_class"))
        self.spike_summary = add_spike_sections(self.page, model, features, traces)

    def write(self, twin: Model | None = None) -> Json:
        """Write the page, with the scores of a trained `twin` if given. Returns the JSON summary."""
        metrics = get_reported_metrics(self.scores)
        main_metric = self.model.task.metric
        keys = sorted(metrics, key=lambda key: main_metric not in (key, metrics[key].title))
        keys = keys[:_MAX_SUMMARY_METRICS]
        reports = {
            "model": self.scores,
            "twin": twin.report if twin else None,
            "baseline": self.scores["baseline"],
        }
        scores = {
            side: {key: get_part_scores(self.part, side_report).get(key) for key in keys}
            for side, side_report in reports.items()
            if side_report
        }
        rows = []
        for key in keys:
            values = (scores.get(side, {}).get(key) for side in reports)
            cells = (self._format_score(key, metrics[key], value) for value in values)
            rows.append([metrics[key].title, *cells])

        baseline = format_baseline_name(self.scores["baseline"]["model"])
        title, model_score, twin_score, baseline_score = rows[0]
        rate = f"{self.spike_summary['rate_existing']:.1%}"
        rows.append(["Firing rate", rate, "-", "-"])
        lead = f"On {self.examples}, its {title} is {model_score}, against "
        lead += f"{twin_score} without spikes and " if twin else ""
        lead += f"{baseline_score} for {baseline}. Its neurons fire at {rate} of their steps."
        if plain_energy := self.spike_summary.get("estimated_plain_energy_pj"):
            energy = self.spike_summary["estimated_energy_pj"]
            rows.append(["Energy, est.", *format_energies([energy, plain_energy]), "-"])
            lead += f" It takes an estimated {energy / plain_energy:.2f} times the energy that it "
            lead += "would without spikes."

        self.page.begin_summary(lead)
        self.page.add_cells([["", "This model", "Its twin", "Baseline"], *rows])
        note = "The twin is the same model with its spikes taken out"
        note += ", trained with the same settings." if twin else ". It was not trained."
        note += f" The baseline is {baseline}. {self.scores.get('note', '')}"
        self.page.add_text(f"{note} {describe_graph(self.graph)}", "note")
        summary = {"summary": lead, "part": self.part, "scores": scores}
        return summary | self.spike_summary | self.page.write()

    def _format_score(self, key: str, metric: MetricFormat, value: float | None) -> str:
        if value is None:
            return "-"
        if key in _DURATION_METRICS and self.scores["validation"].keys() >= _DURATION_METRICS:
            duration, unit = convert_to_days(self.graph.timeline, value)
            return f"{duration:,.2f} {unit}"
        return metric.format_value(value)
