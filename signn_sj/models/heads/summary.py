"""The heads that map an example's embeddings and summary inputs to a class or a number."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from signn_sj.engine.query import EventEmbeddings

_HIDDEN = 64
_DROPOUT = 0.1
_MIN_DEVIATION = 0.05  # Added to the standard deviation to bound the gain of near-constant inputs.
_MAX_Z_SCORE = 6
_AMOUNT_FLOOR = 0.1  # Added to an amount over its mean, before the logarithm.
_FIT_STEPS = 200
_MIN_WEIGHT = 1e-3
_GAIN = 0.5  # From the perceptron's output to the logarithm of a weight's factor.
_MAX_LOG_GAIN = 12
_BLEND_STEPS = 10
_BLEND_ROWS = 1 << 17
_PRIOR_BLEND = (0.5, 0.0, 0.5)


class SummaryHead(nn.Module):
    """A perceptron on standardised inputs. An input that was constant in training has no effect.

    Args:
        embedding_width: Of all embeddings that an example reads.
        input_width: Of its fixed inputs.
        out_feats: The number of classes, or 1 for a number.
        amount_width: How many of the last fixed inputs are amounts, in their own units.
    """

    input_mean: Tensor
    input_gain: Tensor
    output_mean: Tensor
    output_gain: Tensor
    examples: Tensor
    amount_gain: Tensor

    def __init__(
        self, embedding_width: int, input_width: int, out_feats: int, amount_width: int = 0
    ) -> None:
        super().__init__()
        self.amount_width = amount_width
        if amount_width:
            self.register_buffer("amount_gain", torch.ones(amount_width))
        self.register_buffer("input_mean", torch.zeros(input_width))
        self.register_buffer("input_gain", torch.ones(input_width))
        self.register_buffer("output_mean", torch.zeros(out_feats, dtype=torch.float64))
        self.register_buffer("output_gain", torch.ones(()))
        self.register_buffer("examples", torch.ones(()))
        self.layers = nn.Sequential(
            nn.Linear(embedding_width + input_width, _HIDDEN),
            nn.SiLU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.SiLU(),
            nn.Linear(_HIDDEN, out_feats),
        )

    def fit_scaling(self, inputs: Tensor, targets: Tensor, example_count: int) -> None:
        """Fit the scaling to a sample of the `example_count` training examples."""
        if self.amount_width:
            mean = inputs[:, -self.amount_width :].nanmean(0)
            self.amount_gain.copy_(mean.reciprocal().where(mean > 0, 0))
        deviation, mean = torch.std_mean(self._compress_amounts(inputs), 0, correction=0)
        self.input_mean.copy_(mean)
        self.input_gain.copy_((deviation > 1e-6) / (deviation + _MIN_DEVIATION))
        self.examples.fill_(example_count)

    def compute_group_lasso(self) -> Tensor:
        """The sum of the norms of the fixed inputs' weights, over the root of the number of examples.

        Most of those inputs are irrelevant to a given label, and this penalty zeroes their weights.
        """
        weights = cast(nn.Linear, self.layers[0]).weight[:, -len(self.input_mean) :]
        return (weights.square().sum(0) + 1e-10).sqrt().sum() / self.examples.sqrt()

    def _compress_amounts(self, inputs: Tensor) -> Tensor:
        if not self.amount_width:
            return inputs
        logarithms = (self._scale_amounts(inputs) + _AMOUNT_FLOOR).log()
        return torch.cat([inputs[:, : -self.amount_width], logarithms], 1)

    def _scale_amounts(self, inputs: Tensor) -> Tensor:
        """Over their means in training, which also fill the gaps."""
        return (inputs[:, -self.amount_width :] * self.amount_gain).nan_to_num(1.0)

    def _run_layers(self, embeddings: EventEmbeddings, inputs: Tensor) -> Tensor:
        scaled = (self._compress_amounts(inputs) - self.input_mean) * self.input_gain
        parts = [part for table in embeddings if len(table) for part in table.split(len(inputs))]
        return self.layers(torch.cat([*parts, scaled.clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)], 1))

    def forward(self, embeddings: EventEmbeddings, inputs: Tensor) -> Tensor:
        return (self._run_layers(embeddings, inputs) * self.output_gain + self.output_mean).float()


class NonNegativeHead(SummaryHead):
    """For a number that is never negative: a mixture of a constant and the example's amounts.

    The perceptron scales the mixture's weights, which start as the best linear fit. The output is
    thus proportional to a node's own amounts, also far beyond those of the training. At inference
    it is blended with the training mean and with the last amount, which is the node's own past mean
    if labels are inputs.
    """

    log_weights: Tensor
    blend: Tensor

    def __init__(self, embedding_width: int, input_width: int, amount_width: int) -> None:
        super().__init__(embedding_width, input_width, 1, amount_width)
        self.register_buffer("log_weights", torch.zeros(1 + amount_width))
        self.register_buffer("blend", torch.tensor([1.0, 0.0, 0.0]))
        last = nn.Linear(_HIDDEN, 2 + amount_width)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers[-1] = last

    def _get_components(self, inputs: Tensor) -> Tensor:
        """[examples, 1 + amounts], each with a mean of 1 in training."""
        return nn.functional.pad(self._scale_amounts(inputs), (1, 0), value=1.0)

    def fit_scaling(self, inputs: Tensor, targets: Tensor, example_count: int) -> None:
        super().fit_scaling(inputs, targets, example_count)
        components = self._get_components(inputs).double()
        relative = targets.double() / targets.mean().clamp_min(1e-30)
        weights = torch.full_like(components[0], 1 / components.shape[1])
        for _ in range(_FIT_STEPS):  # Expectation-maximisation of the Poisson likelihood.
            weights *= (relative / (components @ weights + 1e-12)) @ components / len(components)
        self.log_weights.copy_(weights.clamp_min(_MIN_WEIGHT).log())

    def forward(self, embeddings: EventEmbeddings, inputs: Tensor) -> Tensor:
        output = self._run_layers(embeddings, inputs).float()
        log_gain = (_GAIN * (output[:, :1] + output[:, 1:])).clamp(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
        mixture = (self.log_weights + log_gain).exp() * self._get_components(inputs)
        mean = self.output_mean.float()
        output = mixture.sum(1, keepdim=True) * mean
        if self.training:
            return output
        past_mean = inputs[:, -1:].where(~inputs[:, -1:].isnan(), mean)
        return self.blend[0] * output + self.blend[1] * mean + self.blend[2] * past_mean

    def fit_blend(self, predict: Callable[[], Tensor], targets: Tensor) -> None:
        """Choose the convex `blend` by the squared errors of `predict` on validation.

        A few large labels dominate those. So among the blends within two standard errors of the
        best, and no worse than the past mean alone, it takes the one nearest to `_PRIOR_BLEND`.
        """
        errors = []
        for corner in torch.eye(3):
            self.blend.copy_(corner)
            errors.append(predict()[:, 0].double() - targets)
        steps = torch.cartesian_prod(*[torch.arange(_BLEND_STEPS + 1)] * 2)
        steps = steps[steps.sum(1) <= _BLEND_STEPS].double() / _BLEND_STEPS
        blends = torch.cat([1 - steps.sum(1, keepdim=True), steps], 1)
        squares = (blends @ torch.stack(errors)[:, :: len(targets) // _BLEND_ROWS + 1]).square()
        losses = squares.mean(1)
        excess = squares - squares[losses.argmin()]
        is_plausible = excess.mean(1) <= 2 * excess.std(1, correction=0) / excess.shape[1] ** 0.5
        is_plausible &= losses <= losses[blends[:, 2].argmax()]
        distances = (blends - torch.tensor(_PRIOR_BLEND)).square().sum(1)
        self.blend.copy_(blends[distances.where(is_plausible, torch.inf).argmin()])
