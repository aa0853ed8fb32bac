"""One snapshot of a `TemporalGraph` as a DGL heterograph, built directly from its edges."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from signn_sj.data.graph.topology import Topology
from signn_sj.utils.dependencies import import_dgl

if TYPE_CHECKING:
    import dgl


def build_snapshot(graph: Topology, t: int) -> "dgl.DGLGraph":
    counts = np.bincount(graph.node_type, minlength=len(graph.node_types))
    offsets = counts.cumsum() - counts
    local = np.arange(graph.num_nodes) - offsets[graph.node_type]
    is_active = (graph.start <= t) & (t < graph.stop) & (graph.src != graph.dst)
    src, dst = local[graph.src[is_active]], local[graph.dst[is_active]]
    relation = graph.edge_relation[:, is_active].ravel()
    pair = np.concatenate([dst * graph.num_nodes + src, src * graph.num_nodes + dst])
    is_new = np.tile(graph.start[is_active] == t, 2)
    weight = np.ones(len(pair)) if graph.weight is None else np.tile(graph.weight[is_active], 2)

    edges = {}
    weights = {}
    for r, relation_type in enumerate(graph.relations):
        for kind, is_selected in (("past", relation == r), ("new", is_new & (relation == r))):
            merged = pd.Series(weight[is_selected]).groupby(pair[is_selected]).sum()
            target, source = np.divmod(merged.index.to_numpy(), graph.num_nodes)
            etype = relation_type.etype(kind)
            edges[etype] = (torch.from_numpy(source), torch.from_numpy(target))
            weights[etype] = torch.from_numpy(merged.to_numpy(np.float32, copy=True))

    sizes = dict(zip(graph.node_types, counts.tolist(), strict=True))
    snapshot = import_dgl().heterograph(edges, sizes)
    exists = torch.from_numpy(graph.born <= t).split(counts.tolist())
    for name, mask in zip(graph.node_types, exists, strict=True):
        snapshot.nodes[name].data["exists"] = mask
    if graph.weight is not None:
        for etype, values in weights.items():
            snapshot.edges[etype].data["weight"] = values
    return snapshot
