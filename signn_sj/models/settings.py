"""All the settings of one model on one task, in the groups that read them."""

from dataclasses import dataclass

from signn_sj.config import CUSTOM, Config, setting
from signn_sj.features.spec import InputConfig
from signn_sj.models.encoder import EncoderConfig


@dataclass(frozen=True)
class TrainingConfig(Config):
    """What the training loop and the tasks' loaders read."""

    epochs: int = setting(20, 1)
    patience: int = setting(10, 1)
    batch_size: int = setting(1024, 1)
    batches: int = setting(8, 1)
    lr: float = setting(0.01, 1e-9, 10)
    weight_decay: float = setting(0.3, 0, 10)
    averaging: float = setting(0.15, 0, 1)
    precision: str = setting("float32", choices=("float32", "tf32", "bfloat16"))


@dataclass(frozen=True)
class Settings:
    """One model's settings. The names of settings are unique across the groups."""

    model: str
    task: str
    seed: int
    is_trained: bool
    encoder_name: str
    encoder: EncoderConfig | None
    inputs: InputConfig
    head: Config  # The task's own.
    training: TrainingConfig

    @property
    def encoder_reads_features(self) -> bool:
        return self.encoder is not None and self.encoder.reads_features

    @property
    def encoder_reads_events(self) -> bool:
        return self.encoder is not None and self.encoder.reads_events

    def groups(self) -> list[Config]:
        groups = [self.inputs, self.encoder, self.head, self.training]
        return [group for group in groups if group is not None]

    def values(self) -> dict[str, object]:
        """Every setting by its name."""
        values: dict[str, object] = {
            "model": self.model,
            "task": self.task,
            "seed": self.seed,
            "encoder": self.encoder_name,
        }
        for group in self.groups():
            values |= group.values()
        return values

    def to_json(self) -> dict[str, object]:
        """`values`, with "custom" in place of each Python object."""
        return {name: CUSTOM if callable(value) else value for name, value in self.values().items()}
