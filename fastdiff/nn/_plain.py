"""Whether a fused op may stand in for a submodule."""

from torch.nn import Module


def is_plain(module: Module, kind: type[Module]) -> bool:
    """Pruning, spectral norm, adapters and hooks all act only when the module itself is called."""
    return type(module) is kind and not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
