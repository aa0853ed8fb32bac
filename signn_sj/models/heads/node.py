"""From an embedding, a node's own features and propagated labels to class logits."""

import torch
from torch import Tensor, nn

_EPSILON = 1e-12
_VOTE_WIDTH = 32


class NodeHead(nn.Module):
    """A linear classifier, plus a vote of the propagation variants.

    The vote scores every class by the same small network, so rare classes share weights with
    frequent ones. It reads the embedding too, and starts out as plain label propagation.
    """

    def __init__(self, embedding: int, feature_width: int, variants: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.votes = variants > 0
        # The bias is a column of ones, so that a head without other inputs is no special case.
        out_feats = classes + _VOTE_WIDTH * self.votes
        self.linear = nn.Linear(embedding + feature_width + 1, out_feats, bias=False)
        if self.votes:
            self.trust = nn.Parameter(torch.full((variants, 1), 3 / variants))
            self.class_bias = nn.Parameter(torch.zeros(classes, _VOTE_WIDTH))
            self.weigh = nn.Linear(4 * variants, _VOTE_WIDTH)  # The vote's hidden layer.
            self.judge = nn.Linear(_VOTE_WIDTH, 1)  # Its output layer.

    def forward(self, embedding: Tensor, features: Tensor, propagated: Tensor) -> Tensor:
        """[N, (1,) embedding], [N, features] and [N, variants, classes] to [N, classes]."""
        ones = features.new_ones(len(features), 1)
        out = self.linear(torch.cat([embedding.flatten(1), features, ones], dim=1))
        logits = out[:, : self.classes]
        context = out[:, None, self.classes :]
        if not self.votes:
            return logits
        mass = propagated.sum(2, keepdim=True)
        fraction = propagated / (mass + _EPSILON)
        evidence = torch.broadcast_tensors(
            fraction,
            (fraction + 0.01).log() / 2 + 1,
            (mass + 1e-4).log() / 4,
            fraction.amax(2, keepdim=True),
        )
        hidden = self.weigh(torch.cat(evidence, dim=1).transpose(1, 2)) + context + self.class_bias
        return logits + self.judge(hidden.relu())[..., 0] + (fraction * self.trust).sum(1)


class PropagationHead(nn.Module):
    """The baseline: one variant as it is. A node that no label reaches gets the most frequent class."""

    variant: Tensor
    prior: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("variant", torch.tensor(0))
        self.register_buffer("prior", torch.full((classes,), 1 / classes))

    def forward(self, embedding: Tensor, features: Tensor, propagated: Tensor) -> Tensor:
        return (propagated[:, self.variant] + 1e-30 * (self.prior + 1e-6)).log()

    def fit(self, propagated: Tensor, train_labels: Tensor, labels: Tensor) -> None:
        """Choose the variant on the validation nodes' `propagated` and `labels`."""
        self.prior.copy_(train_labels.bincount(minlength=len(self.prior)) / len(train_labels))
        predicted = (propagated + 1e-30 * self.prior).argmax(2)
        self.variant.copy_((predicted == labels[:, None]).sum(0).argmax())
