"""The update of a node from its neighbourhood: Eq. 10-13 of the paper."""

from collections.abc import Callable

from torch import Tensor

type Fire = Callable[[Tensor], Tensor]  # Runs a layer's neurons: from input currents to spikes.


def temporal_activation(z: Tensor, fire: Fire) -> Tensor:
    """Eq. 10: spikes decide which of a node's features pass on, at each step.

    Args:
        z: [..., 2 * C]. One linear layer computes both pathways from the node's own input h and
            its neighbours' n: first `n W_s + h B_s`, and then `n W_h + h B_h`.
        fire: The neurons.

    Returns:
        [..., C].
    """
    current, gate = z.chunk(2, dim=-1)
    features = gate.sigmoid()  # Eq. 11
    spikes = fire(current)  # Eq. 12
    return spikes * features  # Eq. 13


# The ablations have one pathway, so their z is [..., C].
ACTIVATIONS: dict[str, Callable[[Tensor, Fire], Tensor]] = {
    "blif": temporal_activation,
    "spikes": lambda z, fire: fire(z),
    "none": lambda z, fire: z.sigmoid(),
    "relu": lambda z, fire: z.relu(),
}
SPIKING_ACTIVATIONS = ("blif", "spikes")
