"""The anomaly detectors that are evaluated on the test snapshots of `uci`."""

from dataclasses import replace

import pandas as pd

import signn_sj as sg
from signn_sj.analysis.anomalies import aggregate_contacts
from signn_sj.analysis.surprise import compute_surprise
from signn_sj.data.split import SnapshotSplit
from signn_sj.data.validation.history import HistoryDigest

TRIAL_COUNT = 20
COUNT_RULE = "Rule: surprise from counts of earlier partners"


class Detectors:
    """The default model, its head alone, the zoo's checkpoint, and a count-based rule."""

    def __init__(self) -> None:
        self.graph = sg.load_dataset("uci")
        default_model = sg.train(self.graph)
        assert isinstance(default_model.split, SnapshotSplit)
        self.test_snapshots = default_model.split.snapshots("test")
        self.models = {
            "`signn_event`": default_model,
            "Its head alone": sg.train(self.graph, encoder="none"),
            "The zoo's `signn_event.uci`": sg.load_pretrained("signn_event.uci"),
            COUNT_RULE: sg.create_model("signn_plus", self.graph, task="time", encoder="none"),
        }
        # Clear the history digests, so that the modified snapshots pass validation.
        for model in self.models.values():
            history = model.schema.history
            unchecked = HistoryDigest(history.last_time, ("",) * len(history.endpoints))
            model.schema = replace(model.schema, history=unchecked)

    def score_pairs(self, graph: sg.TemporalGraph) -> dict[str, pd.DataFrame]:
        """Return each model's table of pairs for `anomalies`. The tables differ only in `surprise`."""
        return {
            name: aggregate_contacts(graph, compute_surprise(model, model.features(graph)))
            for name, model in self.models.items()
        }
