"""The bidirectional leaky integrate-and-fire neuron: Eq. 3-8 of the paper.

This is the reference that every kernel is tested against. All tensors are [..., channels].
"""

from collections.abc import Callable

from torch import Tensor

from signn_sj.ops.blif_arguments import THRESHOLD_FLOOR


class BLIFEquations:
    """The phases of a step. A subclass of `BLIFNode` may override any of them."""

    v: Tensor  # The membrane voltage.
    theta: Tensor  # The threshold.
    tau: Tensor  # In (0, 1): how much of the input a step takes in.
    gamma: Tensor  # In (0, 1): how much of the threshold a step keeps.
    leak_rate: Tensor  # -log(1 - tau)
    time_unit: Tensor  # The time that one step stands for.
    v_reset: float
    surrogate_function: Callable[[Tensor], Tensor]  # The Heaviside step, with a gradient.
    detach_reset: bool
    bidirectional: bool

    def neuronal_leak(self, dt: Tensor) -> None:
        """Before a step that comes `dt` after the last one. This is not in the paper.

        Together with the step's own leak, it keeps `(1 - tau) ** (dt / time_unit)` of the voltage.
        """
        kept = (-self.leak_rate * (dt / self.time_unit - 1)).exp()
        self.v = self.v + (self.v_reset - self.v) * (1 - kept)

    def neuronal_charge(self, x: Tensor) -> None:
        """Integrate the input current."""
        self.v = self.v + self.tau * (self.v_reset - self.v + x)  # Eq. 3

    def neuronal_fire(self) -> Tensor:
        """1 where the voltage has left (-theta, theta), and 0 elsewhere."""
        above = self.surrogate_function(self.v - self.theta)
        if not self.bidirectional:
            return above
        below = self.surrogate_function(-self.theta - self.v)
        return above + below  # Eq. 4 and 7

    def neuronal_reset(self, spike: Tensor) -> None:
        """Put the voltage back where the neuron has fired."""
        fired = spike.detach() if self.detach_reset else spike
        self.v = self.v * (1 - fired) + self.v_reset * fired  # Eq. 5

    def neuronal_adaptation(self, spike: Tensor) -> None:
        """Move the threshold towards the firing rate. The floor is not in the paper."""
        theta = self.gamma * self.theta + (1 - self.gamma) * spike  # Eq. 6
        self.theta = theta.clamp_min(THRESHOLD_FLOOR)

    def step(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 8. Returns the spikes, and the charged voltage that caused them."""
        self.neuronal_charge(x)
        charged = self.v
        spike = self.neuronal_fire()
        self.neuronal_reset(spike)
        self.neuronal_adaptation(spike)
        return spike, charged
