"""Statistics of a column's values, which validate the roles inferred from names or positions."""

import re
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from signn_sj.data.graph.timeline import infer_unix_unit

MIN_SAMPLE_ROWS = 8  # Fewer rows may be sorted or unique by chance.
_SAMPLE_RUNS = 16
_RUN_ROWS = 256
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(\b|T).*|\d{4}-\d\d|.*\d:\d\d.*|.*[A-Za-z]{3}.*[ -]\d{4}"
    r"|\d\d?[- ][A-Za-z]{3}[- ]\d\d"
)
_COMPACT_DATE = re.compile(r"(1[89]|20)\d\d([01]\d([0-3]\d(\d{4}|\d{6})?)?)?")
_MIN_MATCH_RATIO = 0.9


class ColumnProfile:
    """Computed from evenly spaced runs of rows, so its cost is independent of the table size."""

    def __init__(self, values: pa.ChunkedArray) -> None:
        step = max(-(-len(values) // _SAMPLE_RUNS), _RUN_ROWS)
        runs = [values[start : start + _RUN_ROWS] for start in range(0, len(values), step)]
        cells = [str(cell).strip().removesuffix(".0") for run in runs for cell in run.to_pylist()]
        self.is_temporal = pa.types.is_temporal(values.type)
        self.cells = pd.Series(cells, dtype=object)
        self.distinct = set(cells)

    @cached_property
    def numbers(self) -> NDArray[np.float64] | None:
        """The finite numbers, or None unless nearly all cells are numeric."""
        numbers = pd.to_numeric(self.cells.str.replace(",", "."), errors="coerce")
        finite = numbers[np.isfinite(numbers)].to_numpy(np.float64)
        return finite if len(finite) > _MIN_MATCH_RATIO * len(numbers) else None

    def _mostly_matches(self, pattern: re.Pattern[str]) -> bool:
        match_count = sum(map(bool, map(pattern.fullmatch, self.cells)))
        return match_count > _MIN_MATCH_RATIO * len(self.cells)

    @cached_property
    def is_dates(self) -> bool:
        """Whether the cells are formatted dates or times of day."""
        return self.is_temporal or self._mostly_matches(_DATE)

    @cached_property
    def is_unix(self) -> bool:
        if self.numbers is None:
            return False
        low, high = np.quantile(self.numbers, [0.05, 0.95], method="nearest")
        return infer_unix_unit(low, high) is not None

    @cached_property
    def is_calendar(self) -> bool:
        """Whether the cells are dates, years, numbers such as 20240131, or Unix times."""
        return self.is_dates or self._mostly_matches(_COMPACT_DATE) or self.is_unix

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the numbers are nearly monotonic, and not constant."""
        if self.numbers is None:
            return False
        steps = np.diff(self.numbers)
        increases = (steps > 0).sum()
        decreases = (steps < 0).sum()
        return bool(max(increases, decreases) > _MIN_MATCH_RATIO * (increases + decreases))

    @property
    def is_row_index(self) -> bool:
        """Whether the numbers are consecutive from 0 or 1."""
        if self.numbers is None:
            return False
        first = self.numbers[:_RUN_ROWS]
        return bool(first[0] in (0, 1) and (np.diff(first) == 1).all())

    @property
    def is_ratings(self) -> bool:
        """Whether the numbers are ratings of up to five stars."""
        if self.numbers is None or self.is_sorted or not 3 <= len(self.distinct) <= 10:
            return False
        return bool(self.numbers.min() >= 0.5 and self.numbers.max() == 5)

    @property
    def is_amounts(self) -> bool:
        """Whether the numbers are unsorted ratings, signs, counts or ratios, and so not times."""
        numbers = self.numbers
        if numbers is None or len(numbers) < 2 * MIN_SAMPLE_ROWS or len(self.distinct) < 2:
            return False
        low, high = numbers.min(), numbers.max()
        is_signed = -10 <= low < 0 < high <= 10
        is_counts = low == 1 and (numbers == 1).mean() > 0.4
        is_ratios = 0 <= low < high <= 1 and len(self.distinct) > len(numbers) / 2
        return not self.is_sorted and bool(self.is_ratings or is_signed or is_counts or is_ratios)

    @property
    def has_fractions(self) -> bool:
        return self.numbers is not None and bool((self.numbers % 1 > 0).mean() > 0.25)

    @property
    def is_grouped(self) -> bool:
        """Whether equal values are contiguous."""
        return int((self.cells != self.cells.shift()).sum()) == len(self.distinct)

    def get_overlap(self, other: Self) -> float:
        """The Jaccard index of the distinct values. It is high for an edge's two endpoints."""
        return len(self.distinct & other.distinct) / max(len(self.distinct | other.distinct), 1)
