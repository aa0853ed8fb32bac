"""The head for the class of an edge, and the lookup of a pair's nodes in snapshot embeddings."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.examples import Examples
from signn_sj.models.heads.perceptron import Perceptron
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload


class EndpointIndex(NamedTuple):
    """The rows of each example's two nodes in the embeddings of the snapshot before its own."""

    rows: Tensor  # [2, examples]
    has_history: Tensor  # [examples, 1]. It is False in the first snapshot.

    @classmethod
    def from_examples(
        cls, examples: Examples, snapshots: range, device: torch.device
    ) -> tuple[Tensor, Self]:
        """Return the nodes to embed at `snapshots`, on the host, and the index into the result."""
        nodes, node_index = np.unique(examples.nodes.T, return_inverse=True)
        step = ((examples.snapshot - 1).clip(0) - snapshots.start) // snapshots.step
        rows = upload(node_index.reshape(2, -1) * len(snapshots) + step, device)
        return torch.as_tensor(nodes), cls(rows, upload(examples.snapshot[:, None] > 0, device))

    def select(self, examples: slice) -> Self:
        return type(self)(self.rows[:, examples], self.has_history[examples])

    def gather(self, z: Tensor) -> Tensor:
        """Map [nodes, snapshots, width] to [2, examples, width]: the sources, then the targets."""
        embeddings = z.flatten(0, 1).index_select(0, self.rows.flatten())
        return embeddings.unflatten(0, self.rows.shape) * self.has_history


class EdgeHead(Perceptron):
    """Logits from both endpoints and their histories. With `reverse`, it averages both directions."""

    def forward(  # type: ignore[override]
        self,
        z: Tensor,
        endpoints: EndpointIndex,
        history: Sequence[Array],
        reverse: Sequence[Array] | None,
    ) -> Tensor:
        src, dst = endpoints.gather(z)
        logits = super().forward(src, dst, *history)
        return logits if reverse is None else (logits + super().forward(dst, src, *reverse)) / 2
