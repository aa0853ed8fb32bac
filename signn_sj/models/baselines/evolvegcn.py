"""EvolveGCN (Pareja et al., AAAI 2020): a GCN whose weights are the state of a recurrent network.

    -O:  W_t = LSTM(W_{t-1})
    -H:  W_t = GRU(the layer's k highest-scoring input rows at t, W_{t-1})

Its adjacency is our mix of past and new neighbors (`p`), averaged over relations; at p = 0 or 1
that is the paper's. It uses ReLU for RReLU, scales the summary down, and starts at the first
snapshot rather than from a window. Every step runs the whole graph.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from signn_sj.engine.query import Query
from signn_sj.engine.store import FeatureStore
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, dropout_rate, widths
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.models.sizes import GraphSize, Memory, whole_graph_memory
from signn_sj.ops.dropout import apply_dropout
from signn_sj.ops.messages import COPY, compute_span_factors
from signn_sj.ops.sparse import SparseMatrix, SparseProduct
from signn_sj.ops.tables import take_rows


def _build_gcn_matrices(features: FeatureStore, t: int) -> tuple[SparseMatrix, SparseMatrix]:
    """Return `D^-1/2 (A + I) D^-1/2`, which is `D^1/2 mean D^-1/2`, and its transpose."""
    inputs = features.snapshot_inputs
    snapshot = inputs.get_snapshot(t)
    past_degree, new_degree = take_rows(inputs.degrees, snapshot.index).T
    scale = take_rows(inputs.scale, snapshot.index)
    root = (torch.lerp(new_degree, past_degree, features.spec.inputs.p) + 1).sqrt()
    messages = inputs.adjacency.messages.to(features.device)
    src, dst, spans = messages.unroll(snapshot.rows, snapshot.rows)
    value = compute_span_factors(spans, dst, scale) * (spans.column != COPY)
    src, dst, value = (x[value != 0] for x in (src, dst, value))
    value = value * root[dst] / root[src] / len(features.graph.relations)
    size = len(snapshot.index)
    matrix = SparseMatrix.from_coo(dst, src, value, size)
    return matrix, SparseMatrix.from_coo(src, dst, value, size)


def convolve(features: FeatureStore, t: int, x: Tensor) -> Tensor:
    """Apply a GCN's aggregation to x, which has a row for each node that exists at snapshot t."""
    return SparseProduct.apply(x, *features.get_derived(_build_gcn_matrices, t))


class EvolvingWeight(nn.Module):
    """Each row of a weight [out, in] is one sequence of the recurrent cell."""

    def __init__(self, in_feats: int, out_feats: int, adaptive: bool) -> None:
        super().__init__()
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(out_feats, in_feats)))
        self.cell = (nn.GRUCell if adaptive else nn.LSTMCell)(in_feats, in_feats)
        self.scorer = nn.Parameter(torch.randn(in_feats)) if adaptive else None
        with torch.no_grad():  # Gates start at keeping the weight; its rows would merge otherwise.
            gates = self.cell.bias_hh.view(-1, in_feats)
            gates[1] += 4
            if not adaptive:
                gates[0] -= 4
                gates[3] += 4

    def forward(
        self, state: tuple[Tensor, Tensor] | None, x: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the next weight and the LSTM's cell. -O does not read the layer's input `x`."""
        weight, cell = state or (self.first, self.first)
        if self.scorer is None:
            return self.cell(weight, (weight, cell))
        assert x is not None
        score, row = (x @ (self.scorer / self.scorer.norm())).topk(min(len(weight), len(x)))
        summary = x[row] * score.tanh()[:, None]
        summary = nn.functional.pad(summary, (0, 0, 0, len(weight) - len(row)))
        return self.cell(summary / summary.shape[1], weight), cell  # As small as the weights.


@register_encoder("evolvegcn_o")
@dataclass(frozen=True)
class EvolveGCNOConfig(EncoderConfig):
    reads_p = True
    hidden: tuple[int, ...] = widths(128, 64)
    dropout: float = dropout_rate(0.3)

    def build(self, shape: Shape) -> "EvolveGCN":
        return EvolveGCN(self, shape, adaptive=False)

    def memory(self, size: GraphSize) -> Memory:
        return whole_graph_memory(size, self.hidden)


@register_encoder("evolvegcn_h")
@dataclass(frozen=True)
class EvolveGCNHConfig(EvolveGCNOConfig):
    def build(self, shape: Shape) -> "EvolveGCN":
        return EvolveGCN(self, shape, adaptive=True)


class EvolveGCN(Encoder):
    """With `adaptive` it is the -H variant, whose weights follow their layer's input."""

    def __init__(self, config: EvolveGCNOConfig, shape: Shape, adaptive: bool) -> None:
        super().__init__()
        self.out_feats = config.hidden[-1]
        self.dropout = config.dropout
        self.adaptive = adaptive
        self.weights = nn.ModuleList(
            EvolvingWeight(a, b, adaptive) for a, b in pairwise([shape.in_feats, *config.hidden])
        )

    def embed(self, query: Query) -> Tensor:
        features = query.features
        dropout = self.dropout if self.training else 0.0
        states = [None] * len(self.weights)
        outputs = []
        for t in range(query.snapshots[-1] + 1):
            is_queried = t in query.snapshots
            if not (self.adaptive or is_queried):
                states = [evolve(states[i], None) for i, evolve in enumerate(self.weights)]
                continue
            snapshot = features.snapshot_inputs.get_snapshot(t)
            h = features.snapshot_inputs.get_row_features(snapshot.index, query.view)
            for i, evolve in enumerate(self.weights):
                states[i] = state = evolve(states[i], h)
                if is_queried or evolve is not self.weights[-1]:
                    h = nn.functional.linear(convolve(features, t, h), state[0]).relu()
                    h = apply_dropout(h, dropout)
            if is_queried:
                outputs.append(snapshot.select_nodes(h, query.nodes))
        return torch.stack(outputs, 1)


_TRAINING = {"epochs": 100, "patience": 30, "batches": 1, "lr": 0.02}
for _name in ("evolvegcn_h", "evolvegcn_o"):
    register_model(
        _name,
        encoder=_name,
        nodes=_TRAINING | {"batch_size": 2**20},
        pairs=FOR_PAIRS | _TRAINING | {"batch_size": 2**16},
    )
