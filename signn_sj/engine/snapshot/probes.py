"""Callbacks that observe the spiking layers. Unlike hooks, they keep the layers fused and chunked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor

from signn_sj.engine.snapshot.neurons import NeuronTrace
from signn_sj.nn import TAConv
from signn_sj.ops.rows import Rows


class LayerActivity(NamedTuple):
    """One chunk of a block's nodes in one layer. The tensors have the layout `rows`."""

    layer: TAConv
    nodes: slice
    rows: Rows
    x: Tensor  # The node's own input, concatenated with the neighbor means.
    trace: NeuronTrace


type Probe = Callable[[LayerActivity], None]
active_probe: ContextVar[Probe | None] = ContextVar("active_probe", default=None)


@contextmanager
def install_probe(probe: Probe) -> Iterator[None]:
    """Call `probe` for every chunk that a spiking layer computes in this thread."""
    token = active_probe.set(probe)
    try:
        yield
    finally:
        active_probe.reset(token)
