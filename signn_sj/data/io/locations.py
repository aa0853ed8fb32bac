"""Data paths in checkpoints, stored so that a checkpoint can be published.

A checkpoint has each path relative to its own directory, or only the file name if the relative path
would reveal most of the absolute one. Absolute paths are stored in a record in the local cache.
"""

import copy
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from signn_sj.data.io import atomic
from signn_sj.data.io.options import FILES
from signn_sj.data.io.sources.files import get_container_file
from signn_sj.errors import InputError
from signn_sj.utils.paths import get_cache_directory, resolve_real_path

type Source = dict[str, Any]  # A `TemporalGraph.source`.


def _iter_path_entries(source: Source) -> Iterator[tuple[dict[str, Any], str]]:
    """Each dict that holds a path, and its key."""
    options = source.get("options", {})
    for container, key in ((source, "data"), (source, "split"), *((options, key) for key in FILES)):
        if key in container:
            yield container, key


def _get_paths_by_key(source: Source) -> dict[str, str]:
    return {key: container[key] for container, key in _iter_path_entries(source)}


def get_source_paths(source: Source) -> list[Path]:
    return [*map(Path, _get_paths_by_key(source).values()), *map(Path, source.get("updates", ()))]


def add_update_paths(source: Source, tables: Iterable[Any]) -> Source:
    """Record the paths among a stream's new `tables`, so that no later output overwrites one."""
    paths = {str(resolve_real_path(table)) for table in tables if isinstance(table, str | Path)}
    return source | {"updates": sorted(paths.union(source.get("updates", ())))}


def path_exists(path: str | Path) -> bool:
    return os.path.exists(get_container_file(Path(path)))  # noqa: PTH110  It never raises.


def make_paths_relative(source: Source, directory: Path) -> Source:
    """`source` for a checkpoint in `directory`, without any absolute path."""
    public = copy.deepcopy(source)
    directory = resolve_real_path(directory)
    public.pop("updates", None)
    for container, key in _iter_path_entries(public):
        path = Path(container[key])
        if _would_reveal_path(path, directory):
            path = directory.parent / path.relative_to(get_container_file(path).parent)
        container[key] = Path(os.path.relpath(path, directory)).as_posix()
    return public


def _would_reveal_path(path: Path, directory: Path) -> bool:
    """Whether the relative path passes through the root, or enters the home directory."""
    ancestor = next((p for p in (directory, *directory.parents) if path.is_relative_to(p)), None)
    if ancestor is None or ancestor == ancestor.parent:
        return True
    home = resolve_real_path("~")
    return path.is_relative_to(home) and not ancestor.is_relative_to(home)


def _get_record_path(checksum: str) -> Path:
    return get_cache_directory() / "locations" / f"{checksum}.json"


def save_locations(source: Source, directory: Path, checksum: str) -> None:
    """Record the absolute paths for the checkpoint whose config has `checksum`."""
    if paths := _get_paths_by_key(source):
        record = {"saved_in": str(resolve_real_path(directory)), **paths}
        write_private(_get_record_path(checksum), json.dumps(record))


def write_private(path: Path, text: str) -> None:
    """Write a cache file, and ignore failures: a checkpoint beside its data needs none."""
    with suppress(InputError, OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        atomic.write_bytes(path, text.encode())


def resolve_paths(stored: Source, directory: Path, checksum: str) -> Source:
    """`stored` with absolute paths. Data that moved with the checkpoint take precedence."""
    source = copy.deepcopy(stored)
    directory = resolve_real_path(directory)
    record = {}
    if "saved_in" in source:  # Up to format 2, the checkpoint itself held the record.
        record = {"saved_in": source.pop("saved_in")} | _get_paths_by_key(source)
    with suppress(OSError, ValueError):
        record = json.loads(_get_record_path(checksum).read_bytes())
    for container, key in _iter_path_entries(source):
        candidates = [directory / container[key]]
        if key in record:
            with suppress(ValueError):  # Windows has no relative path between drives.
                moved = directory / os.path.relpath(record[key], record["saved_in"])
                candidates = [moved, Path(record[key]), *candidates]
        existing = next(
            (path for path in map(resolve_real_path, candidates) if path_exists(path)), None
        )
        container[key] = str(existing or record.get(key) or resolve_real_path(candidates[0]))
    return source
