"""From a model's name, a task and overrides to `Settings`. An override that nothing reads is rejected."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields

from signn_sj.config import CUSTOM, Config, setting
from signn_sj.errors import InputError
from signn_sj.features.spec import InputConfig
from signn_sj.models import ENCODERS, RECIPES, EncoderConfig
from signn_sj.models.custom import CustomEncoderConfig
from signn_sj.models.registry import NO_ENCODER
from signn_sj.models.settings import Settings, TrainingConfig
from signn_sj.tasks import TASKS

_IMPORT_ADVICE = "One of your own is known once the file that registers it has been imported."


@dataclass(frozen=True)
class _SeedConfig(Config):
    seed: int = setting(0, 0, 2**32 - 1)


def _get_registered[T](registry: Mapping[str, T], kind: str, name: str) -> T:
    if name not in registry:
        raise InputError(
            f"There is no {kind} {name!r}. The {kind}s are {', '.join(registry)}. {_IMPORT_ADVICE}"
        )
    return registry[name]


def find_family(model: str, task: str) -> str | None:
    """Return the family of the recipe that a model uses for a task, or None if it has none."""
    heads = _get_registered(TASKS, "task", task).get_heads()
    families = _get_registered(RECIPES, "model", model).by_family
    return next((family for family in heads if family in families), None)


def _require_family(model: str, task: str) -> str:
    if family := find_family(model, task):
        return family
    supported = ", ".join(name for name in RECIPES if find_family(name, task))
    raise InputError(
        f"{model} does not do `task={task!r}`. The models that do are {supported}."
        f"{TASKS[task].model_advice}"
    )


def make_settings(model: str | None = None, task: str = "node", **changes: object) -> Settings:
    """Return a model's recipe for a task, with some settings changed. Values may be strings."""
    return make_sized_settings(model, task, changes, is_large=False)


def make_sized_settings(
    model: str | None, task: str, changes: Mapping[str, object], is_large: bool
) -> Settings:
    """`make_settings`, for a graph that `is_large` or not."""
    model = model or _get_registered(TASKS, "task", task).default_model
    family = _require_family(model, task)
    recipe = RECIPES[model]
    values = {"model": model, "task": task, "encoder": recipe.encoder, **recipe.by_family[family]}
    if family == "nodes" and is_large:
        values |= recipe.large_graphs
    settings = change_settings(values, changes)
    if family == "nodes" and not TASKS[task].label_use(settings).of_nodes:
        return change_settings(values | dict(recipe.without_labels), changes)
    return settings


def validate_names(model: str | None, task: str | None, settings: Iterable[str]) -> None:
    """Reject an unknown model, task or setting."""
    if model:
        _get_registered(RECIPES, "model", model)
    if task:
        _get_registered(TASKS, "task", task)
    known = get_setting_names()
    if unknown := set(settings) - known:
        raise InputError(
            f"There is no setting {min(unknown)!r}. The settings are {', '.join(sorted(known))}."
        )


def change_settings(values: Mapping[str, object], changes: Mapping[str, object]) -> Settings:
    """Return the settings with these `values`, and with `changes` that the model must read.

    Unused `values` are dropped, so that one recipe can serve several encoders and tasks.
    """
    values = {**values, **changes}
    if missing := [name for name, value in values.items() if str(value) == CUSTOM]:
        raise InputError(
            f"This model has its own {missing[0]}, and a checkpoint holds no code. Pass it "
            f"again in Python, as in load_pretrained(folder, {missing[0]}=...)."
        )
    model, task = str(values["model"]), str(values["task"])
    family = _require_family(model, task)
    head_spec = TASKS[task].get_heads()[family]
    encoder_name, encoder = _create_encoder_config(values)
    settings = Settings(
        model=model,
        task=task,
        family=family,
        head_spec=head_spec,
        seed=_SeedConfig.from_values(values).seed,
        is_trained=RECIPES[model].is_trained,
        encoder_name=encoder_name,
        encoder=encoder,
        inputs=InputConfig.from_values(values),
        head=head_spec.config.from_values(values),
        training=TrainingConfig.from_values(values),
    )
    _validate_changes(settings, changes)
    if settings.inputs.uses_walks and TASKS[task].splits_by_time:
        raise InputError(
            f"structure={settings.inputs.structure} walks on the whole graph, so it does not go "
            f"with `task={task!r}`, which is split by time."
        )
    return settings


def _create_encoder_config(values: Mapping[str, object]) -> tuple[str, EncoderConfig | None]:
    if callable(values["encoder"]):
        return CUSTOM, CustomEncoderConfig.from_values(values)
    name = str(values["encoder"]).strip()
    if name not in ENCODERS:  # A user's encoder may have capitals in its name.
        name = name.lower()
    if name == NO_ENCODER:
        return name, None
    if name not in ENCODERS:
        names = ", ".join([*ENCODERS, NO_ENCODER])
        raise InputError(f"encoder must be one of {names}, not {name!r}. {_IMPORT_ADVICE}")
    return name, ENCODERS[name].from_values(values)


def get_setting_names() -> set[str]:
    """Return every setting that some model reads on some task."""
    configs = [_SeedConfig, InputConfig, TrainingConfig, *ENCODERS.values()]
    configs += [head.config for task in TASKS.values() for head in task.get_heads().values()]
    return {"encoder"} | {field.name for config in configs for field in fields(config)}


def get_unread_settings(settings: Settings) -> dict[str, str]:
    """Return the settings that have a value and no effect, each with its condition, if any."""
    task = TASKS[settings.task]
    unread = task.unread(settings)
    if settings.has_timed_inputs:
        unread |= dict.fromkeys([*settings.inputs.values(), "readout", "dropout"], "")
    for group in settings.get_groups():
        unread |= group.unread()

    encoder = settings.encoder
    encoder_condition = f"with encoder={settings.encoder_name}"
    if not (encoder and encoder.reads_p) and not task.label_use(settings).as_inputs:
        unread["p"] = encoder_condition
    if not settings.encoder_reads_features:
        head_reads_walks = encoder is None and not task.splits_by_time
        read = {"structure"} if head_reads_walks else set()
        if head_reads_walks and settings.inputs.uses_walks:
            read |= {"structure_dims", "walks"}
        unread |= dict.fromkeys(settings.inputs.values().keys() - read, encoder_condition)

    if task.reads_signals or not settings.is_trained:
        unread |= dict.fromkeys(["encoder", *settings.inputs.values()], "")
    if not settings.is_trained:
        unread |= dict.fromkeys(settings.training.values(), "")
    return unread


def get_effective_settings(settings: Settings) -> list[str]:
    """Return the names of the settings that have an effect on this model."""
    unread = {"model", "task", *get_unread_settings(settings)}
    return [name for name in settings.values() if name not in unread]


def _validate_changes(settings: Settings, changes: Mapping[str, object]) -> None:
    validate_names(None, None, changes)
    effective = get_effective_settings(settings)
    for name in (name for name in changes if name not in effective):
        condition = get_unread_settings(settings).get(name) or f"for the task {settings.task}"
        advice = "Leave it out."
        has_other_head = find_family("signn_plus", settings.task) not in (None, settings.family)
        if has_other_head and name in get_effective_settings(
            make_settings("signn_plus", settings.task)
        ):
            advice = 'Leave it out, or use `model="signn_plus"`, which reads it.'
        raise InputError(
            f"{settings.model} does not read the setting {name!r} {condition}. {advice} "
            f"This model's settings are {', '.join(effective)}."
        )
