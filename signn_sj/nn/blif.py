"""BLIF as a SpikingJelly neuron: its parameters, its state, and the choice of a backend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor, nn

from signn_sj.nn.blif_equations import BLIFEquations
from signn_sj.ops import backends, blif
from signn_sj.ops.blif_arguments import THRESHOLD_FLOOR
from signn_sj.ops.buffers import cast, get_state_dtype

type Memories = tuple[Any, ...]  # In SpikingJelly's order: v, theta, then those of a subclass.

_MAX_TAU = 1 - 1e-6  # Keeps the leak rate finite.
_NOT_HEAVISIDE = (
    surrogate.DeterministicPass,
    surrogate.PoissonPass,
    surrogate.MultiLevelSpikeCount,
)


class BLIFNode(BLIFEquations, neuron.BaseNode):  # type: ignore[misc]
    """The bidirectional leaky integrate-and-fire neuron of SiGNN, as a SpikingJelly neuron.

    It fires when its voltage `v` leaves the interval `(-theta, theta)`, and the threshold `theta`
    follows its own firing rate. The input current is `[N, ..., C]`, or `[T, N, ..., C]` in step
    mode `"m"`. The output has the same shape, with spikes as 1 and silence as 0. `v` and `theta` are
    kept from call to call, in float32 or wider, so call `reset()` between sequences.

    `node(x, first_step=f)` keeps row `n` silent and at rest before step `f[n]`. `node(x, dt=d)`
    gives the time since each row's previous step, as `[N]` or `[T, N]`. A subclass may override
    `neuronal_leak`, `neuronal_charge`, `neuronal_fire`, `neuronal_reset`, `neuronal_adaptation` or
    `step`, and then runs on the torch backend.

    Args:
        channels: How many values of `tau` and of `gamma` are learned. Use `C` for one in each
            channel, or 1 for one that all channels share.
        init_tau: The initial value of `tau`, strictly between 0 and 1.
        init_gamma: The initial value of `gamma`, strictly between 0 and 1.
        v_threshold: The threshold at rest. It is a positive number, or a tensor or `Parameter` of
            shape `[]` or `[C]`.
        v_reset: The voltage at rest and after a spike.
        surrogate_function: The SpikingJelly surrogate that gives a spike its gradient. The default
            is `ATan()`.
        detach_reset: Whether to leave the reset out of the gradient.
        step_mode: `"s"` for one step in each call, or `"m"` for a whole sequence.
        backend: `"torch"`, `"numba"` for the CPU kernel, `"cupy"` for the CUDA kernel, or `"auto"`
            to choose by the input's device.
        store_v_seq: Whether to keep the voltage after each step in `v_seq`.
        bidirectional: Whether a negative voltage fires too.
        channel_dim: The axis of the channels in one step's input, such as 1 for `[N, C, H, W]`. By
            default it is the last axis. An input of three or more axes whose axis 1 could also be
            the channels is then rejected.
        time_unit: The `dt` of an ordinary step, as a number or a tensor `[C]`. It is not learned.
    """

    supported_backends = backends.BACKENDS

    def __init__(
        self,
        channels: int = 1,
        init_tau: float = 0.5,
        init_gamma: float = 0.73,
        v_threshold: float | Tensor = 1.0,
        v_reset: float = 0.0,
        surrogate_function: surrogate.SurrogateFunctionBase | None = None,
        detach_reset: bool = False,
        step_mode: str = "s",
        backend: str = "auto",
        store_v_seq: bool = False,
        bidirectional: bool = True,
        channel_dim: int | None = None,
        time_unit: float | Tensor = 1.0,
    ) -> None:
        if not (0 < init_tau < 1 and 0 < init_gamma < 1):
            raise ValueError("init_tau and init_gamma are rates, and must lie between 0 and 1.")
        if v_reset is None or not (torch.as_tensor(v_threshold) > 0).all():
            raise ValueError("BLIF needs a positive v_threshold, and a number as v_reset.")
        if not (torch.as_tensor(time_unit) > 0).all():
            raise ValueError("time_unit must be positive.")
        super().__init__(
            v_reset=float(v_reset),
            surrogate_function=surrogate_function or surrogate.ATan(),
            detach_reset=detach_reset,
            step_mode=step_mode,
            store_v_seq=store_v_seq,
        )
        self.channels = channels
        self.channel_dim = channel_dim
        self.bidirectional = bidirectional
        self.backend = backend
        self.v_threshold = v_threshold if isinstance(v_threshold, Tensor) else float(v_threshold)
        self.register_memory("theta", None)  # At rest it is whatever `v_threshold` is by then.
        self._call_tracker = SimpleNamespace(is_recomputing=False, has_continued=False, depth=0)
        self.v_charged: Tensor | None = None  # On the torch backend: the last step's, before reset.
        self.register_buffer("time_unit", torch.as_tensor(time_unit).float(), persistent=False)
        self.tau_logit = nn.Parameter(torch.full((channels,), init_tau).logit())
        self.gamma_logit = nn.Parameter(torch.full((channels,), init_gamma).logit())

    @property
    def tau(self) -> Tensor:  # type: ignore[override]
        """The learned share of the input that a step takes in, as `[channels]` between 0 and 1."""
        return _to_rate(self.tau_logit)

    @property
    def gamma(self) -> Tensor:  # type: ignore[override]
        """The learned share of the threshold that a step keeps, as `[channels]` between 0 and 1."""
        return _to_rate(self.gamma_logit)

    @property
    def leak_rate(self) -> Tensor:  # type: ignore[override]
        """The voltage's rate of decay per `time_unit`, `-log(1 - tau)`, as `[channels]`."""
        return -torch.log1p(-self.tau.clamp_max(_MAX_TAU))

    def extra_repr(self) -> str:
        """Describe the neuron's settings when the module is printed."""
        return f"channels={self.channels}, {super().extra_repr()}, backend={self.backend}"

    def reset(self) -> None:
        """Put the voltage and the threshold back at rest."""
        super().reset()
        self.v_charged = None

    # Backends

    @property
    def backend(self) -> str:
        """The chosen backend: `"auto"`, `"torch"`, `"numba"` or `"cupy"`. It can be assigned."""
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        if name not in self.supported_backends:
            raise ValueError(f"backend must be one of {self.supported_backends}, not {name!r}.")
        self._backend = name

    def backend_for(self, x: Tensor) -> str:
        """Find the backend that runs for an input.

        Args:
            x: An input. Only its device matters.

        Returns:
            `"torch"`, `"numba"` or `"cupy"`.

        Raises:
            RuntimeError: If `backend` names a kernel that cannot run this neuron, or on that device.
        """
        unsupported = self._find_unsupported_feature()
        if unsupported and self.backend not in ("auto", "torch"):
            raise RuntimeError(
                f"backend={self.backend!r} cannot run {unsupported}. Use backend='torch'."
            )
        if unsupported or (self.backend == "auto" and backends.is_op_counter_active()):
            return "torch"
        return backends.resolve_backend(self.backend, x)

    def _find_unsupported_feature(self) -> str | None:
        function = self.surrogate_function
        if not getattr(function, "spiking", True) or isinstance(function, _NOT_HEAVISIDE):
            return f"{function}, which does not fire by a threshold"
        name = self._find_override(_REPLACED_BY_KERNELS)
        return name and f"this neuron's own {name}"

    def _find_override(self, methods: dict[str, object]) -> str | None:
        attributes = self.__dict__
        neuron_class = type(self)
        for name, original in methods.items():
            if name in attributes or getattr(neuron_class, name) is not original:
                return name
        return None

    @property
    def is_unmodified(self) -> bool:
        """Whether this is a `BLIFNode` with no method replaced, so that a kernel may run instead."""
        return type(self) is BLIFNode and not self._find_override(_BYPASSED_BY_KERNELS)

    def dynamics(self, width: int) -> blif.Dynamics:
        """Collect the neuron's parameters and settings for a kernel.

        Args:
            width: The number of channels in the kernel's input.

        Returns:
            `tau` and `gamma` as `[width]`, with the settings of firing and of the reset.
        """
        rates = (self.tau, self.gamma)
        tau, gamma = (rate if self.channels == width else rate.expand(width) for rate in rates)
        return blif.Dynamics(
            tau,
            gamma,
            self.v_reset,
            self.surrogate_function,
            self.detach_reset,
            self.bidirectional,
        )

    def elapsed(self, dt: Tensor, width: int) -> blif.Elapsed:
        """Collect what a kernel needs to leak the voltage between unevenly spaced steps.

        Args:
            dt: `[rows]`. The time since each row's previous step.
            width: The number of channels in the kernel's input.

        Returns:
            `dt`, with `leak_rate` and `1 / time_unit` as `[width]`.
        """
        return blif.Elapsed(dt, self.leak_rate.expand(width), 1 / self.time_unit.expand(width))

    # State

    def _get_channel_axis(self, shape: Sequence[int]) -> int:
        """The axis of the channels in one step's input, counted from the end."""
        shared = self.channels == 1
        if self.channel_dim is None and len(shape) > 2 and shape[1] == self.channels and not shared:
            raise ValueError(
                f"In steps of {list(shape)}, axis 1 may hold the {self.channels} channels. Pass "
                "channel_dim=1 if it does, or channel_dim=-1 for the last axis."
            )
        axis = -1 if self.channel_dim is None else self.channel_dim
        if not -len(shape) <= axis < len(shape) or not (shared or shape[axis] == self.channels):
            raise ValueError(
                f"Expected {self.channels} channels on axis {axis} of a step, got {list(shape)}."
            )
        return axis % len(shape) - len(shape)

    def materialize_states(
        self, inputs: tuple[Tensor, ...], states: Memories, step_mode: str
    ) -> Memories:
        """Turn the neuron's state into tensors that fit an input.

        Args:
            inputs: A tuple that holds the input current.
            states: `v`, `theta`, and any states that a subclass adds.
            step_mode: `"s"` if the input is one step, or `"m"` if it is a sequence.

        Returns:
            The states, with `v` and `theta` in the shape of one step. A state tensor of another
            shape starts again at rest.
        """
        x = inputs[0]
        shape = _get_step_shape(x) if step_mode == "m" else x.shape
        filled = (
            value
            if isinstance(value, Tensor)
            else x.new_full(shape, value, dtype=get_state_dtype(x))
            for value in self.resolve_state(x, shape, states)
        )
        return *filled, *states[2:]

    def resolve_state(
        self, x: Tensor, shape: Sequence[int], states: Memories | None = None
    ) -> tuple[Tensor | float, ...]:
        """Find `v` and `theta` for a kernel. Unlike `materialize_states`, it leaves numbers as they are.

        Args:
            x: An input. Only its device and type matter.
            shape: The shape of one step.
            states: The neuron's memories. The default is their values at rest.

        Returns:
            `v` and `theta`, each a number or a tensor of that shape.
        """
        if states and states[0] is self.v and not torch.compiler.is_compiling():
            self._validate_recomputation()
        trailing_axes = [1] * (-1 - self._get_channel_axis(shape))

        def resolve(value: Tensor | float | None, at_rest: Tensor | float) -> Tensor | float:
            if isinstance(value, Tensor) and value.shape == shape:
                return value.to(x.device, get_state_dtype(x))
            # As in SpikingJelly's own neurons, a batch of another shape starts afresh.
            start = at_rest if value is None or isinstance(value, Tensor) else value
            if not isinstance(start, Tensor):
                return start
            start = start.to(x.device, get_state_dtype(x))
            return start.view(-1, *trailing_axes).expand(shape).clone()

        threshold = self.v_threshold
        if isinstance(threshold, Tensor):  # Training may push it below zero.
            threshold = threshold.clamp_min(THRESHOLD_FLOOR)
        v, theta = states[:2] if states else map(self.get_reset_value, ("v", "theta"))
        return resolve(v, self.v_reset), resolve(theta, threshold)

    def _validate_recomputation(self) -> None:
        """Reject a forward pass that `torch.utils.checkpoint` repeats from another state."""
        if self._call_tracker.depth:  # The state is temporary, inside `_use_states`.
            return
        is_at_rest = not isinstance(self.v, Tensor)
        if torch._C._current_graph_task_id() == -1:  # No backward pass is running.
            self._call_tracker.is_recomputing = False
            self._call_tracker.has_continued = not is_at_rest and self.step_mode == "m"
        elif is_at_rest and not self._call_tracker.has_continued:
            self._call_tracker.is_recomputing = True
        elif not self._call_tracker.is_recomputing:
            raise RuntimeError(
                "torch.utils.checkpoint would recompute this BLIFNode from another state than its "
                "forward pass had, which gives wrong gradients. Call reset() at the start of the "
                "checkpointed function, or pass the state through multi_step_functional_forward."
            )

    @contextmanager
    def _use_states(self, states: Memories) -> Iterator[None]:
        """Assign `states` temporarily, because the equations read and write attributes."""
        previous = dict(self.named_memories())
        self._assign_states(states)
        self._call_tracker.depth += 1
        try:
            yield
        finally:
            self._call_tracker.depth -= 1
            self._assign_states(tuple(previous.values()))

    def _assign_states(self, states: Memories) -> None:
        for name, value in zip(dict(self.named_memories()), states, strict=True):
            setattr(self, name, value)

    # Steps. Each method calls the next, so that an override of any of them runs.

    def multi_step_forward(self, x_seq: Tensor, **timing: Tensor) -> Tensor:
        """Run a sequence, and keep the state after its last step.

        Args:
            x_seq: `[T, N, ..., C]`. The input currents.
            timing: `first_step` and `dt`, as in `multi_step_functional_forward`.

        Returns:
            The spikes, `[T, N, ..., C]`.
        """
        states = tuple(self.memories())
        if self.is_unmodified and (backend := self.backend_for(x_seq)) != "torch":
            states = (*self.resolve_state(x_seq, _get_step_shape(x_seq), states), *states[2:])
            spikes, states, v_seq = self._run_kernel(x_seq, states, backend, **timing)
            self.v_seq = v_seq
        else:
            states = self.materialize_states((x_seq,), states, "m")
            (spikes,), states = self.multi_step_functional_forward((x_seq,), states, **timing)
        self._assign_states(states)
        return spikes

    def multi_step_functional_forward(
        self,
        inputs: tuple[Tensor, ...],
        states: Memories,
        first_step: Tensor | None = None,
        dt: Tensor | None = None,
    ) -> tuple[tuple[Tensor], Memories]:
        """Run a sequence from a given state, and leave the neuron's own `v` and `theta` as they are.

        Args:
            inputs: A tuple that holds the input currents, `[T, N, ..., C]`.
            states: The state before the first step, as `materialize_states` gives it.
            first_step: `[N]`. Row `n` stays silent, and keeps its state, before step `first_step[n]`.
            dt: `[T, N]`. The time since each row's previous step. The default is `time_unit`.

        Returns:
            A tuple that holds the spikes `[T, N, ..., C]`, and the state after the last step.
        """
        x_seq = inputs[0]
        if (backend := self.backend_for(x_seq)) != "torch":
            spikes, states, self.v_seq = self._run_kernel(x_seq, states, backend, first_step, dt)
            return (spikes,), states
        _check_dt(dt, x_seq.shape[:-1][:2])
        self.v_seq = None
        steps = []
        with self._use_states(states):
            for t, x in enumerate(x_seq.unbind(0)):
                timing = {} if first_step is None else {"first_step": first_step - t}
                timing |= {} if dt is None else {"dt": dt[t]}
                steps.append(self.single_step_forward(x, **timing))
            return (torch.stack(steps),), tuple(self.memories())

    def single_step_functional_forward(
        self,
        inputs: tuple[Tensor, ...],
        states: Memories,
        first_step: Tensor | None = None,
        dt: Tensor | None = None,
    ) -> tuple[tuple[Tensor], Memories]:
        """Run one step from a given state, and leave the neuron's own `v` and `theta` as they are.

        Args:
            inputs: A tuple that holds the input current, `[N, ..., C]`.
            states: The state before the step, as `materialize_states` gives it.
            first_step: `[N]`. Row `n` stays silent, and keeps its state, if `first_step[n] > 0`.
            dt: `[N]`. The time since each row's previous step. The default is `time_unit`.

        Returns:
            A tuple that holds the spikes `[N, ..., C]`, and the state after the step.
        """
        x = inputs[0]
        _check_dt(dt, x.shape[:-1][:1])
        if (backend := self.backend_for(x)) != "torch":
            dt = None if dt is None else dt[None]
            spikes, states, _ = self._run_kernel(x[None], states, backend, first_step, dt)
            return (spikes[0],), states
        spike, stepped = self._run_equations(x, states, dt)
        if first_step is None:
            return (spike,), stepped
        _check_first_step(first_step, x.shape)
        started = (first_step <= 0).to(x.device).view(-1, *[1] * (x.dim() - 1))
        final_states = (
            new.where(started, old) if isinstance(new, Tensor) else new
            for new, old in zip(stepped, states, strict=True)
        )
        return (spike * started,), tuple(final_states)

    def _run_equations(
        self, x: Tensor, states: Memories, dt: Tensor | None
    ) -> tuple[Tensor, Memories]:
        axis = self._get_channel_axis(x.shape)
        v, theta, *others = states
        with self._use_states((_move_axis(v, axis, -1), _move_axis(theta, axis, -1), *others)):
            if dt is not None:
                self.neuronal_leak(dt.to(v).reshape(-1, *[1] * (x.dim() - 1)))
            spike, charged = self.step(_move_axis(x, axis, -1).to(v.dtype))
            v, theta, *others = self.memories()
        self.v_charged = _move_axis(charged, -1, axis).detach()
        states = (_move_axis(v, -1, axis), _move_axis(theta, -1, axis), *others)
        return _move_axis(spike, -1, axis).to(x.dtype), states

    def _run_kernel(
        self,
        x_seq: Tensor,
        states: Memories,
        backend: str,
        first_step: Tensor | None = None,
        dt: Tensor | None = None,
    ) -> tuple[Tensor, Memories, Tensor | None]:
        """The spikes, the final state, and with `store_v_seq` the voltage after each step."""
        axis = self._get_channel_axis(x_seq.shape[1:])
        elapsed = None
        _check_dt(dt, x_seq.shape[:-1][:2])
        x_seq = _move_axis(x_seq, axis, -1)
        shape = x_seq.shape[1:]
        if first_step is not None:
            _check_first_step(first_step, shape)
            first_step = first_step.to(x_seq.device).repeat_interleave(shape[1:-1].numel())
        if dt is not None:
            dt = dt.to(x_seq.device).flatten().repeat_interleave(shape[1:-1].numel())
            elapsed = self.elapsed(dt, shape[-1])
        start = [_move_axis(value, axis, -1) for value in states[:2]]
        spikes, (v, theta), v_seq = blif.run_dense(
            x_seq, start, self.dynamics(shape[-1]), first_step, self.store_v_seq, backend, elapsed
        )
        states = (_move_axis(v, -1, axis), _move_axis(theta, -1, axis), *states[2:])
        return _move_axis(spikes, -1, axis), states, _move_axis(v_seq, -1, axis)


def _get_methods(*names: str) -> dict[str, object]:
    return {name: getattr(BLIFNode, name) for name in names}


_REPLACED_BY_KERNELS = _get_methods(
    "neuronal_leak",
    "neuronal_charge",
    "neuronal_fire",
    "neuronal_reset",
    "neuronal_adaptation",
    "step",
    "single_step_forward",
    "single_step_functional_forward",
)
_BYPASSED_BY_KERNELS = _REPLACED_BY_KERNELS | _get_methods(
    "forward", "multi_step_forward", "multi_step_functional_forward", "materialize_states"
)


def _move_axis(x: Any, source: int, destination: int) -> Any:
    """`movedim` for a tensor, but never a view, which `detach_net` cannot detach."""
    if source == destination or not isinstance(x, Tensor):
        return x
    return x.movedim(source, destination).clone()


def _get_step_shape(x_seq: Tensor) -> torch.Size:
    if not x_seq.shape[0]:
        raise ValueError(f"Expected at least one step, got {list(x_seq.shape)}.")
    return x_seq.shape[1:]


def _check_first_step(first_step: Tensor, shape: torch.Size) -> None:
    if first_step.shape != shape[:1] or len(shape) < 2:
        raise ValueError(f"first_step needs one entry for each row of {list(shape)}.")


def _check_dt(dt: Tensor | None, shape: torch.Size) -> None:
    if dt is not None and (dt.shape != shape or dt.requires_grad):
        raise ValueError(f"dt must be {list(shape)}, one for each row, and need no gradient.")


def _to_rate(logit: Tensor) -> Tensor:
    return cast(logit, get_state_dtype(logit)).sigmoid()
