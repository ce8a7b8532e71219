"""Whether a fused op may stand in for a submodule."""

from torch.nn import Module
from torch.nn.modules import module as every_module


def has_hooks(module: Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def is_unmodified(module: Module, kind: type[Module]) -> bool:
    """Pruning, spectral norm, adapters and hooks all act only when the module itself is called."""
    return type(module) is kind and not (
        "forward" in module.__dict__
        or has_hooks(module)
        or every_module._global_forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_pre_hooks
        or every_module._global_backward_hooks
    )
