"""Hashes that checkpoints depend on. Changing one is a change of the checkpoint format."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

type Hashes = NDArray[np.uint64]


def hash_text(values: ArrayLike) -> Hashes:
    """SipHash of each value's text, so that the id 7 and the id "7" are one node."""
    text = pd.Index(values).astype(str).to_numpy(dtype=object)
    hashes: Hashes = pd.util.hash_array(text, categorize=False)
    return hashes


def format_hashes(hashes: NDArray[Any]) -> tuple[str, ...]:
    return tuple(f"{value:016x}" for value in hashes.tolist())


def mix(a: NDArray[Any], b: ArrayLike) -> Hashes:
    """Hash two integer arrays into one, with the SplitMix64 finaliser. Order matters."""
    return mix_words(a.astype(np.uint64), np.asarray(b).astype(np.uint64))


def mix_words(a: Any, b: Any) -> Any:
    """`mix` for uint64 values. Numba can compile it for scalars."""
    x = a * np.uint64(0x9E3779B97F4A7C15) + b
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def hash_rows(table: pd.DataFrame) -> Hashes:
    """A hash of each row's values. All but floats count as text, so 7 equals "7"."""
    text = {name: str for name in table if table[name].dtype != np.float64}
    return pd.util.hash_pandas_object(table.astype(text), index=False).to_numpy()


def hash_categories(text: pd.Series) -> NDArray[np.float32]:
    """A case-insensitive 24-bit hash of each text, exact in float32. NaN where missing."""
    position, distinct = pd.factorize(text)
    codes = hash_text(distinct.astype(str).str.normalize("NFKC").str.casefold()) >> np.uint64(40)
    return np.append(codes, np.nan).astype(np.float32)[position]
