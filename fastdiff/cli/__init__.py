"""The `fastdiff` command. Each subcommand is one file, and imports torch only when it runs."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from fastdiff._extras import MissingExtra
from fastdiff._options import on_command_line
from fastdiff._printable import printable
from fastdiff.cli import (
    bench,
    check,
    embed,
    evaluate,
    explain,
    partition,
    predict,
    prepare,
    reproduce,
    train,
    tune,
)
from fastdiff.cli.list import list_names

_UsageError: Any = typer.BadParameter.__base__  # typer does not export it by name

app = typer.Typer(
    help="Graph diffusion models on fused kernels.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.command("train")(train.train)
app.command("predict")(predict.predict)
app.command("evaluate")(evaluate.evaluate)
app.command("embed")(embed.embed)
app.command("explain")(explain.explain)
app.command("prepare")(prepare.prepare)
app.command("partition")(partition.partition)
app.command("reproduce")(reproduce.reproduce)
app.command("tune")(tune.tune)
app.command("bench")(bench.bench)
app.command("check")(check.check)
app.command("list")(list_names)


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    A command refuses bad input by raising `ValueError` or `OSError`, which is shown as one line.
    """
    # PyG calls it on import, and a user of the command can do nothing about that.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    args = sys.argv[1:] if args is None else args
    token = on_command_line.set(True)
    try:
        _refuse_copies(args)
        return app(args or ["--help"], prog_name="fastdiff", standalone_mode=False) or 0
    except (ValueError, OSError, MissingExtra) as error:
        message, status = str(error), 1
    except _UsageError as error:
        message, status = error.format_message(), error.exit_code
    finally:
        on_command_line.reset(token)
    typer.echo(f"error: {printable(message)}", err=True)
    return status


def _refuse_copies(args: Sequence[str]) -> None:
    """Under torchrun, the copies of any other command would race for the same output."""
    several = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1"
    if several and "train" not in args[:1]:
        raise ValueError("only `train` runs on several processes; start this without torchrun")
