"""The temporal graph, its timeline, and its views for DGL and for the kernels."""

from signn_sj.data.graph.temporal import NodeFeatures, TemporalGraph
from signn_sj.data.graph.timeline import Timeline
from signn_sj.data.graph.topology import Relation

__all__ = ["NodeFeatures", "Relation", "TemporalGraph", "Timeline"]
