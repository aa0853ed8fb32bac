"""One time granularity: a stack of layers that sees every k-th snapshot, and its pooling."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from torch import Tensor, nn

from signn_sj.nn.pooling import TemporalPooling
from signn_sj.nn.taconv import TAConv

if TYPE_CHECKING:
    import dgl


def create_layer_list(layers: Sequence[TAConv]) -> Sequence[TAConv]:
    """Return an `nn.ModuleList` whose items keep their static type."""
    return cast(Sequence[TAConv], nn.ModuleList(layers))


class Granularity(nn.Module):
    """Sees every `stride`-th snapshot, in the phase that ends on the last of `num_snapshots`."""

    def __init__(
        self,
        layers: Sequence[TAConv],
        stride: int,
        num_snapshots: int,
        pooling: type[TemporalPooling] = TemporalPooling,
    ) -> None:
        super().__init__()
        self.layers = create_layer_list(layers)
        self.stride = stride
        self.phase = (num_snapshots - 1) % stride
        self.pooling = pooling(layers[-1].out_feats, self.count_steps_until(num_snapshots - 1))

    def select_snapshots(self, snapshots: range) -> range:
        """Return those of the consecutive `snapshots` that this granularity reads."""
        start = snapshots.start + (self.phase - snapshots.start) % self.stride
        return range(start, snapshots.stop, self.stride)

    def count_steps_until(self, t: int) -> int:
        """Count the snapshots that this granularity reads up to and including snapshot t."""
        return len(self.select_snapshots(range(t + 1)))

    def forward(self, graph: "dgl.DGLGraph", x: Tensor, exists: Tensor) -> Tensor:
        """Advance every layer by one step: [N, in_feats] to the last layer's [N, C]."""
        for layer in self.layers:
            x = layer(graph, x, exists=exists)
        return x
