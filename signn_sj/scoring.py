"""Scores of a model on its stored split, beside a simple baseline's."""

from signn_sj.checkpoint.storage import Json
from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError, require_positive
from signn_sj.model import Model
from signn_sj.nn import BLIFNode
from signn_sj.utils.devices import read_clock


def evaluate(
    model: Model,
    graph: TemporalGraph,
    engine: str | None = None,
    batch_size: int | None = None,
    **options: object,
) -> Json:
    """Score a model on the split that it was trained with, beside a simple baseline.

    A model that kept no test share is tested on the data that have come since its training. If
    there are none, each test score is `None`.

    Args:
        model: The model to score.
        graph: The model's training graph, or one that has grown from it.
        engine: `"fast"` or `"dgl"`. The default is the model's `engine`.
        batch_size: The most nodes that are embedded together. A smaller number takes less memory.
        options: Only link models take any. `negatives` is a path or a DataFrame with the columns
            `src`, `dst` and `time`, which lists the false links to rank the true ones among. For
            `signn_event`, `protocol="tgb"` scores a model that was trained with
            `protocol="dyglib"`.

    Returns:
        A dictionary with the task's test scores, such as `micro_f1` or `mrr`. `validation` has the
        same scores on the validation part, `baseline` has the baseline's, `examples` has the size
        of each part, and `seconds` has the timings. It also names the `model`, the `task`, the
        `engine` and the neurons' `backend`.
    """
    validate_batch_size(model, batch_size)
    with model.using(engine, batch_size):
        features, seconds = prepare_features(model, graph)
        return create_report(model, features, seconds, **options)


def validate_batch_size(model: Model, batch_size: int | None) -> None:
    require_positive("batch_size", batch_size)
    if batch_size and (model.settings.head_spec.is_timed or model.encoder is None):
        raise InputError(
            f"{model.settings.model} embeds no batches of nodes for the task {model.task.name}, so "
            "`batch_size=` has no effect. Leave it out."
        )


def prepare_features(model: Model, graph: TemporalGraph) -> tuple[FeatureStore, dict[str, float]]:
    """Return the features that scoring reads, and the seconds that they took."""
    started = read_clock(model.device)
    features = model.features(graph)
    model.task.prepare_features(model, features)
    return features, {"features": read_clock(model.device) - started}


def create_report(
    model: Model, features: FeatureStore, seconds: dict[str, float], **options: object
) -> Json:
    """`evaluate` on features that are prepared, with those timings beside its own."""
    if unknown := options.keys() - set(model.task.score_options):
        raise InputError(
            f"{model.settings.model} takes no `{min(unknown)}=` for the task {model.task.name}."
        )
    scores = model.task.score(model, features, **options)
    neuron = next((m for m in model.modules() if isinstance(m, BLIFNode)), None)
    return {
        "model": model.settings.model,
        "task": model.settings.task,
        **scores,
        "backend": neuron.backend_for(neuron.tau) if neuron else "torch",
        "engine": model.engine,
        "seconds": seconds | scores.get("seconds", {}),
    } | _get_training_seconds(model)


def _get_training_seconds(model: Model) -> Json:
    """The times of a finished training. They may come from another machine, so they stand apart."""
    recorded = model.report.get("seconds", {})
    seconds = {step: recorded[step] for step in ("train", "epoch") if step in recorded}
    return {"training_seconds": seconds} if seconds else {}
