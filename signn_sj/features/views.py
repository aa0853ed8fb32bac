"""Label masks that keep each node's own label out of its inputs."""

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.hashing import mix
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload


class LabelViews:
    """A *view* is the graph with some labels hidden.

    A node whose label is known is scored in the view of its fold, which hides that whole fold.
    Every other node is scored in the view `full`, which hides nothing. `node_view` has each
    node's view. All tensors are on the host, except the result of `get_visible_labels`.
    """

    def __init__(
        self, graph: TemporalGraph, labels: Array, folds: int, seed: int, device: torch.device
    ) -> None:
        fold = (mix(graph.keys, seed) % folds).astype(np.int64)
        self.labels = torch.as_tensor(labels)
        self.fold = torch.as_tensor(fold)
        self.device = device
        self.full = folds
        self.node_view = self.fold.where(self.labels >= 0, self.full)

    def group_nodes(self, nodes: Tensor) -> list[tuple[int, Tensor]]:
        """Return each view of `nodes`, with the indices in `nodes` that belong to it."""
        view = self.node_view[nodes.cpu()]
        return [(v, (view == v).nonzero()[:, 0]) for v in view.bincount().nonzero()[:, 0].tolist()]

    def get_visible_labels(self, view: int) -> Tensor:
        """Return [N]: the labels in `view`, with -1 for the hidden ones."""
        return upload(self.labels.masked_fill(self.fold == view, -1), self.device)
