"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import torch

DeviceOption = Annotated[
    str | None,
    typer.Option(help="cpu, cuda, cuda:1, ...", show_default="cuda if there is a GPU, else cpu"),
]
DataDirOption = Annotated[
    Path | None,
    typer.Option(
        help="Folder of data sets.", show_default="$FASTDIFF_DATA, else ~/.cache/fastdiff"
    ),
]


def resolve_device(name: str | None) -> "torch.device":
    """The device that `--device` names, checked to exist."""
    import torch

    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        present.append(accelerator.type)
        present += [f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())]
    if name not in present:
        raise ValueError(f"--device {name} is not available; choose from {', '.join(present)}")
    return torch.device(name)
