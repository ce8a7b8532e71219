"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fastdiff._device import resolve_device as resolve_device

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


@contextmanager
def plain_failures() -> Iterator[None]:
    """Turns what can go wrong in training or prediction into one line, with its notes."""
    import torch

    def notes(error: BaseException) -> list[str]:
        return getattr(error, "__notes__", [])

    try:
        yield
    except KeyboardInterrupt as error:
        typer.echo("; ".join(["interrupted", *notes(error)]), err=True)
        raise
    except BrokenPipeError:
        raise
    except (
        OSError,
        MemoryError,
        torch.OutOfMemoryError,
        torch.linalg.LinAlgError,
        FloatingPointError,
    ) as error:
        raise ValueError("; ".join([str(error) or "out of memory", *notes(error)])) from error
