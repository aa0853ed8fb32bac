"""The encoder's inputs over a window of snapshots that fits in memory. None uses a later edge."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.adjacency import Adjacency, compute_mean_scale
from signn_sj.data.graph.hashing import hash_text
from signn_sj.data.scaling import encode_node_features
from signn_sj.features.diffusion import Diffusion, hash_to_signs
from signn_sj.features.history import History
from signn_sj.features.spec import FeatureSpec
from signn_sj.features.walks import WalkVectors
from signn_sj.ops.buffers import concat_columns
from signn_sj.ops.messages import Messages, aggregate
from signn_sj.ops.rows import Rows

_LABEL_GAIN = 3.0  # Brings one-hot labels, and their means, near the scale of the other inputs.
_CODE_GAIN = 0.5


@dataclass(frozen=True, eq=False)
class SnapshotWindow:
    """It computes tables that are packed as `rows`."""

    graph: TemporalGraph
    spec: FeatureSpec
    rows: Rows
    adjacency: Adjacency
    diffusion: Diffusion
    vectors: WalkVectors | None
    history: History | None  # If the labels of earlier edges are inputs.

    def _to_device(self, array: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(array, device=self.rows.born.device)

    @cached_property
    def _tally(self) -> Tensor:
        return self._to_device(self.adjacency.count_neighbors(self.rows))

    def compute_degrees(self) -> Tensor:
        """Return [rows, 2]: the numbers of past and of new neighbors, over all relations."""
        return self._tally[..., 0].sum(1)

    @cached_property
    def scale(self) -> Tensor:
        return compute_mean_scale(self._tally, self.spec.inputs.p)

    def aggregate(self, x: Tensor, messages: Messages, dst: Rows | None = None) -> Tensor:
        """Return [rows, 1 + relations, columns]: x, and its neighbor mean for each relation.

        With `dst`, the result has only those rows, and `messages` must go to no other nodes.
        """
        scale = self.scale if dst is None else self.scale[dst.get_indices_in(self.rows)]
        return aggregate(x, messages.to(x.device), self.rows, dst or self.rows, scale)

    def compute_label_free(self) -> Tensor:
        """Return [rows, columns]: the inputs that depend on no node label."""
        graph = self.graph
        config = self.spec.inputs
        node, step = self.rows.pairs
        snapshot = step + self.rows.snapshots.start
        host_node = node.cpu().numpy()
        host_snapshot = snapshot.cpu().numpy()
        parts = [
            self._to_device(
                encode_node_features(graph, self.spec.scaling, host_node, host_snapshot)
            )
        ]
        if graph.typed:
            one_hot = np.eye(len(graph.node_types), dtype=np.float32)
            parts.append(self._to_device(one_hot[graph.node_type[host_node]]))
        if config.structure == "diffusion":
            parts.append(self.diffusion.compute(self.adjacency, self.rows))
        if self.vectors:
            parts.append(self._to_device(self.vectors.look_up(graph, host_node, host_snapshot)))
        if config.statistics:  # Degree and activity for each relation, and age.
            counts = [self._tally[..., 0].flatten(1), (snapshot - self.rows.born[node])[:, None]]
            parts.append(torch.cat(counts, 1).log1p() - 0.5)
        if self.history:
            parts.append(self._to_device(self.history.get_labels(host_node, None, host_snapshot)))
        return concat_columns([part for part in parts if part.shape[1]] or parts)

    def encode_labels(self, labels: Tensor) -> Tensor:
        """Return each row's label and its neighbors' mean, from the visible `labels` [N], or -1."""
        node, step = self.rows.pairs
        visible = labels.index_select(0, node)
        if self.graph.label_time is not None:
            first_snapshot = self._to_device(self.graph.snapshot_of(self.graph.label_time))
            visible = visible.masked_fill(
                first_snapshot[node] > step + self.rows.snapshots.start, -1
            )
        codes = self._build_label_codes().index_select(0, visible + 1)
        first, *others = self.aggregate(codes, self.adjacency.messages).unbind(1)[1:]
        return concat_columns([codes, sum(others, first) * (2 / (1 + len(others)))])

    def _build_label_codes(self) -> Tensor:
        """Return zeros for no label, then a row for each class: one-hot, or hashed if too wide."""
        classes = self.graph.classes
        dims = self.spec.labels.dims
        if len(classes) <= dims:
            codes = torch.eye(len(classes)) * _LABEL_GAIN
        else:
            codes = hash_to_signs(hash_text(classes), self.spec.seed, dims) * _CODE_GAIN
        return self._to_device(torch.nn.functional.pad(codes, (0, 0, 1, 0)))
