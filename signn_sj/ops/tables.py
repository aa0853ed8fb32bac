"""Tables with a row for each (node, snapshot): in memory while they are small, else in files.

The files are read and written rather than mapped. Mapped pages would count as the process's
memory, and a full disk would end it with a signal instead of a message.
"""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from signn_sj.errors import InputError
from signn_sj.ops.buffers import concat_columns, empty
from signn_sj.utils.paths import get_cache_directory, resolve_real_path

_SKIPPED_BYTES = 8192  # Reading through a gap this short is faster than another system call.


def require_disk_space(byte_count: float, subject: str) -> None:
    """Raise unless `byte_count` bytes are free for scratch files. `subject` is a plural."""
    cache = resolve_real_path(get_cache_directory())
    directory = next(path for path in (cache, *cache.parents) if path.exists())
    if byte_count > (free := shutil.disk_usage(directory).free):
        raise InputError(
            f"{subject} need at least {byte_count / 1e9:.1f} GB of scratch files, and {directory} "
            f"has {free / 1e9:.1f} GB free. Set SIGNN_CACHE to a directory on a larger disk, or use "
            "fewer snapshots (`snapshots=N`) or features."
        )


@contextmanager
def _translate_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"This graph needs scratch files, and {get_cache_directory()} cannot take them: "
            f"{error.strerror or error}. Set SIGNN_CACHE to a directory on a large disk."
        ) from None


class Panel:
    """[rows, ...] in a file without a name, which the system removes however the process ends."""

    def __init__(self, prototype: Tensor, *shape: int) -> None:
        self.prototype = prototype.new_empty(0)
        self.shape = shape
        self._row_bytes = prototype.element_size() * math.prod(shape[1:])
        with _translate_disk_errors():
            get_cache_directory().mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=get_cache_directory())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, first: int, x: Tensor) -> None:
        with _translate_disk_errors():
            self._file.seek(first * self._row_bytes)
            self._file.write(_view_bytes(x.cpu().contiguous()))
            self._file.flush()

    def read(self, starts: list[int], counts: list[int]) -> Tensor:
        """Some runs of rows, one after the other."""
        out = empty(self.prototype.cpu(), sum(counts), *self.shape[1:])
        target = _view_bytes(out)
        size = self._row_bytes
        offset = 0
        file = self._file.raw
        for start, count in zip(starts, counts, strict=True):
            file.seek(start * size)
            end = offset + count * size
            while offset < end:  # A single call moves 2 GB at most.
                if not (byte_count := file.readinto(target[offset:end])):
                    raise IndexError("These rows have not been written.")
                offset += byte_count
        return out.to(self.prototype.device)

    def pop(self, count: int) -> Tensor:
        """Take the last rows off the disk."""
        self.shape = (self.shape[0] - count, *self.shape[1:])
        rows = self.read([self.shape[0]], [count])
        self._file.truncate(self.shape[0] * self._row_bytes)
        return rows

    def read_all(self) -> Tensor:
        return self.read([0], [self.shape[0]])


def _view_bytes(x: Tensor) -> memoryview:
    return x.flatten().view(torch.uint8).numpy().data


class DiskTable:
    """[rows, ..., C] on disk, as panels of `width` columns. A run of rows is read and set by slice."""

    def __init__(self, prototype: Tensor, *shape: int, width: int | None = None) -> None:
        self.shape = shape
        self.width = width or shape[-1]
        self.panels = [
            Panel(prototype, *shape[:-1], min(self.width, shape[-1] - first))
            for first in range(0, shape[-1], self.width)
        ]

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: slice, x: Tensor) -> None:
        for panel, part in zip(self.panels, x.split(self.width, -1), strict=True):
            panel.write(rows.start or 0, part)

    def __getitem__(self, rows: slice) -> Tensor:
        run = range(len(self))[rows]
        return self.read([run.start], [len(run)])

    def read(self, starts: list[int], counts: list[int]) -> Tensor:
        return concat_columns([panel.read(starts, counts) for panel in self.panels])


type Table = Tensor | DiskTable


def spill_to_disk(x: Tensor) -> DiskTable:
    table = DiskTable(x, *x.shape)
    table[:] = x
    return table


def take_rows(table: Table, index: Tensor) -> Tensor:
    """`table[index]`, which may share the table's memory."""
    if isinstance(table, DiskTable):
        return _take_runs(table, index) if len(index) else table[:0]
    if table.requires_grad:
        return table.index_select(0, index)
    if index.is_cpu and len(index) and _is_contiguous_range(index):
        return table[int(index[0]) : int(index[-1]) + 1]
    return torch.index_select(table, 0, index, out=empty(table, len(index), *table.shape[1:]))


def _is_contiguous_range(index: Tensor) -> bool:
    has_matching_ends = int(index[-1]) - int(index[0]) == len(index) - 1  # A cheap early exit.
    return has_matching_ends and bool((index.diff() == 1).all())


def _take_runs(table: DiskTable, index: Tensor) -> Tensor:
    step = index.diff()
    max_gap = 1 + _SKIPPED_BYTES // (4 * math.prod(table.shape[1:-1]) * table.width)
    is_run_start = torch.cat([step.new_ones(1, dtype=torch.bool), (step < 0) | (step > max_gap)])
    starts = index[is_run_start]
    counts = index[is_run_start.roll(-1)] + 1 - starts
    shift = (counts.cumsum(0) - counts - starts)[is_run_start.cumsum(0) - 1]
    return take_rows(table.read(starts.tolist(), counts.tolist()), index + shift)
