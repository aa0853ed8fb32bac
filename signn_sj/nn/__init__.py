"""The neuron, the SiGNN layer, pooling, and spatio-temporal blocks.

The paper's equations are in `blif_equations` (3-8), `neighbour_mean` (9), `temporal_activation`
(10-13) and `pooling` (14).
"""

from signn_sj.utils.dependencies import require_spikingjelly

require_spikingjelly()

from signn_sj.nn.blif import BLIFNode
from signn_sj.nn.blocks import ConvOutputBlock, RecurrentOutputBlock, SpatioTemporalBlock
from signn_sj.nn.event_layer import EventLayer
from signn_sj.nn.pooling import Merge, TemporalPooling
from signn_sj.nn.taconv import TAConv

__all__ = [
    "BLIFNode",
    "ConvOutputBlock",
    "EventLayer",
    "Merge",
    "RecurrentOutputBlock",
    "SpatioTemporalBlock",
    "TAConv",
    "TemporalPooling",
]
