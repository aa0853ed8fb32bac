"""Neighbour aggregation on a GPU. See `kernels/messages.cu`."""

from typing import Any

from torch import Tensor

from signn_sj.ops.buffers import get_state_dtype
from signn_sj.ops.cuda import Tile, Variant, launch
from signn_sj.ops.messages import COLUMNS_PER_RELATION

SEGMENT_SIZE = 256
MIN_SEGMENTS = 128  # With fewer messages, a hub costs less than a second launch.
_TILE = Tile(vec=4, span=4)


def aggregate(x: Tensor, out: Tensor, ptr: Tensor, other: Tensor, *args: Any) -> None:
    *tensors, scale, origin, stride, steps, is_transposed = args
    node_count = len(ptr) - 1
    _, slot_count, width = out.shape
    segment_count = len(other) // SEGMENT_SIZE
    segment_sums = None
    if node_count and segment_count >= MIN_SEGMENTS:
        dtype = get_state_dtype(x)
        segment_sums = x.new_empty(segment_count, steps, slot_count, width, dtype=dtype)

    def launch_groups(group_count: int, sums_segments: bool) -> None:
        constants = {
            "SUMS_SEGMENTS": sums_segments,
            "HAS_SEGMENT_SUMS": segment_sums is not None,
            "SEGMENT_SIZE": SEGMENT_SIZE,
            "TRANSPOSED": is_transposed,
            "X_SLOTS": x.shape[1],
            "OUT_SLOTS": slot_count,
            "SCALE_COLUMNS": scale.shape[1],
            "COLUMNS_PER_RELATION": COLUMNS_PER_RELATION,
        }
        variant = Variant("messages", "aggregate", x.dtype, width, _TILE, (*constants.items(),))
        item_count = group_count * steps * slot_count
        pointers = (x, out, ptr, other, *tensors, scale, segment_sums)
        launch(variant, item_count, pointers, origin, stride, steps, node_count, item_count)

    if segment_sums is not None:
        launch_groups(segment_count, sums_segments=True)
    launch_groups(node_count, sums_segments=False)
