"""The user's choice of a split."""

from dataclasses import dataclass

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io.tables.queries import read_parts, read_time
from signn_sj.data.split import Split
from signn_sj.errors import InputError
from signn_sj.models.settings import Settings
from signn_sj.tasks.base import TASKS


@dataclass(frozen=True, eq=False)
class SplitSpec:
    """At most one of the arguments of `train` that have these names."""

    train_ratio: float | None = None
    test_from: object = None
    split: object = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in vars(self).values()) > 1:
            raise InputError("Give only one of `train_ratio=`, `test_from=` and `split=`.")
        if self.train_ratio is not None and not 0 < self.train_ratio <= 1:
            raise InputError(f"`train_ratio=` is a share between 0 and 1, not {self.train_ratio}.")

    @property
    def is_default(self) -> bool:
        return all(value is None for value in vars(self).values())

    def create_split(self, graph: TemporalGraph, settings: Settings) -> Split:
        task = TASKS[settings.task]
        if graph.signals and not task.reads_signals:
            raise InputError(
                f'Signals are for `task="forecast"`. For {task.name}, give them as `features=`.'
            )
        task.validate_graph(graph, settings)
        if self.split is not None:
            return task.split_as(graph, read_parts(self.split, graph))
        if self.test_from is not None:
            return task.split_from(graph, settings, read_time(self.test_from, graph, "test_from"))
        return task.draw_split(graph, settings, self.train_ratio)
