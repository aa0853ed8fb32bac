"""The one loop that scores a model and its baselines on the validation and test parts."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from signn_sj.errors import InputError
from signn_sj.utils.devices import read_clock

type Scores = dict[str, Any]
type Measure = Callable[[str], Scores]  # From "validation" or "test" to the scores on that part.

_ERROR_METRICS = ("mae", "mse", "rmse")  # Lower is better. For all other metrics, higher is.


class Validation(NamedTuple):
    """The result of scoring a model on the validation part.

    Attributes:
        score: The value of the task's `metric`. It is shown, and recorded in `Model.history`.
        error: A number that is lower for a better model. Training keeps the epoch with the lowest.
    """

    score: float
    error: float


def evaluate_splits(
    measure: Measure,
    create_baselines: Callable[[], Mapping[str, Measure]],
    example_counts: Mapping[str, int],
    device: torch.device,
    rank_by: str | None = None,
    timed_parts: Iterable[str] = ("validation", "test"),
) -> Scores:
    """Score a model beside its baselines, in the form that `Task.score` returns.

    Args:
        measure: A function from `"validation"` or `"test"` to the model's scores on that part.
        create_baselines: A function that returns such a function for each baseline, by name.
        example_counts: The number of examples in each part. An empty test part is not measured.
        device: The model's device, which is synchronized for the timing.
        rank_by: The metric by which the best baseline is chosen on validation. The default takes
            the first baseline.
        timed_parts: The parts whose time is reported as that of inference.
    """
    if example_counts.get("validation") == 0:
        raise InputError("The graph lacks what the model was validated on. Give the training data.")
    parts = [part for part in ("validation", "test") if example_counts.get(part)]

    def combine_parts(measure: Measure, measured: Mapping[str, Scores]) -> Scores:
        scores = {part: measured.get(part) or measure(part) for part in parts}
        validation = scores.get("validation", {})
        return scores.get("test", dict.fromkeys(validation)) | {"validation": validation}

    start_time = read_clock(device)
    measured = {part: measure(part) for part in timed_parts if part in parts}
    seconds = read_clock(device) - start_time
    scores = combine_parts(measure, measured)
    baselines = [
        {"model": name, **combine_parts(baseline, {})}
        for name, baseline in create_baselines().items()
    ]
    if rank_by:
        sign = 1 if rank_by in _ERROR_METRICS else -1
        baselines.sort(key=lambda baseline: sign * baseline["validation"][rank_by])
    return scores | {
        "baseline": baselines[0],
        "other_baselines": baselines[1:],
        "examples": dict(example_counts),
        "seconds": {"inference": seconds},
    }
