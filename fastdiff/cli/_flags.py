"""The flags of a command, made from the options that the library declares."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import Field, fields
from functools import wraps
from inspect import Parameter
from typing import Annotated, Any, get_args

import typer

from fastdiff._options import Flag, TrainingOptions


def flag(field: Field[Any]) -> Any:
    """The annotation from which typer makes the flag."""
    kind, *notes = get_args(field.type)
    (shown,) = (note for note in notes if isinstance(note, Flag))
    # A switch that is off by default needs no --no-NAME.
    name = shown.name or (field.name.replace("_", "-") if field.default is False else None)
    option = typer.Option(
        *([f"--{name}"] if name else []),
        help=shown.help,
        show_default=shown.default,
        metavar=shown.metavar,
        rich_help_panel=shown.panel,
        min=shown.min,
        max=shown.max,
    )
    return Annotated[shown.kind or (list[str] | None if field.default == () else kind), option]


_SHARED = {field.name: flag(field) for field in fields(TrainingOptions)}
DeviceOption: Any = _SHARED["device"]
DataDirOption: Any = _SHARED["data_dir"]


def with_flags(
    *declared: type, without: Collection[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command's `**options` a flag for each field, and parses `--set`."""
    added = [
        Parameter(
            field.name,
            Parameter.KEYWORD_ONLY,
            default=None if field.default == () else field.default,
            annotation=flag(field),
        )
        for options in declared
        for field in fields(options)
        if field.name not in without
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def parsed(**options: Any) -> None:
            if assignments := options.get("settings"):
                options["settings"] = dict(map(_assignment, assignments))
            with plain_failures():
                command(**options)

        *explicit, _ = inspect.signature(command).parameters.values()
        parsed.__signature__ = inspect.Signature([*explicit, *added])  # type: ignore[attr-defined]
        parsed.__annotations__ = {each.name: each.annotation for each in (*explicit, *added)}
        return parsed

    return decorate


def _assignment(text: str) -> tuple[str, str]:
    """The value stays text until the preset is read, which knows its type."""
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set expects key=value, got {text!r}")
    return key.strip().replace("-", "_"), value.strip()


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
