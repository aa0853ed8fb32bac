"""From a node's outputs to its embedding: over time (Eq. 14), and then over granularities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from signn_sj.errors import validate_choice

MERGES = ("average", "max", "concat", "attention")


class TemporalPooling(nn.Module):
    """A learned weighted sum of each node's outputs over its last steps (Eq. 14 of the paper).

    `weight[a]` has one weight for each channel of the step that lies `a` steps before the last. It
    is the paper's P, and starts at `0.8 ** a`.

    Args:
        channels: The number of input channels `C`, which is also the number of output channels.
        window: How many of the last steps are summed. Earlier steps are ignored.
    """

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.out_feats = channels
        recency = 0.8 ** torch.arange(window, dtype=torch.float32)
        self.weight = nn.Parameter(recency[:, None].repeat(1, channels))

    def weigh(self, h: Tensor, age: Tensor) -> Tensor:
        """Multiply some outputs by the weights of their ages, without summing them.

        Args:
            h: `[rows, ..., C]`. The outputs.
            age: `[rows]`, or `[1]` if all rows have the same age. Each is an integer from 0 for the
                last step to `window - 1`.

        Returns:
            The weighted outputs, in the shape of `h`.
        """
        weight = self.weight.index_select(0, age)
        return h * weight.view(len(age), *[1] * (h.dim() - 2), self.out_feats)

    def forward(self, h: Tensor) -> Tensor:
        """Pool a sequence into one embedding for each node.

        Args:
            h: `[T, N, C]`. The outputs, oldest first. `T` may be more or less than `window`.

        Returns:
            The embeddings, `[N, C]`.
        """
        latest_first = h.flip(0)[: self.window]
        age = torch.arange(len(latest_first), device=h.device)
        return self.weigh(latest_first, age).sum(0)  # Eq. 14


class Merge(nn.Module):
    """A layer that joins the embeddings from several time granularities into one.

    A granularity is a stack of layers that sees every k-th snapshot.

    Args:
        how: `"average"`, `"max"`, `"concat"`, or `"attention"` for a learned weighted average.
        granularities: The number of embeddings to join.
        channels: The number of channels in each embedding.
    """

    def __init__(self, how: str, granularities: int, channels: int) -> None:
        super().__init__()
        validate_choice("merge", how, MERGES)
        self.how = how
        self.out_feats = channels * (granularities if how == "concat" else 1)
        if how == "attention":
            self.score = nn.Sequential(
                nn.Linear(channels, channels), nn.Tanh(), nn.Linear(channels, 1, bias=False)
            )

    def forward(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Join one embedding from each granularity.

        Args:
            embeddings: One tensor `[..., channels]` for each granularity.

        Returns:
            `[..., channels]`, or for `"concat"` `[..., granularities * channels]`.
        """
        if self.how == "concat":
            return torch.cat(list(embeddings), dim=-1)
        z = torch.stack(list(embeddings))
        if self.how == "average":
            return z.mean(0)
        if self.how == "max":
            return z.amax(0)
        return torch.sum(self.score(z).softmax(0) * z, dim=0)
