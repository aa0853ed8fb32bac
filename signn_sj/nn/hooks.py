"""Detection of hooks and operation counters, which a fused kernel must not bypass."""

from spikingjelly.activation_based import op_counter
from torch import nn
from torch.nn.modules import module as torch_module

from signn_sj.ops.backends import is_op_counter_active

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_hooks(module: nn.Module) -> bool:
    """Whether `module` itself has a hook. SpikingJelly's monitors are hooks."""
    return any(getattr(module, name) for name in _HOOKS)


def is_monitored(neuron: nn.Module) -> bool:
    """Whether a module hook, a global hook or `store_v_seq` records the calls of `neuron`."""
    has_global_hooks = any(getattr(torch_module, f"_global{name}") for name in _HOOKS)
    return has_hooks(neuron) or has_global_hooks or getattr(neuron, "store_v_seq", False)


def has_op_counter(module: nn.Module) -> bool:
    """Whether one of SpikingJelly's operation counters or energy estimators is active on it."""
    hooks = (hook for part in module.modules() for hook in part._forward_hooks.values())
    owners = (getattr(hook, "__self__", None) for hook in hooks)
    has_counter_hook = any(isinstance(owner, op_counter.ModuleCounterMode) for owner in owners)
    return has_counter_hook or is_op_counter_active()
