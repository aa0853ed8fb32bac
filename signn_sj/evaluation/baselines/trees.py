"""scikit-learn's histogram gradient boosting, on windowed counts and means."""

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.examples import Examples, subsample_indices
from signn_sj.engine.summary_inputs import SummaryInputs
from signn_sj.evaluation.evaluator import Scores
from signn_sj.evaluation.objectives import Classification, Objective
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

MAX_ROUNDS = 500
_CHUNK_SIZE = 1 << 14
_MAX_EARLY_STOPPING_EXAMPLES = 1 << 16
_LEARNING_RATE = 0.05
_SETTINGS = {
    "l2_regularization": 10.0,
    "max_features": 0.3,
    "early_stopping": True,
    "n_iter_no_change": 20,
    "random_state": 0,
}


class BoostedTrees:
    """Fitted on `objective.training`. Early stopping and calibration use `validation`."""

    def __init__(self, inputs: SummaryInputs, objective: Objective, validation: Examples) -> None:
        # They take a second to import, and only scoring needs them.
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        self.inputs = inputs
        self.objective = objective
        training = objective.training
        stopping = validation[subsample_indices(len(validation), _MAX_EARLY_STOPPING_EXAMPLES)]
        if isinstance(objective, Classification):
            # A round grows one tree per class, so many classes get fewer rounds at a higher rate.
            factor = min(-(-len(objective.classes) // 4), 10)
            self.model = HistGradientBoostingClassifier(
                learning_rate=_LEARNING_RATE * factor, max_iter=MAX_ROUNDS // factor, **_SETTINGS
            )
            stopping = stopping[np.isin(stopping.target, training.target)]
        else:
            self.model = HistGradientBoostingRegressor(
                learning_rate=_LEARNING_RATE, max_iter=MAX_ROUNDS, **_SETTINGS
            )
        stopping = stopping if len(stopping) else training
        first_row = self._compute_all_columns(training[:1])
        self.is_varying = np.arange(first_row.shape[1]) == 0  # At least one column is required.
        for rows in iter_slices(len(training), _CHUNK_SIZE):
            self.is_varying |= (self._compute_all_columns(training[rows]) != first_row).any(0)
        held_out = {"X_val": self._compute_columns(stopping), "y_val": stopping.target}
        self.model.fit(self._compute_columns(training), training.target, **held_out)
        output = self.predict(validation)
        self.calibration = objective.fit_calibration(output, validation.target, is_weighted=False)

    def _compute_all_columns(self, examples: Examples) -> Array:
        return self.inputs.compute_tree_inputs(self.inputs.orient(examples))

    def _compute_columns(self, examples: Examples) -> Array:
        """Return the varying columns in float64, to which scikit-learn would otherwise copy them."""
        columns = np.empty((len(examples), self.is_varying.sum()))
        for rows in iter_slices(len(examples), _CHUNK_SIZE):
            columns[rows] = self._compute_all_columns(examples[rows])[:, self.is_varying]
        return columns

    def predict(self, examples: Examples) -> Tensor:
        """Return an output of the same form as the network's."""
        outputs = []
        for rows in iter_slices(len(examples), _CHUNK_SIZE):
            columns = self._compute_columns(examples[rows])
            if isinstance(self.objective, Classification):
                probability = np.zeros((len(columns), len(self.objective.classes)))
                classes = self.model.classes_
                probability[:, classes] = self.model.predict_proba(columns)[:, : len(classes)]
                outputs.append(np.log(probability + 1e-12))
            else:
                outputs.append(self.model.predict(columns)[:, None])
        return torch.from_numpy(np.vstack(outputs))

    def score(self, examples: Examples) -> Scores:
        return self.objective.score(self.predict(examples), examples.target, self.calibration)
