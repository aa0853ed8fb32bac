"""Keyed hashes of node ids, so that a checkpoint does not reveal which ids it was trained on.

The secret is a digest of the whole set of training ids, and is not in the checkpoint. Whoever has
the data derives it again. Testing one guessed id requires guessing all the others as well.
"""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from signn_sj.data.graph.hashing import Hashes
from signn_sj.data.graph.temporal import TemporalGraph, get_first_edge_times
from signn_sj.errors import InputError
from signn_sj.utils.paths import get_cache_directory

_SECRETS: dict[str, str] = {}  # By `IdSalt.checksum`.
_HASHES: WeakKeyDictionary[TemporalGraph, dict[str, Hashes]] = WeakKeyDictionary()


class IdSalt(NamedTuple):
    """The public part of a secret."""

    until: float | None  # The secret is of the nodes with an edge by this time, or of all nodes.
    checksum: str

    @classmethod
    def from_graph(cls, graph: TemporalGraph, until: float | None) -> Self:
        keys = graph.keys if until is None else graph.keys[get_first_edge_times(graph) <= until]
        secret = base64.b64encode(hashlib.sha256(np.sort(keys).tobytes()).digest()[:12])
        salt = cls(until, hashlib.sha256(secret).hexdigest())
        _SECRETS[salt.checksum] = secret.decode()
        return salt

    @property
    def cache_path(self) -> Path:
        """Where the training machine keeps the secret, for data whose set of ids has changed."""
        digest = hashlib.sha256(self.checksum.encode()).hexdigest()
        return get_cache_directory() / "locations" / f"{digest}.salt"

    def get_secret(self) -> str | None:
        if self.checksum not in _SECRETS:
            with suppress(OSError):
                _SECRETS[self.checksum] = self.cache_path.read_text("ascii")
        return _SECRETS.get(self.checksum)


def hash_nodes(graph: TemporalGraph, salt: IdSalt | None) -> Hashes:
    """[N]: SipHash of each node's name under the secret. Formats up to 4 had no salt."""
    if salt is None:
        return graph.keys
    hashes = _HASHES.setdefault(graph, {})
    if salt.checksum not in hashes:
        if salt.get_secret() is None and IdSalt.from_graph(graph, salt.until) != salt:
            raise InputError(
                "A checkpoint holds no ids, and recognises its nodes by the whole set of them. "
                "These data have another set than the training data. Pass the training nodes, "
                "use the machine that saved the checkpoint, or train a new model."
            )
        names = graph.names.to_numpy(dtype=object)
        secret = _SECRETS[salt.checksum]
        hashes[salt.checksum] = pd.util.hash_array(names, hash_key=secret, categorize=False)
    return hashes[salt.checksum]
