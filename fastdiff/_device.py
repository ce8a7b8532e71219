"""Choosing the device. Importing this does not import torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def resolve_device(name: str | None) -> "torch.device":
    """The device that `--device` names, checked to exist."""
    import torch

    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        present.append(accelerator.type)
        present += [f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())]
    if str(name) not in present:
        raise ValueError(f"--device {name} is not available; choose from {', '.join(present)}")
    return torch.device(name)
