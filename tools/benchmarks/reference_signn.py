"""The baseline of the `model` benchmark: SiGNN in plain torch, one snapshot at a time."""

import torch
from spikingjelly.activation_based import functional
from torch import Tensor, nn

from signn_sj.data.graph import TemporalGraph
from signn_sj.nn import BLIFNode


class ReferenceLayer(nn.Module):
    def __init__(self, in_feats: int, out_feats: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * in_feats, 2 * out_feats)
        self.neuron = BLIFNode(out_feats, backend="torch")
        self.dropout = nn.Dropout(0.5)

    def forward(self, self_features: Tensor, mean: Tensor) -> Tensor:
        current, gate = self.linear(torch.cat([self_features, mean], 1)).chunk(2, 1)
        out: Tensor = self.dropout(self.neuron(current) * gate.sigmoid())
        return out


class ReferenceSiGNN(nn.Module):
    """Aggregates the first layer's input once, as `signn` does, and samples two neighbours a batch."""

    def __init__(self, graph: TemporalGraph, device: str, width: int = 80) -> None:
        super().__init__()
        self.node_count = graph.num_nodes
        step_count = graph.num_snapshots
        edges = torch.stack([torch.tensor(graph.src), torch.tensor(graph.dst)]).long().to(device)
        edges = torch.cat([edges, edges.flip(0)], 1)
        time = torch.tensor(graph.start).repeat(2).to(device)
        order = edges[0].argsort()
        self.neighbours = edges[1, order]
        self.start_times = time[order]
        self.degree = edges[0].bincount(minlength=self.node_count)
        means = (
            (
                self._create_mean_matrix(edges[:, time <= t])
                + self._create_mean_matrix(edges[:, time == t])
            )
            / 2
            for t in range(step_count)
        )
        self.means = [mean.coalesce().to_sparse_csr() for mean in means]
        self.x = torch.randn(step_count, self.node_count, width, device=device)
        self.aggregated_x = [mean @ x for mean, x in zip(self.means, self.x, strict=True)]
        self.first_layers = nn.ModuleList(ReferenceLayer(width, 128) for _ in range(3))
        self.second_layers = nn.ModuleList(ReferenceLayer(128, 64) for _ in range(3))
        self.pooling = nn.Parameter(torch.ones(3, step_count, 64) / step_count)
        self.head = nn.Linear(64, len(graph.classes))
        self.to(device)

    def _create_mean_matrix(self, edges: Tensor) -> Tensor:
        loops = torch.arange(self.node_count, device=edges.device).expand(2, -1)
        pairs = torch.cat([edges, loops], 1)
        keys = (pairs[0] * self.node_count + pairs[1]).unique()
        pairs = torch.stack([keys // self.node_count, keys % self.node_count])
        return torch.sparse_coo_tensor(
            pairs, 1 / pairs[0].bincount()[pairs[0]], check_invariants=False
        )

    def forward(self, seeds: Tensor | None = None) -> Tensor:
        """Logits of `seeds` from sampled neighbours, or of all nodes from all neighbours."""
        functional.reset_net(self)
        nodes: Tensor | slice = slice(None)
        if seeds is not None:
            offset = (torch.rand(2, len(seeds), device=seeds.device) * self.degree[seeds]).long()
            sampled_edges = (self.degree.cumsum(0) - self.degree)[seeds] + offset
            nodes = torch.cat([seeds, self.neighbours[sampled_edges].flatten()])
            start_times = torch.cat(
                [torch.zeros_like(seeds)[None], self.start_times[sampled_edges]]
            )[..., None]
        pooled = torch.zeros((), device=self.x.device)
        for t, x in enumerate(self.x):
            for k in (k for k in range(3) if (len(self.x) - 1 - t) % (k + 1) == 0):
                h = self.first_layers[k](x[nodes], self.aggregated_x[t][nodes])
                if seeds is None:
                    self_features = h
                    mean = self.means[t] @ h
                else:
                    h = h.view(3, len(seeds), -1)
                    self_features = h[0]
                    mean = (h * (start_times <= t)).sum(0) / (start_times <= t).sum(0)
                pooled = pooled + self.second_layers[k](self_features, mean) * self.pooling[k, t]
        logits: Tensor = self.head(pooled / 3)
        return logits
