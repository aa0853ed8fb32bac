"""What `TAConv` reads from a DGL graph, block or bipartite relation: types, edges and weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from signn_sj.data.graph import Relation
from signn_sj.nn.aggregators import RelationEdges
from signn_sj.nn.neurons import Neuron
from signn_sj.nn.stepping import run_sequence
from signn_sj.ops.backends import resolve_backend
from signn_sj.ops.messages import COPY, Messages, Spans, aggregate
from signn_sj.ops.rows import Rows
from signn_sj.utils.dependencies import import_dgl

if TYPE_CHECKING:
    import dgl

type EdgeType = tuple[str, str, str]
type ByType = Tensor | dict[str, Tensor]  # One tensor for all nodes, or one for each node type.
type Features = ByType | tuple[ByType, ByType]  # A pair is (sources, destinations).
type EdgeWeights = Tensor | dict[str | EdgeType, Tensor] | None


@dataclass(frozen=True, eq=False)
class DGLNeighbors:
    """The in-neighbors of some nodes by one edge type."""

    graph: "dgl.DGLGraph"  # With that edge type alone.
    source: Tensor  # [..., source nodes, C]
    self_features: Tensor  # [..., nodes, C or another width]
    weight: Tensor  # [edges]
    is_neighbor: Tensor  # [edges]: False for a self-loop, which `includes_self` accounts for.
    includes_self: bool

    def degree(self) -> Tensor:
        """[nodes, 1]"""
        targets = self.graph.edges()[1].to(self.self_features.device)[self.is_neighbor]
        counts = targets.bincount(minlength=self.self_features.shape[-2])
        return counts[:, None].to(self.self_features.dtype)

    def total_weight(self) -> Tensor:
        """[nodes, 1]"""
        return self._sum(self.source.new_ones(self.source.shape[-2], 1))

    def weighted_sum(self) -> Tensor:
        """[..., nodes, C]"""
        return self._sum(self.source)

    def _sum(self, source: Tensor) -> Tensor:
        x = source.movedim(-2, 0).flatten(1).to(torch.promote_types(source.dtype, torch.float32))
        total = _multiply_adjacency(self.graph, x, (self.weight.to(x) * self.is_neighbor)[:, None])
        step_shape = (*source.shape[:-2], source.shape[-1])
        return total.unflatten(1, step_shape).movedim(0, -2)


def _multiply_adjacency(graph: "dgl.DGLGraph", x: Tensor, weight: Tensor) -> Tensor:
    """For x [source nodes, C] and weight [edges, 1], each destination's sum over its edges."""
    if resolve_backend("auto", x) == "numba":
        with torch.autocast("cpu", enabled=False):  # DGL has no 16-bit kernels.
            return import_dgl().ops.u_mul_e_sum(graph, x, weight)
    # PyPI's DGL is built without CUDA. The graph may stay on the host: our kernel reads its arrays.
    ptr, source, edge = (array.to(x.device) for array in graph.adj_tensors("csc"))
    weight = (weight[edge] if len(edge) else weight)[:, 0].float()
    zero = torch.zeros_like(source, dtype=torch.int16)
    spans = Spans(source.int(), zero, zero + 1, zero + COPY, weight, torch.zeros_like(weight))
    src, dst = (
        Rows(ptr.new_zeros(count, dtype=torch.long), range(1)) for count in (len(x), len(ptr) - 1)
    )
    backend = "torch" if weight.requires_grad else "auto"  # The kernel has no gradient for weights.
    scale = weight.new_ones(len(ptr) - 1, 1)
    return aggregate(x, Messages(ptr.long(), spans, len(x)), src, dst, scale, backend)[:, 0]


class DGLSnapshot:
    """One call of `TAConv`. Its tensors have the destination nodes of all types, type after type.

    The arguments are those of `TAConv` and of its `forward`.
    """

    def __init__(
        self,
        graph: "dgl.DGLGraph",
        feat: Features,
        relations: Sequence[Relation] | None = None,
        edge_weight: EdgeWeights = None,
        exists: Tensor | None = None,
    ) -> None:
        self.graph = graph
        self._sources, self._destinations = _split_features(graph, feat)
        etypes = [_get_edge_types(graph, relation) for relation in relations or ()]
        self._etypes = etypes or [_get_edge_types(graph, None)]
        self._edge_weight = edge_weight
        self._exists = exists
        self._by_type = isinstance(feat, dict)
        self.dst_features = torch.cat([self._destinations[name] for name in graph.dsttypes], -2)

    def _get_neighbors(self, etype: EdgeType) -> DGLNeighbors:
        source = self._sources[etype[0]]
        target = self._destinations[etype[2]]
        src, dst = (ends.to(target.device) for ends in self.graph.edges(etype=etype))
        weight = self._edge_weight
        if isinstance(weight, dict):
            weight = weight.get(etype, weight.get(etype[1]))
        elif weight is None:
            weight = self.graph.edges[etype].data.get("weight")
        weight = target.new_ones(len(src)) if weight is None else weight.to(target.device).flatten()
        if len(weight) != len(src):
            raise ValueError(
                f"Expected one weight for each of {len(src)} edges, got {len(weight)}."
            )
        includes_self = source.shape[-1] == target.shape[-1]
        is_loop = (src == dst) & (includes_self and etype[0] == etype[2])
        return DGLNeighbors(self.graph[etype], source, target, weight, ~is_loop, includes_self)

    def map_relations(
        self, function: Callable[[DGLNeighbors, DGLNeighbors], Tensor]
    ) -> list[Tensor]:
        """Apply `function(past, new)` to each relation, as [..., nodes of all types, C]."""
        columns = []
        for past_type, new_type in self._etypes:
            past = self._get_neighbors(past_type)
            new = past if new_type == past_type else self._get_neighbors(new_type)
            # A node of another type has no such neighbors, so its mean is itself.
            summary = function(past, new).to(self.dst_features.dtype)
            parts = self._destinations | {past_type[2]: summary}
            columns.append(torch.cat([parts[name] for name in self.graph.dsttypes], -2))
        return columns

    def list_edges(self) -> tuple[Tensor, list[tuple[RelationEdges, RelationEdges]]]:
        """The source features of all types, and each relation's past and new edges among them."""
        sources = torch.cat([self._sources[name] for name in self.graph.srctypes], -2)
        past, new = (self._convert_edges(kind, sources) for kind in zip(*self._etypes, strict=True))
        return sources, list(zip(past, new, strict=True))

    def _convert_edges(self, etypes: Sequence[EdgeType], sources: Tensor) -> list[RelationEdges]:
        graph = self.graph
        src_offset = _compute_offsets(graph.srctypes, graph.num_src_nodes)
        dst_offset = _compute_offsets(graph.dsttypes, graph.num_dst_nodes)
        lists = []
        for etype in etypes:
            neighbors = self._get_neighbors(etype)
            mask = neighbors.is_neighbor
            src, dst = (ends.to(sources.device).long()[mask] for ends in graph.edges(etype=etype))
            weight = neighbors.weight[mask].to(sources)
            lists.append((src + src_offset[etype[0]], dst + dst_offset[etype[2]], weight))
        all_src, all_dst, _ = (torch.cat(column) for column in zip(*lists, strict=True))
        src_degree = all_src.bincount(minlength=sources.shape[-2])
        dst_degree = all_dst.bincount(minlength=self.dst_features.shape[-2])
        return [RelationEdges(*columns, src_degree, dst_degree) for columns in lists]

    def select_existing(self, x: Tensor) -> Tensor:
        """[..., nodes, C] to [steps, existing nodes, C]."""
        steps = x if self.dst_features.dim() == 3 else x[None]
        return steps if self._exists is None else steps[:, self._exists]

    def _scatter_existing(self, x: Tensor) -> Tensor:
        if self._exists is None:
            return x
        zeros = x.new_zeros(len(x), len(self._exists), x.shape[2])
        return zeros.index_copy(1, self._exists.nonzero()[:, 0], x)

    def run_neuron(self, neuron: Neuron, current: Tensor) -> Tensor:
        """The spikes for currents [steps, existing nodes, C]. The other nodes stay at rest."""
        if self._exists is None:
            return run_sequence(neuron, current)
        first_step = ~self._exists * len(current)
        return run_sequence(neuron, self._scatter_existing(current), first_step)[:, self._exists]

    def format_output(self, out: Tensor) -> ByType:
        """Convert [steps, existing nodes, C] to the form of `feat`, with zeros for other nodes."""
        out = self._scatter_existing(out)
        if self.dst_features.dim() == 2:
            out = out[0]
        if not self._by_type:
            return out
        return _split_by_type(out, self.graph.dsttypes, self.graph.num_dst_nodes)


def get_existing_node_mask(graph: "dgl.DGLGraph") -> Tensor:
    """Mark the nodes of all types that have `ndata["exists"]` set, or else that have an edge."""
    masks = {name: graph.nodes[name].data.get("exists") for name in graph.ntypes}
    if any(mask is None for mask in masks.values()):
        masks = {n: torch.zeros(graph.num_nodes(n), dtype=torch.bool) for n in graph.ntypes}
        for etype in graph.canonical_etypes:
            masks[etype[0]] |= graph.out_degrees(etype=etype).cpu() > 0
            masks[etype[2]] |= graph.in_degrees(etype=etype).cpu() > 0
    return torch.cat(list(masks.values()))


def _compute_offsets(names: list[str], count: Callable[[str], int]) -> dict[str, int]:
    return {name: sum(map(count, names[:i])) for i, name in enumerate(names)}


def _split_by_type(x: ByType, names: list[str], count: Callable[[str], int]) -> dict[str, Tensor]:
    if isinstance(x, dict):
        return x
    return dict(zip(names, x.split([count(name) for name in names], dim=-2), strict=True))


def _split_features(
    graph: "dgl.DGLGraph", feat: Features
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The features of the source nodes and of the destination nodes, by type."""
    if isinstance(feat, tuple):
        sources = _split_by_type(feat[0], graph.srctypes, graph.num_src_nodes)
        return sources, _split_by_type(feat[1], graph.dsttypes, graph.num_dst_nodes)
    sources = _split_by_type(feat, graph.srctypes, graph.num_src_nodes)
    if not set(graph.dsttypes) <= set(sources):
        raise ValueError("A bipartite relation needs feat=(source features, destination features).")
    # In a block, the destination nodes are the first source nodes.
    return sources, {n: sources[n][..., : graph.num_dst_nodes(n), :] for n in graph.dsttypes}


def _get_edge_types(graph: "dgl.DGLGraph", relation: Relation | None) -> tuple[EdgeType, EdgeType]:
    """The types of a relation's past and new edges."""
    if len(graph.etypes) == 1:
        return graph.canonical_etypes[0], graph.canonical_etypes[0]
    if relation is not None:
        return relation.etype("past"), relation.etype("new")
    if sorted(graph.etypes) != ["new", "past"]:
        raise ValueError(
            f"The graph has the edge types {graph.etypes}. Pass TAConv(relations=graph.relations) "
            "for a TemporalGraph's snapshots, or use one TAConv a type in dgl.nn.HeteroGraphConv."
        )
    return graph.to_canonical_etype("past"), graph.to_canonical_etype("new")
