"""The site's reference of commands, from their own help."""

import re
from collections import defaultdict
from pathlib import Path
from typing import get_args, get_type_hints

import typer
from typer.testing import CliRunner

from fastdiff.cli import app

PLACE = "<!-- generated: commands -->"
VALUES = {int: "N", float: "NUMBER", Path: "PATH"}


def spelling(parameter, command) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper()
        return name if parameter.required else f"[{name}]"
    names = " / ".join(parameter.opts + parameter.secondary_opts)
    hint = get_type_hints(command.callback)[parameter.name]
    kinds = (VALUES[kind] for kind in get_args(hint) or [hint] if kind in VALUES)
    return names if parameter.is_flag else f"{names} {parameter.metavar or next(kinds, 'TEXT')}"


def default(parameter) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else ""
    return "" if parameter.default is None else str(parameter.default)


def row(*cells: str) -> str:
    return "| " + " | ".join(re.sub(r"([|*])", r"\\\1", cell) for cell in cells) + " |\n"


def section(name: str, command) -> str:
    arguments = [spelling(p, command) for p in command.params if p.param_type_name == "argument"]
    panels = defaultdict(str)
    for p in command.params:
        cells = f"`{spelling(p, command)}`", default(p), p.help or ""
        panels[p.rich_help_panel or "Option"] += row(*cells)
    tables = (f"\n| {title} | Default | |\n|---|---|---|\n{rows}" for title, rows in panels.items())
    usage = " ".join(["fastdiff", name, *arguments])
    return f"\n## {name}\n\n`{usage}`. {command.help}\n{''.join(tables)}"


def on_page_markdown(markdown: str, **_) -> str:
    if PLACE not in markdown:
        return markdown
    commands = typer.main.get_command(app).commands
    sections = {name: section(name, command) for name, command in commands.items()}
    sections["list"] += f"\n```text\n{CliRunner().invoke(app, ['list']).output}```\n"
    return markdown.replace(PLACE, "".join(sections.values()))
