"""DeepWalk and Node2Vec vectors, from gensim's skip-gram over random walks.

Its threads race, so no seed repeats them: they are cached, and saved with the model that uses them.
"""

import hashlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.sparse
import torch
from tqdm.auto import tqdm

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.fingerprint import fingerprint_edges
from signn_sj.data.graph.hashing import Hashes, mix
from signn_sj.data.graph.salt import IdSalt, hash_nodes
from signn_sj.data.io import atomic
from signn_sj.errors import InputError
from signn_sj.features.spec import InputConfig
from signn_sj.utils.array_types import Array
from signn_sj.utils.paths import get_cache_directory

WALK_LENGTH = 10
CONTEXT_SIZE = 10
NEGATIVES = 1
# Node2Vec with p = 1 and q = 0.5: a step away from the previous node is twice as likely.
OUTWARD_BIAS = 2.0


class WalkVectors(NamedTuple):
    """A float16 row for each (node, snapshot), keyed by a hash of the two."""

    keys: Hashes
    values: Array
    salt: IdSalt | None

    def look_up(self, graph: TemporalGraph, nodes: Array | slice, snapshot: Array | int) -> Array:
        """A node without a vector gets zeros."""
        row = pd.Index(self.keys).get_indexer(mix(hash_nodes(graph, self.salt)[nodes], snapshot))
        return np.where(row[:, None] >= 0, self.values[row], 0).astype(np.float32)


def compute_walk_vectors(
    graph: TemporalGraph, config: InputConfig, every_snapshot: bool, show_progress: bool = False
) -> WalkVectors:
    """Return the vectors of every snapshot, or only those of the last one."""
    snapshots = range(graph.num_snapshots)[0 if every_snapshot else -1 :]
    recipe = repr((config.structure, config.structure_dims, config.walks, snapshots)).encode()
    name = hashlib.sha256(
        recipe + fingerprint_edges(graph, np.inf, snapshots.stop).endpoints.tobytes()
    ).hexdigest()
    salt = IdSalt.from_graph(graph, float(graph.time.max()))
    parts = []
    for t in tqdm(snapshots, desc=config.structure, unit="snapshot", disable=not show_progress):
        nodes = (graph.born <= t).nonzero()[0]
        path = get_cache_directory() / "walks" / name[:24] / f"{t}.npz"
        if not path.exists():
            values = _train_skip_gram(_build_adjacency(graph, t)[nodes][:, nodes], config)
            with atomic.write_atomically(path) as scratch:
                np.savez(scratch, keys=mix(graph.keys[nodes], t), values=values)
        with np.load(path) as stored:
            rows = pd.Index(stored["keys"]).get_indexer(mix(graph.keys[nodes], t))
            parts.append((mix(hash_nodes(graph, salt)[nodes], t), stored["values"][rows]))
    keys, values = map(np.concatenate, zip(*parts, strict=True))
    return WalkVectors(keys, values, salt)


def _build_adjacency(graph: TemporalGraph, t: int) -> scipy.sparse.csr_array:
    is_alive = (graph.start <= t) & (t < graph.stop)
    ends = graph.src[is_alive], graph.dst[is_alive]
    matrix = scipy.sparse.csr_array((np.ones(is_alive.sum(), bool), ends), (graph.num_nodes,) * 2)
    return matrix + matrix.T


def sample_walks(
    adjacency: scipy.sparse.csr_array, rounds: int, outward: float, rng: np.random.Generator
) -> Array:
    """Return [WALK_LENGTH, rounds * N]. A walk from an isolated node stays at that node."""
    adjacency = scipy.sparse.csr_array(
        adjacency + scipy.sparse.diags_array(adjacency.sum(1) == 0, dtype=bool)
    )
    degree = np.diff(adjacency.indptr)
    walks = np.tile(np.arange(len(degree), dtype=np.int32), (WALK_LENGTH, rounds))
    for step in range(1, WALK_LENGTH):
        pending = np.arange(walks.shape[1])
        while len(pending):  # Node2Vec's bias, by rejecting some of the steps that stay close.
            current = walks[step - 1, pending]
            chosen = adjacency.indices[adjacency.indptr[current] + rng.integers(degree[current])]
            walks[step, pending] = chosen
            if outward == 1 or step == 1:
                break
            previous = walks[step - 2, pending]
            is_close = (chosen == previous) | adjacency[previous, chosen]
            pending = pending[is_close & (rng.random(len(pending)) * outward > 1)]
    return walks


def _train_skip_gram(adjacency: scipy.sparse.csr_array, config: InputConfig) -> Array:
    try:
        from gensim.models import Word2Vec
    except ImportError:
        raise InputError(
            f"{config.structure} needs gensim. Install signn_sj with its walks extra, on Python "
            "3.13 or earlier: gensim has no build for later ones."
        ) from None
    size = adjacency.shape[0]
    if not size:
        return np.empty((0, config.structure_dims), np.float16)
    outward = OUTWARD_BIAS if config.structure == "node2vec" else 1.0
    walks = sample_walks(adjacency, config.walks, outward, np.random.default_rng(0))
    model = Word2Vec(
        vector_size=config.structure_dims,
        window=CONTEXT_SIZE,
        negative=NEGATIVES,
        sg=1,
        min_count=0,
        workers=torch.get_num_threads(),
    )
    words = [str(node) for node in range(size)]
    model.build_vocab_from_freq(dict(zip(words, np.bincount(walks.ravel()).tolist(), strict=True)))
    with tempfile.TemporaryDirectory() as directory:  # From a file, gensim releases the GIL.
        path = Path(directory) / "walks.txt"
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
        pyarrow.csv.write_csv(
            pa.table(list(walks), names=list(map(str, range(WALK_LENGTH)))), path, options
        )
        model.train(corpus_file=str(path), total_words=walks.size, epochs=1)
    values = model.wv[words]
    return ((values - values.mean()) / (values.std() or 1)).astype(np.float16)
